"""A data directory that release 0.1.0 left behind after a SIGKILL."""

from tests.compatibility.harness import extract_fixture, read_fixture, run_server
from tests.compatibility.journal_checks import check_journal


def test_sqlite_journal_recovers_and_accepts_writes(tmp_path):
    extract_fixture("sqlite.tar.xz", tmp_path)
    check_journal(lambda: run_server(tmp_path), read_fixture("sqlite.json"))
