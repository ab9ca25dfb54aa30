"""A PostgreSQL journal and its snapshots, as release 0.1.0 left them after a SIGKILL."""

import subprocess

import pytest

from tests.compatibility.harness import extract_fixture, read_fixture, run_server
from tests.compatibility.journal_checks import check_journal
from tests.support.cluster import postgres
from tests.support.programs import find_program


@pytest.mark.usefixtures("on_ray")
def test_postgresql_journal_recovers_and_accepts_writes(tmp_path):
    extract_fixture("postgresql.tar.xz", tmp_path)
    with postgres() as database_server:
        url = database_server.create_database()
        options = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=journal.sql"]
        subprocess.run([find_program("psql"), *options, url], cwd=tmp_path, check=True)
        settings = {"ray": "local", "database": url, "snapshots": tmp_path / "snapshots"}
        check_journal(lambda: run_server(tmp_path, **settings), read_fixture("postgresql.json"))
