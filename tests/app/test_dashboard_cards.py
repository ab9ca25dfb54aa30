"""Browser tests of the dashboard's label status, class metrics, curves and prediction form."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.dashboard import (
    MARKUP,
    PHONE_VIEWPORT,
    get_card,
    get_page_url,
    has_horizontal_overflow,
    submit_prediction,
)
from tests.support.rows import COLORS, make_learn_body


@pytest.fixture
def small_model(model):
    model.put(model.url, json={"kind": "mondrian", "params": {"n_estimators": 2}})
    return model


def learn_classes(model, labels):
    body = {"rows": [{"x": index} for index in range(len(labels))] * 3, "labels": labels * 3}
    for _ in range(2):
        model.post("/learn", json=body).raise_for_status()


def test_label_status_and_warning_follow_selective_labeling(trained, open_page):
    page = open_page(get_page_url(trained), viewport=PHONE_VIEWPORT)
    expect(get_card(page, "Accuracy over time")).to_be_visible()
    card, warnings = get_card(page, "Labels"), get_card(page, "Warnings")
    expect(card.or_(warnings)).to_have_count(0)

    body = make_learn_body(9, 1000)
    trained.post("/predict", json={"rows": body["rows"], "ids": list(range(1000))})
    expect(card).to_contain_text("Pending1,000")
    expect(card).to_contain_text("No label_policy")
    ids = [index for index, label in enumerate(body["labels"]) if label == "up"]
    trained.post("/labels", json={"ids": ids, "labels": ["up"] * len(ids)}).raise_for_status()
    stats = trained.get("/stats").json()
    assert stats["deferred_ids"] > 0
    keys = ["pending_ids", "deferred_ids", "expired_ids", "default_labels", "discarded_labels"]
    expect(card.locator("dd:not(.note)")).to_have_text(
        [f"{len(ids) / 1000:.1%}", *(f"{stats[key]:,}" for key in keys)]
    )
    [warning] = stats["warnings"]
    expect(warnings).to_contain_text(warning["detail"])
    expect(warnings).to_be_in_viewport()
    assert not has_horizontal_overflow(page)


@pytest.mark.parametrize(("seconds", "expected"), [(2_592_000, "30 days"), (5400, "90 minutes")])
def test_label_policy_is_shown_as_text_before_any_row(model, open_page, seconds, expected):
    policy = {"default_label": MARKUP, "timeout_seconds": seconds}
    body = {"kind": "pdsrf", "classes": [MARKUP, "fraud"], "label_policy": policy}
    model.put(model.url, json=body).raise_for_status()
    page = open_page(get_page_url(model))
    expect(get_card(page, "Labels")).to_contain_text(f"after {expected} is learned as {MARKUP}.")
    expect(page.get_by_text("learned nothing yet")).to_be_visible()
    assert page.locator("main img").count() == 0


def test_page_follows_reset_of_statistics(trained, open_page):
    trained.post("/learn", json=make_learn_body(1))
    page = open_page(get_page_url(trained))
    expect(get_card(page, "Classes")).to_be_visible()
    trained.delete("/stats").raise_for_status()
    expect(get_card(page, "Accuracy over time")).to_contain_text("No row is scored yet")
    trained.post("/learn", json=make_learn_body(2, 30))
    expect(get_card(page, "Confusion matrix")).to_contain_text("The last 30 rows")


def test_class_metrics_and_curve_counts_match_api(small_model, open_page):
    for seed in range(5):
        rows = make_learn_body(seed, 500)["rows"]
        labels = ["rare" if row["x"] > 2 else "usual" for row in rows]
        small_model.post("/learn", json={"rows": rows, "labels": labels})
    stats, page = small_model.get("/stats").json(), open_page(get_page_url(small_model))
    for scope, metrics in [("recent", stats["recent"]), ("all", stats)]:
        page.get_by_label("Rows of the class metrics").select_option(scope)
        [entry] = [entry for entry in metrics["per_class"] if entry["label"] == "rare"]
        rates = [entry[key] for key in ("precision", "recall", "f1", "predicted_share")]
        expect(page.locator(".classes tbody tr").first.locator("td")).to_have_text(
            [f"{entry['support']:.0f}", *(f"{rate:.1%}" for rate in rates)]
        )

    card = get_card(page, "Precision and recall")
    [curves] = small_model.get("/curves?label=rare").json()["curves"]
    assert curves["rows"] > 1000
    counts = card.locator(".legend .detail").first
    expect(counts).to_have_text(f"{curves['positives']} of the last {curves['rows']:,} rows")
    card.locator(".u-over").hover()
    expect(card.locator(".tooltip")).to_contain_text(f" of {curves['positives']}")
    card.get_by_label("Rows of the curves").select_option(label="Last 1,000 rows")
    expect(counts).to_contain_text("of the last 1,000 rows")


def test_user_selects_classes_of_matrix_and_curves(small_model, open_page):
    learn_classes(small_model, [f"c{number}" for number in range(10, 50)])
    page = open_page(get_page_url(small_model))
    classes = get_card(page, "Classes")
    expect(classes.get_by_role("checkbox", checked=True)).to_have_count(8)
    expect(classes.get_by_label("c30")).to_be_disabled()
    expect(classes).to_contain_text("At most 8")
    classes.get_by_label("c11").uncheck()
    classes.get_by_label("c30").check()
    expected = ["c10", *(f"c{number}" for number in range(12, 18)), "c30", "(others)"]
    expect(page.locator(".matrix tbody th")).to_contain_text(expected)

    classes.get_by_role("button", name="Untick all").click()
    classes.get_by_label("Find a class").fill("49")
    classes.get_by_label("c49").check()
    expect(page.locator(".matrix tbody th")).to_contain_text(["c49", "(others)"])
    expect(get_card(page, "ROC").locator(".legend .name")).to_have_text(["c49"])


def test_long_labels_are_shown_in_full_on_phone(small_model, open_page):
    learn_classes(small_model, [f"diaporthe-pod-and-stem-blight-variant-{n}" for n in range(12)])
    page = open_page(get_page_url(small_model), viewport=PHONE_VIEWPORT)
    page.get_by_role("button", name="Predict").click()
    page.get_by_role("button", name="Why").click()
    expect(page.locator(".similar")).to_be_visible()
    expect(get_card(page, "ROC").locator(".legend li")).to_have_count(8)
    clipped_names = page.locator(".card .name").evaluate_all(
        """(names) => names
            .filter((name) => name.scrollWidth > name.clientWidth
                || name.scrollHeight > name.clientHeight)
            .map((name) => name.textContent)"""
    )
    assert clipped_names == []
    assert not has_horizontal_overflow(page)


@pytest.mark.parametrize("n_columns", [14, 40])
def test_prediction_form_sends_exactly_its_visible_fields(small_model, open_page, n_columns):
    columns = [f"column {number:02}" for number in range(n_columns)]
    rows = np.random.default_rng(0).integers(9, size=(40, n_columns)).tolist()
    small_model.post("/learn", json={"columns": columns, "rows": rows, "labels": [0, 1] * 20})
    page = open_page(get_page_url(small_model))
    form = get_card(page, "Try a prediction")

    def get_visible_values():
        fields = form.locator("label").all()
        return {field.inner_text(): field.locator("input").input_value() for field in fields}

    row = submit_prediction(page)
    assert row == get_visible_values()
    assert len(row) == min(n_columns, 24)
    for name in sorted(set(columns) - set(row))[:1]:
        expect(form).to_contain_text("16 more fields left missing")
        form.get_by_label("Find a field").fill(name)
        form.get_by_label(name).fill("3")
        form.get_by_label("Find a field").clear()
        assert submit_prediction(page) == get_visible_values() == row | {name: "3"}


def test_prediction_form_suggests_categories_and_marks_stale_answer(trained, open_page):
    page = open_page(get_page_url(trained))
    form = get_card(page, "Try a prediction")
    field = form.get_by_label("colour")
    suggestions = field.evaluate("(input) => [...input.list.options].map((item) => item.value)")
    assert sorted(suggestions) == sorted(COLORS)

    submit_prediction(page)
    expect(form).to_contain_text("Predicted class")
    expect(form).not_to_contain_text("Stale")
    field.fill("red")
    expect(form).to_contain_text("Stale")
    expect(form.get_by_role("button", name="Why")).to_have_count(0)
    submit_prediction(page)
    expect(form).not_to_contain_text("Stale")


def test_similar_rows_show_unrounded_values(small_model, open_page):
    body = {"rows": [{"amount": 1234567.25}] * 20, "labels": [0, 1] * 10}
    small_model.post("/learn", json=body)
    page = open_page(get_page_url(small_model))
    submit_prediction(page)
    page.get_by_role("button", name="Why").click()
    expect(page.locator(".similar tbody td").last).to_have_text("1234567.25")
