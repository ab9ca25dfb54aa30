"""Validation of member specifications."""

import pytest

from streamforest.errors import InvalidInputError
from streamforest.models import Model
from tests.models.ensemble.specs import build_model, make_ensemble, make_pdsrf


def test_all_forms_of_a_member_spec_are_equivalent():
    full_form = [{"kind": "mondrian", "params": {}, "copies": 1}]
    expected = Model("boosting", {"members": full_form}).params
    dumped = expected.model_dump(mode="json")["members"]
    for members in (["mondrian"], [{"kind": "mondrian"}], dumped):
        assert Model("boosting", {"members": members}).params == expected


def make_bagging(*members, **params):
    return make_ensemble("bagging", *members, **params)


def make_cyclic_spec():
    spec = {"kind": "bagging", "params": {}}
    spec["params"]["members"] = [spec]
    return spec


THREE_LEVELS = make_bagging(make_bagging("bagging"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (make_bagging(THREE_LEVELS), "3 deep"),
        (make_cyclic_spec(), "3 deep"),
        (make_ensemble("arbitrating", "pdsrf", referee=THREE_LEVELS), "deep"),
        (make_bagging(*["pdsrf"] * 10**6), "50 members"),
        (make_bagging(make_bagging(make_pdsrf(copies=7)) | {"copies": 7}), "50 members"),
        (make_bagging({"kind": "auto", "copies": 8}), "50 members"),
        (make_ensemble("arbitrating", make_pdsrf(copies=26)), "50 members"),
        (make_bagging(make_pdsrf(2000, copies=11)), "22,000 trees"),
        (make_bagging(make_pdsrf(1, copies=30), memory_mb=1), "memory_mb is too small"),
        (make_bagging(make_bagging(make_pdsrf(300)), memory_mb=1), "memory_mb is too small"),
        (make_bagging(), "at least 1 item"),
        (make_bagging("oak"), "no model kind 'oak'"),
        (make_bagging({"kind": "gcforest", "params": {"shape": [9]}}), "cannot have a shape"),
        (make_bagging(7), "a member must be a kind or an object.*, got 7"),
        (make_bagging({"kind": ["pdsrf"]}), "kind must be a string"),
        (make_bagging({"kind": "pdsrf", "window": 5}), r"members\[0\].window"),
        (make_bagging("mdf", make_pdsrf(leaves=3)), r"members\[1\].*leaves.*Kind pdsrf takes"),
        (make_ensemble("arbitrating", "pdsrf", referee=make_pdsrf(copies=2)), "no copies"),
    ],
)
def test_invalid_spec_is_rejected(spec, message):
    with pytest.raises(InvalidInputError, match=message):
        build_model(spec)
