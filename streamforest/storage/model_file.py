"""Reading and writing stored states in the current format, with migration from earlier ones."""

import io
import sys
from pathlib import Path

from streamforest.errors import DamagedStateError, NewerFormatError
from streamforest.storage.migrations import FORMAT_VERSION, STATE_MIGRATIONS
from streamforest.streaming.stream import StreamingModel
from streamforest.utils import serialization
from streamforest.utils.atomic_write import atomic_write
from streamforest.utils.serialization import State


def encode_state(state: State) -> bytes:
    buffer = io.BytesIO()
    serialization.write_container(state, FORMAT_VERSION, buffer)
    return buffer.getvalue()


def save_state(state: State, path: Path) -> None:
    with atomic_write(path) as file:
        serialization.write_container(state, FORMAT_VERSION, file)


def decode_state(content: bytes, max_bytes: int = sys.maxsize) -> State:
    """Read a model or a journal entry of any released format. Migration happens in memory."""
    check_version(version := serialization.read_version(content), "model")
    state = serialization.read_container(content, max_bytes)
    with serialization.report_as_damage():
        for migrate in STATE_MIGRATIONS[version - 1 :]:
            state = migrate(state)
    return state


def read_decoded_size(content: bytes, max_bytes: int = sys.maxsize) -> int:
    """The memory that `decode_state` allocates, read from the header alone."""
    check_version(serialization.read_version(content), "model")
    return serialization.read_content_size(content, max_bytes)


def check_version(version: int, subject: str) -> None:
    if version < 1:
        raise DamagedStateError(f"This {subject} has the invalid format number {version}.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"This {subject} is stored in format {version}, and this streamforest reads formats "
            f"up to {FORMAT_VERSION}. Upgrade streamforest to open it."
        )


def save_model(stream: StreamingModel, path: str | Path) -> None:
    """Write the file that `load_model` and the service's import read."""
    save_state(stream.to_state(), Path(path))


def load_model(path: str | Path, n_jobs: int | None = None) -> StreamingModel:
    return StreamingModel.from_state(decode_state(Path(path).read_bytes()), n_jobs)
