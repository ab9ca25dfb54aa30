"""Checks shared by the SQLite and PostgreSQL journals, which hold the same requests."""

from tests.compatibility.harness import (
    assert_matches,
    observe_model,
    request_json,
    send_keyed_request,
)


def observe_models(http, expected):
    return {name: observe_model(http, name, expected["probe"]) for name in expected["models"]}


def check_recovered_models(http, expected):
    assert_matches(observe_models(http, expected), expected["models"])
    listed = request_json(http, "GET", "/models")["models"]
    assert [model["name"] for model in listed] == sorted(expected["models"])


def check_keyed_retries(http, expected):
    """A retry returns the first response and changes no model."""
    before = observe_models(http, expected)
    for request in expected["keyed_requests"]:
        response = send_keyed_request(http, request)
        assert response.headers["Idempotent-Replayed"] == "true"
        assert_matches(response.json(), request["response"], request["key"])
    send_keyed_request(http, expected["keyed_restore"])
    assert observe_models(http, expected) == before


def check_continued_learning(http, expected):
    """Every pending id accepts its label, and every model learns another batch."""
    for name, pending in expected["pending"].items():
        path = f"/models/{name}"
        request_json(http, "PATCH", path, {"paused": False})
        labelled = request_json(http, "POST", f"{path}/labels", pending)
        assert (labelled["learned"], labelled["unknown_ids"]) == (len(pending["ids"]), [])
        learned = request_json(http, "POST", f"{path}/learn", expected["continuation"])
        row_count = len(pending["ids"]) + len(expected["continuation"]["rows"])
        rows_before = expected["models"][name]["statistics"]["rows_seen"]
        assert learned["rows_seen"] == rows_before + row_count


def check_checkpoint_restore(http, expected):
    for name, checkpoint in expected["checkpoints"].items():
        path = f"/models/{name}/checkpoints"
        listed = request_json(http, "GET", path)["checkpoints"]
        assert [each["tag"] for each in listed] == ["first"]
        request_json(http, "POST", f"{path}/first/restore")
        assert_matches(observe_model(http, name, expected["probe"]), checkpoint, name)


def check_journal(start_server, expected):
    """Recover, learn, restart, roll back and restart. Every restart follows a SIGKILL."""
    with start_server() as http:
        check_recovered_models(http, expected)
        check_keyed_retries(http, expected)
        check_continued_learning(http, expected)
        after_learning = observe_models(http, expected)
    with start_server() as http:
        assert observe_models(http, expected) == after_learning
        check_keyed_retries(http, expected)
        check_checkpoint_restore(http, expected)
        after_rollback = observe_models(http, expected)
    with start_server() as http:
        assert observe_models(http, expected) == after_rollback
