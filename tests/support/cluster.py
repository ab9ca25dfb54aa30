"""PostgreSQL, an S3 store and Ray's nodes, each a real process on loopback."""

import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import httpx
import psutil

from streamforest.serving.cluster.runtime import create_local_variables
from tests.support.programs import find_program
from tests.support.server import ROOT, Server

READY_PATTERN = r"Running at (\S+)\n"


def wait_until(condition, timeout=120):
    """The first true value that `condition` returns."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was not met in {timeout} seconds."
        time.sleep(0.1)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class ProcessTree:
    """A process with all of its descendants."""

    def __init__(self, command, log_path, cores=None, **options):
        self._log_path = log_path
        pinned = ["taskset", "--cpu-list", str(cores)] if cores is not None else []
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*pinned, *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                **options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def wait_for(self, pattern):
        def search_log():
            assert self.process.poll() is None, self._log_path.read_text()
            return re.search(pattern, self._log_path.read_text())

        return wait_until(search_log)

    def list_processes(self):
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self):
        """Suspend all first, so that, as in a power loss, none sees another exit."""
        processes = self.list_processes()
        for send_signal in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    send_signal(process)
        self.process.communicate()


class Postgres:
    def __init__(self, directory):
        newest_first = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
        self._bin_directory = Path(find_program("initdb", *newest_first)).resolve().parent
        self._directory = directory
        self.password = secrets.token_hex(8)
        self.port = find_free_port()
        self._as_user = {"cwd": directory, "user": "nobody" if os.geteuid() == 0 else None}
        (directory / "password").write_text(self.password)
        if user := self._as_user["user"]:  # it refuses to run as root
            shutil.chown(directory, user)
        options = ["--username=postgres", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"]
        command = [self._bin_directory / "initdb", *options, "data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as_user)
        self.start()

    def start(self):
        command = [
            self._bin_directory / "postgres",
            "-D",
            "data",
            "-p",
            self.port,
            "-h",
            "127.0.0.1",
        ]
        command += ["--unix_socket_directories=", "--dynamic_shared_memory_type=mmap"]
        self.running = ProcessTree(command, self._directory / "log", **self._as_user)
        self.running.wait_for("ready to accept connections")

    def crash(self):
        """PostgreSQL's immediate shutdown: nothing is saved, and the next start must recover."""
        self.running.process.send_signal(signal.SIGQUIT)
        self.running.process.communicate()

    def create_database(self):
        import psycopg

        server = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}"
        with psycopg.connect(server, autocommit=True) as connection:
            name = f"test_{uuid.uuid4().hex}"
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def start_pooler(self, port):
        """PgBouncer in transaction mode, with fewer server connections than clients."""
        (self._directory / "users").write_text(f'"postgres" "{self.password}"\n')
        (self._directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        command = [find_program("pgbouncer", "/usr/sbin/pgbouncer"), "pgbouncer.ini"]
        return ProcessTree(command, self._directory / "pgbouncer.log", **self._as_user)


@contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as directory:
        server = Postgres(Path(directory))
        try:
            yield server
        finally:
            server.crash()


class Cluster(ExitStack):
    """A Ray head and PostgreSQL, with more nodes and S3 on request. It sets their variables."""

    def __init__(self, head_mb, **variables):
        super().__init__()
        self._variables = variables
        self._head_mb = head_mb

    def __enter__(self):
        try:
            self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
            s3_port = find_free_port()
            variables = create_local_variables() | {
                "TMPDIR": str(self.directory),
                "PYTHONPATH": str(ROOT),
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}",
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": "test",
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
            self.enter_context(mock.patch.dict(os.environ, variables | self._variables))
            self._s3_port, self._s3 = s3_port, None
            self.head = self._start_node(self._head_mb)
            self.postgres = self.enter_context(postgres())
            self.address = self.head.wait_for(READY_PATTERN)[1]
        except BaseException:
            self.close()
            raise
        return self

    def add_node(self, memory_mb, cores=None):
        """Its `name` is the one that a model's placement shows."""
        node = self._start_node(memory_mb, self.address, cores=cores)
        node.name = node.wait_for(READY_PATTERN)[1]
        return node

    def create_bucket(self):
        if not self._s3:
            self._s3 = self._start_process(
                [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self._s3_port]
            )
            self._s3.wait_for("Running on")
        name = uuid.uuid4().hex
        httpx.put(f"{os.environ['AWS_ENDPOINT_URL']}/{name}", trust_env=False).raise_for_status()
        return f"s3://{name}/models"

    def create_storage(self):
        """The settings for a service that has no models yet."""
        return {"database": self.postgres.create_database(), "snapshots": self._create_directory()}

    def create_front_end(self, **settings):
        return Server(self._create_directory(), ray=self.address, **settings)

    def _create_directory(self):
        return Path(tempfile.mkdtemp(dir=self.directory))

    def _start_node(self, memory_mb, *head, cores=None):
        command = [sys.executable, "-m", "tests.support.ray_node", memory_mb * 10**6, *head]
        return self._start_process(command, cores=cores)

    def _start_process(self, command, **options):
        return self.enter_context(
            ProcessTree(command, self._create_directory() / "log", cwd=ROOT, **options)
        )
