"""End-to-end tests of the dashboard, in a real browser against a real service."""

import json
import re
import shlex

import httpx
import numpy as np
from playwright.sync_api import expect

from streamforest.models import KINDS
from tests.support.dashboard import (
    MARKUP,
    PHONE_VIEWPORT,
    count_pixels,
    get_card,
    get_page_url,
    get_tile,
    has_horizontal_overflow,
)
from tests.support.rows import make_learn_body


def test_getting_started_command_works_and_page_tracks_model(start_threaded_server, open_page):
    http = start_threaded_server()
    page = open_page(http.url)
    _, url, _, body = shlex.split(page.locator("pre").first.inner_text())
    httpx.post(url, json=json.loads(body), trust_env=False).raise_for_status()
    expect(get_tile(page, "Rows learned")).to_contain_text("2 None scored yet")
    http.post("/learn", json={"rows": [{"size": 1}] * 3, "labels": ["yes"] * 3})
    expect(get_tile(page, "Rows learned")).to_contain_text("5 100.0% right overall")
    expect(get_tile(page, "Learn latency")).to_contain_text("p99")
    assert http.get("/").headers["content-security-policy"].startswith("default-src 'none'")
    resource_urls = page.evaluate(
        "performance.getEntriesByType('resource').map((entry) => entry.name)"
    )
    assert all(url.startswith(http.url) for url in resource_urls)


def test_metrics_match_api_in_light_and_dark_mode(model, open_page):
    for seed in range(16):
        body = make_learn_body(seed, 100)
        if seed >= 12:
            body["labels"] = [{"up": "down", "down": "up"}[label] for label in body["labels"]]
        model.post("/learn", json=body)
    stats, details = model.get("/stats").json(), model.get(model.url).json()["model"]
    page = open_page(get_page_url(model))

    expect(get_tile(page, "Recent accuracy")).to_contain_text(f"{stats['recent']['accuracy']:.1%}")
    expect(get_tile(page, "Memory")).to_contain_text("of 256 MB")
    expect(get_card(page, "Accuracy over time")).to_contain_text(
        f"{stats['drift_count']} drift event"
    )
    cells = sorted(
        stats["recent"]["confusion"], key=lambda cell: (cell["label"], cell["predicted"])
    )
    expect(page.locator(".matrix td")).to_have_text([f"{cell['weight']:.0f}" for cell in cells])
    for curves in model.get("/curves").json()["curves"]:
        expect(get_card(page, "ROC")).to_contain_text(
            f"{curves['label']}AUC {curves['roc_auc']:.3f}"
        )
    weights = [f"{member['weight']:.1%}" for member in details["members"]]
    expect(get_card(page, "Inside the model").locator(".number")).to_have_text(weights)
    for expected_text in ("Layer 1active", "trees replaced"):
        expect(get_card(page, "Inside the model")).to_contain_text(expected_text)
    expect(get_card(page, "Feature relevance").locator(".name").last).to_have_text("colour")

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.screenshot()  # waits for a rendered frame
        assert count_pixels(page, "Accuracy over time", "--series-0") > 200
        assert count_pixels(page, "Accuracy over time", "--warning") > 5
        assert count_pixels(page, "Precision and recall", "--series-1") > 20

    get_card(page, "Classes").get_by_label("up").uncheck()
    expect(get_card(page, "ROC").locator(".legend .name")).to_have_text(["down"])


def test_prediction_form_predicts_and_explains(trained, open_page):
    form = get_card(open_page(get_page_url(trained)), "Try a prediction")
    row = {"x": "-0.5", "y": "0.25", "colour": "red"}
    for name, text in row.items():
        form.get_by_label(name, exact=True).fill(text)
    form.get_by_role("button", name="Predict").click()
    expected = trained.get("/predict", params=row | {"_explain": "true"}).json()
    probability = expected["probabilities"][label := expected["label"]]
    expect(form.locator(".prediction")).to_contain_text(f"class{label}{label}{probability:.1%}")

    form.get_by_role("button", name="Why").click()
    similar_labels = [entry["label"] for entry in expected["explanation"]["similar_rows"]]
    expect(form.get_by_role("rowheader")).to_have_text(similar_labels)

    form.get_by_label("x", exact=True).fill("many")
    form.get_by_label("x", exact=True).press("Enter")
    expect(form.get_by_label("Warnings")).to_contain_text(re.compile("Column 'x'.*'many'"))
    form.get_by_label("x", exact=True).fill("inf")
    form.get_by_label("x", exact=True).press("Enter")
    expect(form.get_by_role("alert")).to_contain_text("Column 'x' has 'inf'")
    assert trained.get("/stats").json()["rows_seen"] == 200


