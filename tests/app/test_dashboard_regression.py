"""Browser tests of the dashboard for a regression model."""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import (
    PHONE_VIEWPORT,
    count_pixels,
    get_card,
    get_page_url,
    get_row_cells,
    get_tile,
    has_horizontal_overflow,
    submit_prediction,
)
from tests.support.rows import make_learn_body

FORBIDDEN_WORDS = re.compile(r"class|accura|probabilit|undefined|NaN|null|\[object", re.IGNORECASE)


def learn_targets(model, compute_target, seeds=range(5)):
    for seed in seeds:
        rows = make_learn_body(seed, 100)["rows"]
        body = {"rows": rows, "labels": [compute_target(row) for row in rows]}
        model.post("/learn", json=body).raise_for_status()


def parse_numbers(locator):
    return [float(text.replace(",", "")) for text in locator.all_text_contents()]


def assert_prediction_matches_api(model, page):
    response = model.post("/predict", json={"rows": [submit_prediction(page)]}).json()
    [value], [[lower, upper]] = response["values"], response["intervals"]
    expect(page.locator(".prediction")).to_contain_text("90% interval")
    texts = [page.locator(".prediction strong").inner_text()]
    texts += page.locator(".interval").inner_text().split(" to ")
    numbers = [float(text.replace(",", "")) for text in texts]
    assert numbers == pytest.approx([value, lower, upper], abs=(upper - lower) / 20 + 1e-9)


def test_cards_match_api_and_never_mention_classes(model, open_page):
    learn_targets(model, lambda row: 50 + 20 * row["x"] + 5 * row["y"] ** 2)
    stats, page = model.get("/stats").json(), open_page(get_page_url(model))
    recent, errors = stats["recent"], get_card(page, "Error over time")
    expect(get_tile(page, "Recent RMSE")).to_contain_text(f"{recent['rmse']:.3g}")
    for name, metrics in [("Model", recent), ("Last value", recent["baselines"]["last_value"])]:
        expected = [metrics[key] for key in ("rmse", "mae", "r2")]
        assert parse_numbers(get_row_cells(errors, name))[:3] == pytest.approx(expected, rel=5e-3)
    coverage = f"{stats['interval_coverage'] + 1e-9:.1%}"  # JavaScript rounds a half up
    expect(get_card(page, "Interval coverage")).to_contain_text(f"All rows{coverage}")

    errors.get_by_label("Error metric").select_option("mae")
    plot_area = errors.locator(".u-over")
    plot_area.hover(position={"x": plot_area.bounding_box()["width"] - 5, "y": 50})
    expect(errors.locator(".tooltip")).to_contain_text(f"Model{stats['history'][-1]['mae']:.3g}")
    scatter = get_card(page, "Predicted against actual")
    scatter.locator(".u-over").hover()
    expect(scatter.locator(".tooltip")).to_contain_text(re.compile(r"Actual \d.*interval .* to "))
    for title in ("Error over time", "Predicted against actual", "Interval coverage"):
        assert count_pixels(page, title, "--series-0") > 100

    assert_prediction_matches_api(model, page)
    page.get_by_role("button", name="Why").click()
    page.get_by_role("button", name="Rank").click()
    for title in ("Contributions", "Distribution of predictions"):
        expect(get_card(page, title)).to_be_visible()
    expect(page.locator(".feature-drift")).to_be_visible()
    assert FORBIDDEN_WORDS.findall(page.locator("main").inner_text()) == []


@pytest.mark.parametrize(("offset", "scale"), [(7, 0), (0, 1e-9), (1e12, 1), (0, 1e90)])
def test_any_scale_is_readable_on_phone(model, open_page, offset, scale):
    model.put(model.url, json={"kind": "linear", "task": "regression"}).raise_for_status()
    learn_targets(model, lambda row: offset + scale * row["x"], seeds=range(3))
    page = open_page(get_page_url(model), viewport=PHONE_VIEWPORT)
    assert_prediction_matches_api(model, page)
    assert count_pixels(page, "Predicted against actual", "--series-0") > 0
    assert FORBIDDEN_WORDS.findall(page.locator("main").inner_text()) == []
    assert not has_horizontal_overflow(page)


def test_extreme_target_does_not_collapse_scatter_plot(model, open_page):
    model.put(model.url, json={"kind": "linear", "task": "regression"}).raise_for_status()
    learn_targets(model, lambda row: row["x"], seeds=range(12))
    model.post("/learn", json={"rows": [{"x": 0}], "labels": [1e30]}).raise_for_status()
    page = open_page(get_page_url(model))
    expect(get_tile(page, "Recent RMSE")).to_contain_text("e28")
    page.screenshot()  # waits for a rendered frame
    assert count_pixels(page, "Predicted against actual", "--series-0") > 100  # 1 point has 20.


def test_getting_started_command_has_numeric_targets(model, open_page):
    model.put(model.url, json={"kind": "linear", "task": "regression"}).raise_for_status()
    page = open_page(get_page_url(model))
    _, url, _, body = shlex.split(page.locator("pre").first.inner_text())
    model.post(url, json=json.loads(body)).raise_for_status()
    expect(get_card(page, "Error over time")).to_contain_text("No row is scored yet")
