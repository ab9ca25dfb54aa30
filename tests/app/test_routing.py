from urllib.parse import parse_qsl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.app.parsing import parse_predict_query
from streamforest.errors import InvalidInputError


@pytest.mark.parametrize("path", ["/none", "/stats/", "/health%0A", "/dashboard/%2e%2e/auth.py"])
def test_unknown_path_is_404(server, path):
    response = server.http.get(path)
    assert (response.status_code, response.json()["code"]) == (404, "not_found")


def test_405_lists_allowed_methods(server):
    response = server.http.put("/models/shop/predict")
    assert (response.status_code, response.headers["Allow"]) == (405, "GET, POST")


@pytest.mark.parametrize("path", ["/health", "/models/absent/predict?x=1"])
def test_head_equals_get_without_body(server, path):
    head, get = server.http.head(path), server.http.get(path)
    assert (head.status_code, head.content) == (200 if path == "/health" else 404, b"")
    assert head.headers["Content-Length"] == str(len(get.content))


def test_head_never_writes(trained):
    assert trained.head("/predict?x=1&_id=a").status_code == 200
    assert trained.get("/stats").json()["pending_ids"] == 0
    assert trained.post("/labels", json={"ids": ["a"], "labels": ["up"]}).json()["learned"] == 0


def test_v2_root_accepts_trailing_slash(server):
    assert server.http.get("/v2/").raise_for_status().json() == server.http.get("/v2").json()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/models", "no-store"),
        ("/metrics", "no-store"),
        ("/v2", "no-store"),
        ("/models/absent/predict?x=1", "no-store"),
        ("/", "no-cache"),
        ("/docs/static/favicon.png", "no-cache"),
    ],
)
def test_only_static_files_may_be_stored(server, path, expected):
    assert server.http.get(path).headers.get_list("Cache-Control") == [expected]


def test_every_route_rejects_unknown_query_parameter(server):
    for template, operations in server.http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            path = template.format(name="absent", tag="monday")
            response = server.http.request(method, path, params={"_typo": "1"})
            assert response.status_code == 422, (method, path)
            assert "Unknown query parameter '_typo'" in response.json()["detail"]
    assert server.http.get("/?source=link").is_success


def test_validation_error_has_standard_body(trained):
    response = trained.get("/features?rows=0")
    assert (response.status_code, response.json()["code"]) == (422, "invalid_input")
    assert response.json()["detail"].endswith(", at rows.")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["a", "b", "é", "=", "&", "+", "%26", "%3D", "%", "c=1&"])))
def test_query_parser_matches_standard_library(tokens):
    query = "".join(tokens)
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        pairs = None
    if pairs is not None and len(dict(pairs)) == len(pairs):
        assert list(parse_predict_query(query.encode()).rows.items()) == pairs
    else:
        with pytest.raises(InvalidInputError):
            parse_predict_query(query.encode())
