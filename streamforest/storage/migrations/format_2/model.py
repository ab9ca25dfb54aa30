"""The state of a `Model`."""

import json

import numpy as np

from streamforest.storage.migrations.format_2.keys import State, rename_keys

# Format 1 did not store the composition of `auto`.
_AUTO_META_LEARNER = """{"log_offset": 0.1, "probability_offset": 0.02, "inverse_temperature": 0.85,
    "spans": [150, 1000, 10000]}"""
_AUTO_MEMBERS = """[
    {"type": "knn", "params": {"values_per_search": 90000, "min_window": 1000, "max_window":
     6000}, "budget_percent": 7, "seed_index": 0, "vote_names": ["neighbors",
     "interpolated neighbors"]},
    {"type": "pdsrf", "params": {"preset": "default", "n_estimators": 16, "window": 12000,
     "n_neighbors": 10, "weighting": "proximity", "epsilon": 0.1, "neighbor_vote": 0.5,
     "leaf_reach": 8, "replacements": 12.0, "accuracy_threshold": 1.0, "max_features": 0.85},
     "budget_percent": 35, "seed_index": 0, "vote_names": ["long pdsrf"]},
    {"type": "mlp", "params": {"window": 30000, "replay_ratio": 7.0, "weight_decay": 0.0001,
     "averaging_rate": 0.04}, "budget_percent": 14, "seed_index": 1, "vote_names": [
     "long network"]},
    {"type": "mdf", "params": {"preset": "default", "window": 6000, "scaling": "relevance",
     "lifetime": null, "gamma": 0.3, "n_forests": 1, "n_estimators": 3, "alpha": null, "tune":
     true, "reserve_layers": 1, "max_layers": 2}, "budget_percent": 35, "seed_index": 2,
     "vote_names": ["long mdf"]},
    {"type": "mlp", "params": {"window": 1000, "replay_ratio": 5.0, "weight_decay": 0.001,
     "averaging_rate": 0.2}, "budget_percent": 4, "seed_index": 3, "vote_names": [
     "short network"]},
    {"type": "pdsrf", "params": {"preset": "default", "n_estimators": 16, "window": 250,
     "n_neighbors": 5, "weighting": "proximity", "epsilon": 0.01, "neighbor_vote": 0.3,
     "leaf_reach": 8, "replacements": 12.0, "accuracy_threshold": 1.0, "max_features": 0.65},
     "budget_percent": 5, "seed_index": 4, "vote_names": ["short pdsrf"]}
]"""


def migrate_model(state: State) -> State:
    params = _migrate_params(state["model"]["kind"], state["params"])
    model = rename_keys(state["model"]) | {"task": "classification"}
    model |= {"head": {"empty_classes": np.zeros(0, np.int32)}}
    inputs = model["transformer"]["inputs"]
    inputs["hashed_only"] = np.zeros(len(inputs["origin"]), bool)
    inputs["next_shrink_row"] = np.zeros(len(inputs["origin"]), np.float32)
    model["pipeline"] = {
        "summarizer": {"model": _create_linear_model()},
        "transformer": model.pop("transformer"),
        "hasher": {"phase": 0.0, "crossed_inputs": np.zeros(0, np.int32)},
    }
    return {"params": params, "model": model}


def _create_linear_model() -> State:
    slots = dict.fromkeys(("fingerprint", "count"), np.zeros(8, np.uint32))
    return {
        "table": {"slots": slots, "weights": np.zeros((8, 2, 0), np.float32)},
        "groups": dict.fromkeys(("scale", "gradient", "squared_gradient"), np.zeros(0, np.float32)),
        "intercept": np.zeros(1, np.float32),
        "surprise": np.zeros(1),
    } | dict.fromkeys(("n_classes", "n_rows_seen", "n_inserted"), 0)


def _migrate_params(kind: str, params: State) -> State:
    def migrate_member(member: State) -> State:
        return member | {"params": _migrate_params(member["kind"], member["params"])}

    params = dict(params)
    if kind == "auto":
        params["composition"] = {
            "strategy": "stacking",
            "meta_learner": json.loads(_AUTO_META_LEARNER),
            "members": [member | {"cost": None} for member in json.loads(_AUTO_MEMBERS)],
        }
    if "members" in params:
        params["members"] = list(map(migrate_member, params["members"]))
    if "referee" in params:
        params["referee"] = migrate_member(params["referee"])
    return params
