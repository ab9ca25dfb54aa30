import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from streamforest import schemas
from tests.support.rows import make_learn_body


def test_docs_load_nothing_from_other_hosts(server):
    links = re.findall(r'(?:src|href)="([^"]+)"', server.http.get("/docs").text)
    assert links
    assert all(link.startswith("/") for link in links)
    assert all(server.http.get(link).is_success for link in links)


def test_direct_routes_declare_their_parameters(server):
    operation = server.http.get("/openapi.json").json()["paths"]["/models/{name}/learn"]["post"]
    names = {parameter["name"] for parameter in operation["parameters"]}
    assert names >= {"name", "Idempotency-Key", "target", "weight", "block", "charset"}


@pytest.mark.parametrize(
    ("path", "response_type"),
    [
        ("", schemas.ModelDescription),
        ("/stats", schemas.StatsResponse),
        ("/sources", schemas.SourceList),
        ("/curves", schemas.CurvesResponse),
        ("/features", schemas.RankingResponse),
        ("/predict?x=1&_explain", schemas.PredictionResponse),
        ("/predict?x=text", schemas.PredictionResponse),
        ("/predict?x=inf", schemas.ErrorResponse),
    ],
)
def test_response_types_declare_every_key(trained, path, response_type):
    trained.post("/learn", json=make_learn_body(1, 100))
    TypeAdapter(response_type).validate_json(
        trained.get(trained.url + path).content, extra="forbid"
    )


def test_every_example_succeeds(start_threaded_server):
    http, responses = start_threaded_server(), []
    paths = http.get("/openapi.json").json()["paths"]
    operations = [(method, path, spec) for path in paths for method, spec in paths[path].items()]
    method_order = ["put", "post", "get", "patch", "delete"]
    operations.sort(key=lambda op: (method_order.index(op[0]), "learn" not in op[1]))
    for method, template, spec in operations:
        path = template.format(name="shop", tag="monday")
        for query in (p["example"] for p in spec.get("parameters", []) if "example" in p):
            responses.append(http.request(method, path, params=query))
        content = spec.get("requestBody", {}).get("content", {})
        if json := content.get("application/json"):
            responses.append(http.request(method, path, json=json["example"]))
        if csv := content.get("text/csv"):
            query = {} if "predict" in path else {"target": "bought"}
            query |= {"id": "order"} if "labels" in path else {}
            options = {"content": csv["example"], "headers": {"Content-Type": "text/csv"}}
            responses.append(http.request(method, path, params=query, **options))
    assert len(responses) == 24
    assert [response.text for response in responses if not response.is_success] == []


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_generated_requests_get_conforming_responses(start_threaded_server):
    http = start_threaded_server()
    schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    modes = list(schemathesis.GenerationMode)

    @settings(
        max_examples=150,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([schema.as_strategy(generation_mode=mode) for mode in modes]))
    def check_case(case):
        response = case.call(base_url=http.url)
        assert response.status_code < 500
        case.validate_response(
            response, checks=[response_schema_conformance, status_code_conformance]
        )

    http.post("/learn", json=make_learn_body(0))
    check_case()
