"""The cluster's options and routes in a service without Ray."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from streamforest.errors import InvalidInputError
from streamforest.serving import create_service
from streamforest.settings import Settings
from tests.support.rows import make_learn_body

IMPORT_ALL_EXCEPT_CLUSTER = """
import importlib, pkgutil, sys
import streamforest

CLUSTER_MODULES = ("streamforest.serving.cluster.", "streamforest.storage.s3")
for module in pkgutil.walk_packages(streamforest.__path__, "streamforest."):
    if not module.name.startswith(CLUSTER_MODULES) and not module.name.endswith("__main__"):
        importlib.import_module(module.name)
assert "streamforest.app.server" in sys.modules
print(*{"ray", "psycopg", "obstore"} & sys.modules.keys(), end="")
"""
DATABASE_URL = "postgresql://user:s3cret@db/models"


def test_only_cluster_imports_its_libraries():
    assert subprocess.check_output([sys.executable, "-c", IMPORT_ALL_EXCEPT_CLUSTER]) == b""


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InvalidInputError, match=r"\[ray\]"):
        create_service(Settings(ray="local"))


@pytest.mark.parametrize(
    "settings",
    [
        {"database": DATABASE_URL},
        {"ray": "head:6379"},
        {"ray": "head:6379", "database": DATABASE_URL},
        {"ray": "local", "snapshots": "/shared"},
        {"ray": "local", "database": "mysql://user:s3cret@db/models"},
        {"ray": "local", "database": DATABASE_URL, "snapshots": "ftp://shared"},
    ],
)
def test_unsafe_storage_settings_are_rejected(settings):
    with pytest.raises(ValidationError) as error:
        Settings(**settings)
    assert "s3cret" not in str(error.value)


def test_single_process_has_no_replicas(start_threaded_server):
    http, path = start_threaded_server(), "/models/default/placement"
    assert http.get(path).status_code == 404
    http.post("/learn", json=make_learn_body(0))
    assert http.put(path, json={"replicas": 1}).status_code == 409
    assert http.put(path, json={}).json() == http.get(path).json()
    assert http.get(path).json()["running_replicas"] == []
