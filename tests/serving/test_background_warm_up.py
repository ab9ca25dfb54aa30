import asyncio
import threading

import pytest

from streamforest.models import KINDS
from streamforest.serving import local_service
from streamforest.storage.commands import CreateCommand, ImportCommand
from streamforest.storage.model_file import save_model
from streamforest.streaming.stream import StreamingModel
from tests.serving.test_local_service import run_service

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_only_other_kinds_wait_for_the_background_warm_up(tmp_path, monkeypatch):
    startup_kinds, is_compiled = [], threading.Event()

    def warm_up(kinds=KINDS, in_background=False):
        if in_background:
            is_compiled.wait()
        else:
            startup_kinds.append(list(kinds))

    monkeypatch.setattr(local_service, "warm_up", warm_up)
    save_model(StreamingModel("mdf"), path := tmp_path / "model")
    async with run_service(tmp_path / "data") as service:
        requests = asyncio.gather(
            service.create_model("created", CreateCommand("mondrian")),
            service.import_model("imported", ImportCommand(path.read_bytes())),
        )
        assert await service.create_model("default", CreateCommand("auto"))
        await asyncio.wait([requests], timeout=0.3)
        assert [model["name"] for model in await service.list_models()] == ["default"]
        is_compiled.set()
        assert await requests == [True, True]
    async with run_service(tmp_path / "data"):
        assert startup_kinds == [["auto"], list(KINDS)]
