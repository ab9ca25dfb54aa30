from contextlib import suppress

import numpy as np
import pytest

from streamforest.errors import (
    DamagedStateError,
    InvalidInputError,
    LimitExceededError,
    NewerFormatError,
)
from streamforest.storage import model_file

STATE = {
    "text": "спам\n",
    "numbers": [2**70, 0.1, float("inf"), None, True],
    "nested": [{"matrix": np.arange(12.0).reshape(3, 4).T, "empty": np.empty((0, 3), np.int32)}],
    "records": np.array([(1, 2.5)], [("left", "i4"), ("at", "f4")]),
}


def test_state_round_trips_with_writable_arrays():
    state = model_file.decode_state(model_file.encode_state(STATE))
    np.testing.assert_equal(state, STATE)
    assert state["records"].dtype == STATE["records"].dtype
    assert state["nested"][0]["matrix"].flags.writeable


def test_truncation_and_bit_flips_are_detected():
    content = model_file.encode_state(STATE)
    for offset in range(len(content)):
        with pytest.raises(DamagedStateError):
            model_file.decode_state(content[:offset])
        flipped = content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        with suppress(DamagedStateError, LimitExceededError):
            np.testing.assert_equal(model_file.decode_state(flipped, max_bytes=10_000), STATE)


def test_newer_format_is_refused():
    with pytest.raises(NewerFormatError, match="Upgrade"):
        model_file.decode_state(model_file.encode_state(STATE).replace(b" 2\n", b" 99\n", 1))


def test_decompressed_size_is_limited():
    with pytest.raises(LimitExceededError):
        model_file.decode_state(
            model_file.encode_state({"zeros": np.zeros(10**6)}), max_bytes=10**6
        )


def test_failed_save_keeps_old_file(tmp_path):
    model_file.save_state(STATE, tmp_path / "model")
    with pytest.raises(TypeError):
        model_file.save_state({"set": {1}}, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    np.testing.assert_equal(model_file.decode_state((tmp_path / "model").read_bytes()), STATE)


def test_save_keeps_file_mode(tmp_path):
    (tmp_path / "model").touch(mode=0o600)
    model_file.save_state(STATE, tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


def test_save_follows_symlink_and_refuses_directory(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")
    model_file.save_state(STATE, tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "model").is_file()
    with pytest.raises(InvalidInputError):
        model_file.save_state(STATE, tmp_path)
