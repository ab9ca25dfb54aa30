"""Browser tests of the dashboard's inputs, sources, comparison, contributions and tokens."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.cluster import wait_until
from tests.support.dashboard import (
    MARKUP,
    PHONE_VIEWPORT,
    get_card,
    get_page_url,
    get_row_cells,
    has_horizontal_overflow,
    submit_prediction,
)
from tests.support.messages import KEYWORDS, make_messages
from tests.support.rows import make_learn_body


@pytest.fixture
def linear_model(model):
    model.put(model.url, json={"kind": "linear"}).raise_for_status()
    return model


def test_input_alerts_name_their_columns_and_clear(linear_model, open_page):
    def make_body(seed, row_count):
        body = make_learn_body(seed, row_count)
        rows = [row | {MARKUP: row["x"], "wide" * 30: row["y"]} for row in body["rows"]]
        return body | {"rows": rows}

    for seed in range(2):
        linear_model.post("/learn", json=make_body(seed, 200))
    page = open_page(get_page_url(linear_model), viewport=PHONE_VIEWPORT)
    inputs, alerts = get_card(page, "Inputs"), get_card(page, "Input alerts")
    expect(inputs).to_contain_text("No row is predicted yet")

    rows = make_body(2, 1000)["rows"]
    invalid_values = {"colour": "teal", MARKUP: None, "wide" * 30: None}
    invalid_rows = [row | invalid_values | {"x": 100 * row["x"]} for row in rows]
    linear_model.post("/predict", json={"rows": invalid_rows}).raise_for_status()
    report = linear_model.get("/inputs").json()
    details = [alert["detail"] for alert in report["alerts"]]
    expect(alerts.locator("p")).to_have_text([*details[:3], "1 more alert under Inputs."])
    expect(alerts).to_be_in_viewport()
    expect(get_row_cells(inputs, MARKUP)).to_have_text(["100.0%", "0.0%", "0.0%", "0.000"])
    expect(get_row_cells(inputs, "colour").locator("mark")).to_have_text("100.0%")
    expect(inputs.locator("mark")).to_have_count(4)
    expect(inputs.get_by_role("rowheader").last).to_have_text("y")
    for entry in report["predictions"]["classes"]:
        cells = get_row_cells(get_card(page, "Distribution of predictions"), entry["label"])
        expect(cells).to_have_text([f"{entry[key]:.1%}" for key in ("share", "learned_share")])
    assert page.locator("main img").count() == 0
    assert not has_horizontal_overflow(page)

    linear_model.post("/predict", json={"rows": rows})
    expect(alerts.or_(inputs.locator("mark"))).to_have_count(0)


def test_sources_show_exact_offsets_before_any_row(linear_model, open_page):
    page = open_page(get_page_url(linear_model), viewport=PHONE_VIEWPORT)
    expect(page.get_by_text("learned nothing yet")).to_be_visible()
    card = get_card(page, "Sources")
    expect(card).to_have_count(0)

    offsets = {f"kafka:orders:{number}": {"start": 0, "end": number} for number in range(12)}
    offsets[f"file:{MARKUP}{'long' * 40}"] = {"start": 0, "end": 2**63 - 1}
    linear_model.post("/sources", json={"offsets": offsets}).raise_for_status()
    expected_cells = ["learn", f"{2**63 - 1:,}", re.compile(r"\d+ seconds? ago")]
    expect(get_row_cells(card, MARKUP)).to_have_text(expected_cells)
    expect(card).to_contain_text("3 more")
    assert not has_horizontal_overflow(page)
    card.get_by_label("Find a source").fill(":11")
    expect(card.get_by_role("rowheader")).to_have_text(["kafka:orders:11"])


def test_comparison_links_champion_and_challenger(server, linear_model, open_page):
    champion = linear_model.url.rpartition("/")[2]
    challenger, http = f"{champion}-next", server.http
    linear_model.patch(linear_model.url, json={"columns": {"x": "number"}}).raise_for_status()
    body = {"kind": "pdsrf", "params": {"n_estimators": 4}, "shadow_of": champion}
    http.put(f"/models/{challenger}", json=body).raise_for_status()
    http.patch(f"/models/{challenger}", json={"columns": {"x": "ignore"}}).raise_for_status()
    page = open_page(get_page_url(linear_model), viewport=PHONE_VIEWPORT)
    card = get_card(page, "Comparison")
    expect(card).to_contain_text("Too few rows to test")
    card.get_by_role("link", name=challenger).click()
    expect(page.get_by_text("This challenger has learned nothing yet")).to_be_visible()

    for seed in range(4):
        linear_model.post("/learn", json=make_learn_body(seed, 400))
    comparison_path = f"/models/{challenger}/comparison"
    wait_until(lambda: http.get(comparison_path).json()["rows"] == 1200)
    loss = http.get(comparison_path).json()["losses"]["error_rate"]
    rates = [f"{loss['champion']:.1%}", f"{loss['challenger']:.1%}", f"{loss['difference']:+.1%}"]
    expect(get_row_cells(card, "Error rate")).to_have_text([*rates, "< 0.001"])
    expect(card).to_contain_text("99% interval {:+.1%} to {:+.1%}".format(*loss["interval"]))
    expect(card).to_contain_text("The champion is better")
    assert not has_horizontal_overflow(page)

    card.get_by_role("link", name=champion, exact=True).click()
    expect(page.locator("h1")).to_have_text(champion)
    http.post(f"/models/{challenger}/promote").raise_for_status()
    expect(page.locator(".heading .badge")).to_have_text("pdsrf")
    expect(card).to_contain_text(f"POST /models/{challenger}/promote/undo")
    http.delete(f"/models/{challenger}").raise_for_status()
    expect(card).to_have_count(0)


def test_text_column_has_text_area_contributions_and_tokens(linear_model, open_page):
    messages, labels = make_messages(400)
    rows = [
        {"message": row["message"], "1": row["x"], "tags": [MARKUP] if label == "spam" else ["a"]}
        for row, label in zip(messages, labels, strict=True)
    ]
    linear_model.post("/learn", json={"rows": rows, "labels": labels}).raise_for_status()
    page = open_page(get_page_url(linear_model), viewport=PHONE_VIEWPORT)
    for token in (KEYWORDS["spam"][0], MARKUP):
        cells = get_row_cells(get_card(page, "Informative tokens"), token)
        expect(cells.first).to_have_text("spam")

    form, message = get_card(page, "Try a prediction"), "claim your prize\nat lunch"
    form.locator("textarea").fill(message)
    form.get_by_label("tags").fill(f'["{MARKUP}"]')
    row = submit_prediction(page)
    assert row["message"] == message
    form.get_by_role("button", name="Why").click()
    response = linear_model.post("/predict", json={"rows": [row], "explain": True}).json()
    [explanation] = response["explanations"]
    tokens = {entry["token"]: entry["contribution"] for entry in explanation["tokens"]["message"]}
    assert tokens["prize"] * tokens["lunch"] < 0
    for title, expected in [
        ("Contributions", explanation["contributions"]),
        ("Tokens in message", tokens),
    ]:
        expect(get_card(page, title).locator(".name")).to_have_text(list(expected))
        points = map(float, get_card(page, title).locator(".number").all_text_contents())
        assert [value / 100 for value in points] == pytest.approx([*expected.values()], abs=6e-4)
    expect(get_card(page, "Tokens in tags")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    assert not has_horizontal_overflow(page)
