"""Each test runs a script that compiles tiny kernels, from a module that only its path provides."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.cluster import wait_until

KERNELS = """
import os, time
from streamforest.models.numerics.jit import kernel

@kernel
def double(value):
    return 2 * value

def run_double(value):
    assert double(value) == 2 * value

def exit_in_worker(parent_pid):
    if os.getpid() != parent_pid:
        os._exit(1)
    run_double(1)

def block_forever(pid_path):
    run_double(1)
    with open(pid_path, "w") as file:
        print(os.getpid(), os.nice(0), file=file)
    time.sleep(600)
"""
# It has no `__main__` guard, like a notebook.
SCRIPT = """
import os, sys
sys.path.insert(0, {directory!r})
import example
from streamforest.models.numerics.compile_pool import Step, run_steps
run_steps({steps}, {in_background})
print(len(example.double.stats.cache_hits), len(example.double.stats.cache_misses))
"""
THREE_SIGNATURES = "[Step(example.run_double, (value,)) for value in (1, 2.5, 3j)]"


@pytest.fixture
def start_script(tmp_path):
    def start(steps, in_background, directory_name="source", cache_path=tmp_path / "cache"):
        (directory := tmp_path / directory_name).mkdir(exist_ok=True)
        (directory / "example.py").write_text(KERNELS)
        code = SCRIPT.format(directory=str(directory), steps=steps, in_background=in_background)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_path)}
        command = [sys.executable, "-c", code]
        return psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)

    return start


def get_hits_and_misses(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return tuple(map(int, output.split()))


def test_workers_fill_a_cache_that_another_path_reuses_and_repairs(start_script, tmp_path):
    assert get_hits_and_misses(start_script(THREE_SIGNATURES, in_background=True)) == (3, 0)
    entry = next(path for path in tmp_path.glob("cache/*/*") if path.suffix != ".lock")
    entry.write_bytes(entry.read_bytes()[:100])
    assert get_hits_and_misses(start_script(THREE_SIGNATURES, False, "copy")) == (2, 1)
    assert entry.stat().st_size > 100


def test_caller_compiles_if_the_cache_is_not_writable(start_script, tmp_path):
    (tmp_path / "file").touch()
    process = start_script(THREE_SIGNATURES, True, cache_path=tmp_path / "file" / "cache")
    assert get_hits_and_misses(process) == (0, 3)


def test_caller_compiles_if_a_worker_exits(start_script):
    process = start_script("[Step(example.exit_in_worker, (os.getpid(),))]", in_background=True)
    assert get_hits_and_misses(process) == (0, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="It needs os.nice and a FIFO.")
def test_worker_has_low_priority_and_exits_when_its_parent_is_killed(start_script, tmp_path):
    os.mkfifo(pid_path := tmp_path / "pid")
    with start_script(f"[Step(example.block_forever, ({str(pid_path)!r},))]", True) as process:
        worker_pid, niceness = map(int, pid_path.read_text().split())
        worker = psutil.Process(worker_pid)
        process.kill()
    assert (worker_pid != process.pid, niceness > os.nice(0)) == (True, True)
    wait_until(lambda: not is_running(worker))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