def test_drifted_column_is_ranked_on_demand(model, open_page):
    model.put(model.url, json={"kind": "pdsrf"})
    for seed in range(18):
        body = make_learn_body(seed, 100)
        if seed >= 12:
            body["rows"] = [row | {"y": -row["y"]} for row in body["rows"]]
        model.post("/learn", json=body)
    drift_card = get_card(open_page(get_page_url(model)), "What changed?")
    drift_card.get_by_role("button", name="Rank").click()
    expect(drift_card).to_contain_text("before the drift at row 1,")
    expect(drift_card.get_by_role("rowheader").first).to_have_text("y")

    drift_card.get_by_label("Method").select_option("correlation")
    drift_card.get_by_label("Order").select_option("score")
    ranked = model.get("/features?method=correlation").json()["features"]
    expect(drift_card.locator("td:nth-of-type(2)")).to_have_text(
        [f"{entry['score']:.3f}" for entry in ranked]
    )


def test_user_text_is_escaped_and_fits_phone_viewport(model, open_page):
    labels = [MARKUP, "a&label=b#?", "long" * 60, 2**63 - 1, 2**63 - 2, True]
    columns = [MARKUP, "__proto__", "constructor", "wide" * 60]
    rows = [[row % 6, row % 2, MARKUP, 1] for row in range(60)]
    for _ in range(2):
        body = {"columns": columns, "rows": rows, "labels": labels * 10}
        model.post("/learn", json=body).raise_for_status()
    page = open_page(get_page_url(model), viewport=PHONE_VIEWPORT)

    expect(get_card(page, "ROC").locator(".legend li")).to_have_count(6)
    displayed_names = get_card(page, "ROC").locator(".name").all_text_contents()
    assert set(displayed_names) == {*map(str, labels[:5]), "true"}
    assert set(get_card(page, "Feature relevance").locator(".name").all_text_contents()) == set(
        columns
    )
    page.get_by_label(MARKUP).last.fill("0")
    page.get_by_role("button", name="Predict").click()
    page.get_by_role("button", name="Why").click()
    expect(page.locator(".similar tbody")).to_contain_text(MARKUP)
    get_card(page, "ROC").locator(".u-over").hover()
    expect(get_card(page, "ROC").locator(".tooltip")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Rank").click()
    expect(page.locator(".feature-drift")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    assert not has_horizontal_overflow(page)


def test_model_details_render_for_every_kind(start_threaded_server, open_page):
    http = start_threaded_server()
    for kind in KINDS:
        http.put(f"/models/{kind}", json={"kind": kind}).raise_for_status()
        http.post(f"/models/{kind}/learn", json=make_learn_body(0, 60)).raise_for_status()
    page = open_page(http.url, viewport=PHONE_VIEWPORT)
    for kind in KINDS:
        page.locator(f"nav a[href='#{kind}']").click()
        expect(page.locator("h1")).to_have_text(kind)
        details = get_card(page, "Inside the model")
        expect(details).to_contain_text("memory_mb")
        assert not re.search(r"undefined|NaN|null|\[object", details.inner_text())
        assert not has_horizontal_overflow(page)


def test_large_model_is_searchable_and_not_refetched_until_changed(model, open_page):
    rng = np.random.default_rng(0)
    model.put(model.url, json={"kind": "mondrian", "params": {"n_estimators": 2}})
    body = {
        "columns": [f"column {number}" for number in range(200)],
        "rows": rng.integers(9, size=(300, 200)).tolist(),
        "labels": [f"class {number % 150}" for number in range(300)],
    }
    for _ in range(2):
        model.post("/learn", json=body).raise_for_status()
    page = open_page(get_page_url(model))
    expect(get_card(page, "ROC").locator(".legend li")).to_have_count(8)
    page.get_by_role("button", name="Untick all").click()
    page.get_by_label("Find a class").fill("149")
    page.get_by_label("class 149").check()
    expect(get_card(page, "ROC")).to_contain_text("class 149")
    assert page.locator("main *").count() < 1500

    requested_paths = []
    page.on("request", lambda request: requested_paths.append(request.url.rpartition("/")[2]))
    while requested_paths.count("models") < 4:
        page.wait_for_event("request")
    assert set(requested_paths) <= {"models", "traffic", "inputs"}
    model.patch(model.url, json={"paused": True})
    expect(page.get_by_text("learning paused")).to_be_visible()


def test_page_requires_full_api_key_and_keeps_it_out_of_urls(start_threaded_server, open_page):
    http = start_threaded_server(api_key="full-key", predict_key="reader")
    http.post("/learn", json=make_learn_body(0), headers={"Authorization": "Bearer full-key"})
    page, urls = open_page(http.url), []
    page.on("request", lambda request: urls.append(request.url))
    for key, expected_text in [
        ("wrong", "not know"),
        ("reader", "only predict"),
        ("full-key", "Memory"),
    ]:
        page.get_by_label("Key", exact=True).fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(expected_text)
    page.reload()
    page.get_by_role("button", name="Predict").click()
    expect(page.get_by_text("Predicted class")).to_be_visible()
    assert not any("full-key" in url for url in urls)
    page.get_by_role("button", name="Forget key").click()
    expect(page.get_by_text("needs a key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_page_survives_connection_loss_and_model_deletion(server, trained, open_page):
    server.http.put("/models/other")
    page = open_page(get_page_url(trained))
    expect(get_tile(page, "Rows learned")).to_contain_text("200")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    expect(get_tile(page, "Rows learned")).to_contain_text("200")
    trained.post("/learn", json=make_learn_body(1, 11))
    page.context.set_offline(False)
    expect(get_tile(page, "Rows learned")).to_contain_text("211")
    expect(page.get_by_role("status")).to_have_text("Live")

    trained.delete(trained.url)
    expect(page.get_by_text("may have been deleted")).to_be_visible()
    trained.put(trained.url, json={"kind": "pdsrf"})
    expect(page.locator("pre").first).to_contain_text(f"{trained.url}/learn")
    server.http.delete("/models/other")


def test_page_follows_new_model_after_all_are_deleted(start_threaded_server, open_page):
    http = start_threaded_server()
    http.post("/learn", json=make_learn_body(0))
    page = open_page(f"{http.url}/#default")
    expect(page.locator("h1")).to_have_text("default")
    http.delete("/models/default")
    expect(page.get_by_text("No models yet")).to_be_visible()
    http.put("/models/shop")
    expect(page.locator("h1")).to_have_text("shop")
    expect(page).to_have_url(f"{http.url}/#shop")


def test_page_follows_model_that_is_recreated_between_polls(model, open_page):
    def create_model(column):
        model.delete(model.url)
        model.put(model.url, json={"kind": "pdsrf"})
        model.post("/learn", json={"rows": [{column: 1}, {column: 2}], "labels": ["a", "b"]})

    create_model("old")
    page = open_page(get_page_url(model))
    form = get_card(page, "Try a prediction")
    form.get_by_label("old").fill("1")
    page.context.set_offline(True)
    create_model("new")
    page.context.set_offline(False)
    expect(form.locator("label")).to_have_text(["new"])
    expect(get_card(page, "Feature relevance").locator(".name")).to_have_text(["new"])


def test_page_goes_offline_while_server_hangs(trained, open_page):
    page = open_page(get_page_url(trained))
    expect(page.get_by_role("status")).to_have_text("Live")
    unanswered_routes = []
    page.route("**/models", lambda route: unanswered_routes.append(route))
    expect(page.get_by_role("status")).to_have_text("Offline")
    page.unroute_all()
    expect(page.get_by_role("status")).to_have_text("Live")


def test_only_static_files_are_served_without_api_key(start_threaded_server):
    http = start_threaded_server(api_key="full-key")
    assert http.get("/dashboard/main.js").headers["content-type"].startswith("text/javascript")
    for path in ("/dashboard/%2e%2e/__init__.py", "/dashboard/%2e%2e/models", "/dashboard/cards"):
        assert http.get(path).status_code == 404
