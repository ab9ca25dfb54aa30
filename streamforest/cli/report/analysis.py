"""Random forest diagnostics of a sample, as the JSON of `analyze --json`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamforest.data import Table, split_target, to_canonical_string
from streamforest.data.column_names import match_names
from streamforest.data.scalar_parsers import is_missing
from streamforest.errors import InvalidInputError, remap_error_rows
from streamforest.estimators import RandomForestClassifier
from streamforest.estimators.warnings import DataWarning
from streamforest.schemas import InputWarning
from streamforest.streaming.metrics.curves import compute_curves

type Json = dict[str, Any]

MAX_OUTLIERS = 20
MAX_DISPLAYED_COLUMNS = 6
MAX_INTERACTION_COLUMNS = 12
MAX_INTERACTIONS = 12
UNLIMITED_MEMORY_MB = 2**20  # the sample is already bounded, and every row needs diagnostics


def analyze_table(
    table: Table,
    target: str | None,
    source_indices: Sequence[int],
    column_types: Mapping[str, str],
    n_trees: int,
    seed: int,
) -> Json:
    """Fit a forest, unsupervised if `target` is `None`, and compute its diagnostics."""
    if len(table) < 2:
        raise InvalidInputError(f"A report needs at least two rows{' with labels' * bool(target)}.")
    features, labels = (table, None) if target is None else split_target(table, target)[:2]
    forest = RandomForestClassifier(
        n_estimators=n_trees, columns=column_types, random_state=seed, memory_mb=UNLIMITED_MEMORY_MB
    )
    with (
        remap_error_rows(source_indices.__getitem__),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", DataWarning)
        forest.fit(features, labels)
    input_warnings = [
        InputWarning(code=w.code, column=w.column, count=w.count, detail=w.detail)
        for entry in caught
        if isinstance(w := entry.message, DataWarning)
    ]
    classes = forest.classes_.tolist()
    if len(classes) < 2:
        raise InvalidInputError(
            f"Column {target!r} has only one class, {classes[0]!r}. "
            "Choose another column with --target, or pass --unlabelled."
        )
    if not forest.stream_.encoder.features_by_column:
        raise InvalidInputError("There is no feature column: each is empty or ignored.")
    if np.isnan(forest.oob_score_):
        raise InvalidInputError(f"No row is out of bag with --trees {n_trees}. Use more trees.")
    importances = _list_importances(forest, features.columns)
    ranked_columns = [entry["column"] for entry in importances]
    displayed = ranked_columns[:MAX_DISPLAYED_COLUMNS]
    analysis: Json = {
        "target": target,
        "rows": len(table),
        "trees": n_trees,
        "seed": seed,
        "warnings": input_warnings,
        "oob_error": 1 - forest.oob_score_,
        "importances": importances,
        "interactions": _list_interactions(forest, ranked_columns[:MAX_INTERACTION_COLUMNS]),
    }
    scores = forest.outlier_scores_
    outliers = np.argsort(-scores, kind="stable")[:MAX_OUTLIERS].tolist()
    analysis["unusual_rows"] = [
        {
            "row": source_indices[row] + 1,
            "score": float(scores[row]),
            "values": {name: _format_value(features[name][row]) for name in displayed},
        }
        for row in outliers
    ]
    if labels is not None:
        class_index = {to_canonical_string(label): index for index, label in enumerate(classes)}
        y = np.array([class_index[to_canonical_string(label)] for label in labels], np.int32)
        probabilities = forest.oob_decision_function_
        for entry, row in zip(analysis["unusual_rows"], outliers, strict=True):
            entry |= {"label": classes[y[row]], **_describe_prediction(probabilities[row], classes)}
        analysis |= _compute_class_metrics(y, probabilities, classes)
        analysis["prototypes"] = _list_prototypes(forest, displayed)
    return analysis


def _list_importances(forest: RandomForestClassifier, names: list[str]) -> list[Json]:
    schema = forest.stream_.encoder.column_types
    types = [schema[name] for name in match_names(names, schema)]
    losses, errors = forest.permutation_importances_, forest.permutation_importances_error_
    return [
        {"column": names[i], "type": types[i], "loss": losses[i], "error": errors[i]}
        for i in np.argsort(-losses, kind="stable")
        if types[i] != "ignore"
    ]


def _list_interactions(forest: RandomForestClassifier, names: list[str]) -> list[Json]:
    if len(names) < 2:
        return []
    first, second = np.triu_indices(len(names), 1)
    strengths = forest.interactions(names)[first, second]
    return [
        {"columns": [names[first[pair]], names[second[pair]]], "interaction": strengths[pair]}
        for pair in np.argsort(-np.abs(strengths), kind="stable")[:MAX_INTERACTIONS]
        if strengths[pair]
    ]


def _compute_class_metrics(
    y: NDArray[np.int32], probabilities: NDArray[np.float64], classes: list[Any]
) -> Json:
    counts = np.bincount(y, minlength=len(classes))
    is_out_of_bag = ~np.isnan(probabilities[:, 0])
    y, probabilities = y[is_out_of_bag], probabilities[is_out_of_bag]
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (y, probabilities.argmax(axis=1)), 1)
    return {
        "majority_error": 1 - counts.max() / counts.sum(),
        "confusion": confusion.tolist(),
        "classes": [
            {
                "label": label,
                "rows": int(counts[index]),
                "precision": _safe_divide(confusion[index, index], confusion[:, index].sum()),
                "recall": _safe_divide(confusion[index, index], confusion[index].sum()),
                "curves": compute_curves(y, probabilities, index),
            }
            for index, label in enumerate(classes)
        ],
    }


def _list_prototypes(forest: RandomForestClassifier, names: list[str]) -> list[Json]:
    keys = dict(zip(names, match_names(names, forest.stream_.encoder.column_types), strict=True))
    by_class = {to_canonical_string(label): rows for label, rows in forest.prototypes().items()}
    return [
        {"label": label, "values": {name: _format_value(row.get(keys[name])) for name in names}}
        for label in forest.classes_.tolist()
        for row in by_class.get(to_canonical_string(label), [])
    ]


def _describe_prediction(probabilities: NDArray[np.float64], classes: list[Any]) -> Json:
    if np.isnan(probabilities[0]):
        return {"answer": None, "probability": None}
    return {"answer": classes[probabilities.argmax()], "probability": probabilities.max()}


def _safe_divide(numerator: int, denominator: int | np.integer) -> float | None:
    return float(numerator / denominator) if denominator else None


def _format_value(value: object) -> str | None:
    return None if is_missing(value) else to_canonical_string(value)
