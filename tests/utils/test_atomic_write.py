import fcntl
import sys

from streamforest.utils.atomic_write import atomic_write


def test_macos_flushes_drive_cache_for_file_and_directory(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    with atomic_write(tmp_path / "file") as file:
        file.write(b"content")
    assert commands == [51, 51]
