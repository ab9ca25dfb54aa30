"""The migration mechanism. tests/compatibility checks what migrated models predict."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from streamforest.errors import NewerFormatError
from streamforest.storage.migrations import FORMAT_VERSION, SCHEMA_MIGRATIONS
from streamforest.storage.storage import LocalStorage
from tests.compatibility.harness import extract_fixture

KILL_AFTER_STATEMENTS = """
import os, pathlib, signal, sys
from streamforest.storage.migrations import SCHEMA_MIGRATIONS
from streamforest.storage.storage import LocalStorage

def yield_then_kill(statements):
    yield from statements
    os.kill(os.getpid(), signal.SIGKILL)

SCHEMA_MIGRATIONS[0] = yield_then_kill(SCHEMA_MIGRATIONS[0][: int(sys.argv[2])])
LocalStorage(pathlib.Path(sys.argv[1]), 1)
"""


@pytest.fixture
def data_directory(tmp_path):
    extract_fixture("sqlite.tar.xz", tmp_path)
    return next(tmp_path.rglob("journal.sqlite")).parent


def query_journal(data_directory, statement):
    with closing(sqlite3.connect(data_directory / "journal.sqlite", autocommit=True)) as connection:
        return connection.execute(statement).fetchall()


def dump_journal(data_directory):
    with closing(sqlite3.connect(data_directory / "journal.sqlite")) as connection:
        return list(connection.iterdump())


def get_columns(data_directory):
    tables = "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c"
    return sorted(query_journal(data_directory, tables))


@pytest.mark.parametrize("statement_count", [3, len(SCHEMA_MIGRATIONS[0])])
def test_killed_migration_changes_nothing(data_directory, statement_count):
    before = dump_journal(data_directory)
    payloads = query_journal(data_directory, "SELECT payload FROM streamforest_entries")
    command = [sys.executable, "-c", KILL_AFTER_STATEMENTS, data_directory, str(statement_count)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert dump_journal(data_directory) == before

    LocalStorage(data_directory, 1).close()
    assert query_journal(data_directory, "SELECT payload FROM streamforest_entries") == payloads
    versions = query_journal(data_directory, "SELECT format_version FROM streamforest")
    assert versions == [(FORMAT_VERSION,)]


def test_migrated_schema_equals_new_schema(data_directory, tmp_path):
    for directory in (data_directory, tmp_path / "new"):
        LocalStorage(directory, 1).close()
    assert get_columns(data_directory) == get_columns(tmp_path / "new")


def test_journal_of_newer_format_is_refused(tmp_path):
    LocalStorage(tmp_path, 1).close()
    query_journal(tmp_path, "UPDATE streamforest SET format_version = 99")
    with pytest.raises(NewerFormatError, match=r"format 99.*Upgrade"):
        LocalStorage(tmp_path, 1)
