"""The statuses, error codes, headers and field names of release 0.1.0's HTTP responses."""

import pytest

from tests.compatibility.harness import (
    list_response_fields,
    read_fixture,
    replay_requests,
    run_server,
)

SCENARIOS = read_fixture("http-responses.json")


@pytest.mark.parametrize("name", SCENARIOS)
def test_responses_keep_recorded_statuses_and_fields(tmp_path, name):
    with run_server(tmp_path, **SCENARIOS[name]["settings"]) as http:
        for request, response in replay_requests(http, SCENARIOS[name]["requests"]):
            route = f"{request['method']} {request['path']}"
            assert response.status_code == request["status"], f"{route}: {response.text}"
            missing = set(request["fields"]) - list_response_fields(request["path"], response)
            assert not missing, f"{route} lacks the fields {sorted(missing)}"
            for header in request["response_headers"]:
                assert header in response.headers, route
            if "code" in request:
                assert response.json()["code"] == request["code"], route
