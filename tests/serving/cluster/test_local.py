import ipaddress

import psutil
import pytest

from tests.support.cluster import wait_until
from tests.support.rows import PROBE, make_learn_body


@pytest.mark.usefixtures("on_ray")
def test_local_cluster_stays_on_loopback_and_shares_data_directory(
    start_server, monkeypatch, tmp_path
):
    (long_directory := tmp_path / ("t" * 60)).mkdir()  # Too long for a socket's path, as on macOS.
    monkeypatch.setenv("TMPDIR", str(long_directory))
    for inherited in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
        monkeypatch.delenv(inherited, raising=False)
    server = start_server(ray="local")
    server.http.post("/learn", json=make_learn_body(0, 200)).raise_for_status()
    before = server.http.post("/predict", json=PROBE).json()

    front_end = psutil.Process(server.process.pid)
    processes = [front_end, *front_end.children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections()]
    ends = [end.ip for each in sockets for end in (each.laddr, each.raddr) if end]
    assert len(ends) > 10
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ends)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)

    assert server.stop() == 0
    wait_until(lambda: not any(map(_is_alive, processes)))
    assert len(list(server.data_dir.glob("models/*/*.snapshot"))) == 1
    del server.settings["ray"]
    assert server.start().http.post("/predict", json=PROBE).json() == before


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
