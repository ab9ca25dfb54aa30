"""Builders of member specifications."""

from streamforest.models import KINDS, Model
from streamforest.models.ensemble.params import EnsembleParams

ENSEMBLE_KINDS = [kind for kind, params in KINDS.items() if issubclass(params, EnsembleParams)]


def make_pdsrf(n_trees=8, copies=1, **params):
    return {"kind": "pdsrf", "params": {"n_estimators": n_trees, **params}, "copies": copies}


def make_ensemble(kind, *members, **params):
    return {"kind": kind, "params": {"members": members, **params}}


def build_model(spec):
    return Model(spec["kind"], spec["params"])
