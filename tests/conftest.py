from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from tests.support.cluster import Cluster
from tests.support.programs import find_program
from tests.support.server import Server

FASTER_TIMERS = "{ const wait = setTimeout; setTimeout = (task, ms) => wait(task, ms / 5); }"


def pytest_addoption(parser):
    parser.addoption("--on-ray", action="store_true", help="Make `server` a cluster's front end.")


def pytest_collection_modifyitems(config, items):
    """On Ray, deselect the tests that do not use the cluster."""
    if config.getoption("on_ray"):
        items[:] = [test for test in items if {"server", "on_ray"} & set(test.fixturenames)]


@pytest.fixture(scope="session")
def on_ray(pytestconfig):
    if not pytestconfig.getoption("on_ray"):
        pytest.skip("`make test-cluster` runs it.")


@pytest.fixture(scope="session")
def cluster(on_ray):
    # By default Ray takes about 15 seconds to declare a node dead.
    short_timeouts = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
    with Cluster(head_mb=8000, **short_timeouts) as running:
        yield running


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    """One real server for all tests, so each should use models of its own."""
    if request.config.getoption("on_ray"):
        cluster = request.getfixturevalue("cluster")
        server = cluster.create_front_end(**cluster.create_storage())
    else:
        server = Server(tmp_path_factory.mktemp("server"))
    with server:
        yield server


@pytest.fixture
def start_server(tmp_path):
    """Starts a server with the given settings, which the test may kill and start again."""
    with ExitStack() as servers:
        yield lambda **settings: servers.enter_context(Server(tmp_path, **settings))


@pytest.fixture(scope="module")
def browser():
    path = find_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """Opens a page that polls five times as often. Errors and policy violations fail the test."""
    errors = []

    def record_error(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    with ExitStack() as pages:

        def open_url(url, **options):
            page = pages.enter_context(browser.new_context(**options)).new_page()
            page.on("console", record_error)
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.add_init_script(FASTER_TIMERS)
            page.goto(url)
            return page

        yield open_url
    assert errors == []
