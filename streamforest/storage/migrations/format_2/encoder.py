"""The state of an `Encoder`."""

from streamforest.storage.migrations.format_2.keys import State, name_fields


def migrate_encoder(encoder: State) -> State:
    return encoder | {
        "columns": [_migrate_column(*column) for column in encoder["columns"]],
        "features": [name_fields(f, "column_name is_categorical") for f in encoder["features"]],
        "task": "classification",
        "candidate_row_counts": [],
        "immediate_column_count": 0,
    }


def _migrate_column(name: str, type_name: str, feature_index: int | None) -> State:
    """Format 1 did not record declarations, but a type without features can only be declared.

    The other columns become inferred, so they accept the values that they used to refuse. A
    category column keeps its codes: its numbers stay categories, and no value is respelled.
    """
    has_features = feature_index is not None
    has_codes = has_features and type_name == "category"
    return {
        "name": name,
        "type": type_name,
        "is_declared": not has_features and type_name != "unsettled",
        "is_nominal": has_codes,
        "feature_indices": {type_name: feature_index} if has_features else {},
        "categories": None if has_codes else [],
        "has_exact_floats": has_codes,
        "tag_indices": {},
        "is_zoned": None,
        "value_count": 1000 * has_features,  # enough that no single batch replaces the type
        "fill_rate": 0.5 * has_features,  # unknown
    }
