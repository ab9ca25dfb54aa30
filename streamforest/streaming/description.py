"""A model's description: its parameters, columns, settings and structure, as JSON values."""

from typing import Any

from streamforest.data import Encoder
from streamforest.data.vocabulary import CategoryVocabulary
from streamforest.models import Model
from streamforest.streaming.config import ModelConfig
from streamforest.streaming.inspection.frequent_categories import list_frequent_categories


def describe_model(
    model: Model, encoder: Encoder, vocabulary: CategoryVocabulary, config: ModelConfig
) -> dict[str, Any]:
    details = model.describe()
    relevance: dict[str, float] = {}
    importances = details.get("relevance", [])
    for column, importance in zip(encoder.feature_names, importances, strict=False):
        relevance[column] = relevance.get(column, 0.0) + importance
    return {
        "kind": model.kind,
        "task": model.task,
        "task_declared": encoder.declared_task is not None,
        "params": model.params.model_dump(mode="json"),
        "seed": model.seed,
        "schema": encoder.column_types,
        "typical": encoder.get_numeric_values(model.transformer.compute_median_row()),
        "classes": config.get_classes(encoder.classes),
        "closed_classes": config.closed_classes,
        "label_policy": config.label_policy,
        "categories": list_frequent_categories(model, encoder, vocabulary),
        "thresholds": config.rule.thresholds,
        "costs": config.rule.costs,
        "paused": config.paused,
        "warnings": config.find_warnings(encoder.classes),
        "model": details | {"relevance": relevance},
    }
