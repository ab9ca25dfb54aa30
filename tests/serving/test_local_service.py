"""One model's work or failure affects no other, and transient failures end without a restart."""

import asyncio
import shutil
import subprocess
import threading
from contextlib import asynccontextmanager

import pytest

from streamforest.data import table_from_rows
from streamforest.errors import StorageError, UnavailableError
from streamforest.serving import local_service, model_worker, service
from streamforest.serving.local_service import LocalModelService
from streamforest.settings import Settings
from streamforest.storage.commands import (
    CreateCommand,
    ImportCommand,
    LearnCommand,
    PredictCommand,
    UpdateCommand,
)
from streamforest.storage.model_file import decode_state
from streamforest.storage.persistent_model import PersistentModel
from streamforest.streaming.serialized_rows import deserialize_rows
from streamforest.streaming.stream import StreamingModel
from tests.support.rows import PROBE
from tests.support.storage import make_command

pytestmark = pytest.mark.anyio

ROWS = table_from_rows(PROBE["rows"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(local_service, "warm_up", lambda *_, **__: None)
    monkeypatch.setattr(local_service, "TIMER_SECONDS", 0.01)
    monkeypatch.setattr(model_worker, "RECOVERY_RETRY_SECONDS", 0.05)


@pytest.fixture
def small_disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", tmp_path]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("Mounting a tmpfs is not permitted.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@asynccontextmanager
async def run_service(data_dir, new_models="", **settings):
    running = LocalModelService(Settings(data_dir=data_dir, **settings))
    try:
        await running.wait_until_ready()
        for name in new_models:
            await running.create_model(name, CreateCommand("mondrian", {"n_estimators": 1}))
            await running.learn(name, make_command(0))
        yield running
    finally:
        await running.stop()


def fill_disk(directory, free_bytes=0):
    with (directory / "filler").open("ab") as file:
        file.write(bytes(shutil.disk_usage(directory).free - free_bytes))


async def learn_when_available(running, name):
    async with asyncio.timeout(60):
        while True:
            try:
                return await running.learn(name, make_command(1, key="retried"))
            except UnavailableError:
                await asyncio.sleep(0.01)


async def test_full_disk_allows_predictions_deletion_and_restart(small_disk):
    async with run_service(small_disk, "abc") as running:
        fill_disk(small_disk)
        with pytest.raises(StorageError):
            await running.learn("a", make_command(1, 5000))
        assert len((await running.predict_rows("a", ROWS)).labels) == len(ROWS)
        await running.delete_model("b")
        with pytest.raises(StorageError):  # The released space is not for new rows.
            await running.learn("a", make_command(1))
    (small_disk / "filler").unlink()
    async with run_service(small_disk):
        pass
    fill_disk(small_disk)
    async with run_service(small_disk) as running:
        assert len((await running.predict_rows("a", ROWS)).labels) == len(ROWS)
        await running.delete_model("c")
        (small_disk / "filler").unlink()
        assert (await running.learn("a", make_command(1))).rows_seen == 40
        assert [model["name"] for model in await running.list_models()] == ["a"]


async def test_start_with_100_kib_free_and_no_reserve_heals(small_disk):
    async with run_service(small_disk, "abcdefgh"):
        pass
    (small_disk / "reserve").unlink()
    fill_disk(small_disk, 100 * 1024)
    async with run_service(small_disk) as running:
        assert "unavailable" in [model["status"] for model in await running.list_models()]
        (small_disk / "filler").unlink()
        for name in "abcdefgh":
            assert (await learn_when_available(running, name)).rows_seen == 40


async def test_unavailable_snapshot_directory_heals(tmp_path):
    async with run_service(tmp_path, "a") as running:
        await running.run_operation("a", PersistentModel.save_snapshot)
        await running.learn("a", make_command(2))
    [directory] = (tmp_path / "models").iterdir()
    directory.rename(tmp_path / "moved")
    directory.symlink_to(directory)  # Every access fails with ELOOP.
    async with run_service(tmp_path) as running:
        with pytest.raises(UnavailableError):
            await running.predict_rows("a", ROWS)
        with pytest.raises(UnavailableError):
            await running.list_checkpoints("a")
        directory.unlink()
        (tmp_path / "moved").rename(directory)
        assert (await learn_when_available(running, "a")).rows_seen == 60


async def test_updates_behind_large_batch_block_no_other_model(tmp_path, monkeypatch):
    def wait_then_apply(self, batches):
        is_learning.set()
        may_finish.wait()
        return apply_batches(self, batches)

    is_learning, may_finish = threading.Event(), threading.Event()
    apply_batches = StreamingModel.apply_batches
    async with run_service(tmp_path, "ab") as running, asyncio.TaskGroup() as tasks:
        monkeypatch.setattr(StreamingModel, "apply_batches", wait_then_apply)
        tasks.create_task(running.learn("a", make_command(1)))
        await asyncio.to_thread(is_learning.wait)
        for _ in range(50):
            tasks.create_task(running.update_model("a", UpdateCommand(paused=False)))
        await asyncio.sleep(0.05)
        try:
            async with asyncio.timeout(30):
                await running.update_model("b", UpdateCommand(paused=True))
                for name in "ab":
                    assert len((await running.predict_rows(name, ROWS)).labels) == len(ROWS)
                    assert (await running.describe_model(name))["rows_seen"] == 20
        finally:
            may_finish.set()


async def test_slow_recovery_blocks_no_other_model(tmp_path, monkeypatch):
    def wait_then_recover(model):
        if model.record.name == "a":
            may_finish.wait()
        recover(model)

    may_finish, recover = threading.Event(), PersistentModel.recover
    async with run_service(tmp_path, "ab"):
        pass
    monkeypatch.setattr(PersistentModel, "recover", wait_then_recover)
    monkeypatch.setattr(local_service, "STARTUP_RECOVERY_SECONDS", 0)
    async with run_service(tmp_path) as running:
        try:
            assert (await learn_when_available(running, "b")).rows_seen == 40
            with pytest.raises(UnavailableError):
                await running.predict_rows("a", ROWS)
        finally:
            may_finish.set()
        assert (await learn_when_available(running, "a")).rows_seen == 40


async def test_import_over_memory_limit_is_refused_before_decoding(tmp_path, monkeypatch):
    async with run_service(tmp_path, "a") as running:
        content = await running.export_model("a")
        [summary] = await running.list_models()
        running.settings = Settings(max_memory_mb=(summary["memory_bytes"] + 1000) / 1e6)
        monkeypatch.delattr(service, "decode_state")
        with pytest.raises(StorageError, match="MAX_MEMORY_MB"):
            await running.import_model("b", ImportCommand(content))
        assert await running.export_model("a") == content


async def test_learning_is_refused_before_growth_passes_memory_limit(tmp_path):
    async with run_service(tmp_path, "a") as running:
        [summary] = await running.list_models()
        running.settings = Settings(max_memory_mb=1.01 * 5 * summary["memory_bytes"] / 1e6)
        for name in "bc":
            await running.create_model(name, CreateCommand("mondrian", {"n_estimators": 1}))
        await running.learn("b", make_command(0))
        with pytest.raises(StorageError, match="MAX_MEMORY_MB"):
            await running.learn("c", make_command(0, 5000))


async def test_widening_by_one_row_is_counted_at_once(tmp_path):
    record = {f"column_{index}": 1.5 for index in range(50)}
    async with run_service(tmp_path, "a") as running:
        await running.update_model("a", UpdateCommand(dict.fromkeys(record, "number")))
        await running.learn("a", LearnCommand(table_from_rows([record]), ["up"]))
        model = running.get_worker("a").model
        assert model.memory_usage.model_bytes == model.stream.model_bytes


async def test_name_is_free_while_deleted_data_is_removed(tmp_path, monkeypatch):
    def wait_for_release():
        is_purging.set()
        may_finish.wait(60)

    is_purging, may_finish = threading.Event(), threading.Event()
    async with run_service(tmp_path, "a") as running:
        monkeypatch.setattr(running._storage, "purge_deleted_models", wait_for_release)
        deletion = asyncio.create_task(running.delete_model("a"))
        try:
            await asyncio.to_thread(is_purging.wait, 60)
            assert await running.list_models() == []
            assert await running.create_model("a", CreateCommand("mondrian"))
        finally:
            may_finish.set()
            await deletion
        assert (await running.learn("a", make_command(1))).rows_seen == 20


async def test_model_of_cancelled_first_request_is_served(tmp_path):
    async with run_service(tmp_path) as running:
        request = asyncio.create_task(running.learn("a", make_command(0)))
        await asyncio.sleep(0)
        request.cancel()
        await asyncio.wait([request])
        assert (await running.learn("a", make_command(1))).rows_seen == 40


async def test_timer_survives_exception(tmp_path, monkeypatch):
    def count_then_raise():
        calls.put_nowait(None)
        raise RuntimeError

    calls = asyncio.Queue()
    async with run_service(tmp_path) as running, asyncio.timeout(30):
        monkeypatch.setattr(running, "submit_due_updates", count_then_raise)
        for _ in range(2):
            await calls.get()


async def test_ignored_column_of_pending_row_is_not_exported(tmp_path):
    async with run_service(tmp_path, "a") as running:
        await running.update_model("a", UpdateCommand({"email": "ignore"}))
        await running.predict("a", PredictCommand({"x": 1, "email": "a@example.com"}, ["id"]))
        stream = StreamingModel.from_state(decode_state(await running.export_model("a")))
    [stored] = stream.pending.iterate_rows()
    assert deserialize_rows([stored.prediction.row]).columns == ["x"]
