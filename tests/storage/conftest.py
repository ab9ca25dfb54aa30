import pytest

from streamforest.storage.storage import LocalStorage


@pytest.fixture
def storage(tmp_path):
    storage = LocalStorage(tmp_path, snapshot_seconds=1e9)
    yield storage
    storage.close()
