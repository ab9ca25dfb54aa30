from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

MARKUP = "</script><img src=x onerror=alert(1)>{{7*7}}"


@pytest.fixture
def mislabeled_frame(sample_frame):
    """Row 700 (one-based) is a melon labeled lime. Rows 1 to 3 have no label."""
    sample_frame = sample_frame.with_columns(
        noise=np.random.default_rng(1).random(len(sample_frame))
    )
    sample_frame[699, "size"], sample_frame[699, "fruit"] = 9.5, "lime"
    sample_frame[[0, 1, 2], "fruit"] = None
    return sample_frame


def test_analyze_ranks_columns_and_finds_mislabeled_row(run_cli, mislabeled_frame):
    mislabeled_frame.write_csv("fruit.csv")
    analysis = run_cli("analyze", "fruit.csv", "--target", "FRUIT", "--trees", 50, "--json").json
    assert Path(analysis["report"]).name == "fruit-report.html"
    assert (analysis["rows"], analysis["rows_without_label"]) == (1197, 3)
    assert 0 < analysis["oob_error"] < 0.01
    assert [entry["column"] for entry in analysis["importances"]] == ["size", "color", "noise"]
    top_outlier = analysis["unusual_rows"][0]
    assert (top_outlier["row"], top_outlier["label"], top_outlier["answer"]) == (
        700,
        "lime",
        "melon",
    )
    assert top_outlier["values"]["size"] == "9.5"
    confusion = np.array(analysis["confusion"])
    assert confusion.sum(axis=1).tolist() == [entry["rows"] for entry in analysis["classes"]]
    assert 1 - confusion.trace() / 1197 == pytest.approx(analysis["oob_error"])


def test_unlabeled_analysis_finds_outlier(run_cli):
    x = np.repeat([0, 10], 150) + np.random.default_rng(0).random((3, 300))
    x[1, 41] += 10
    pl.DataFrame(x.T).write_parquet("plain.parquet")
    analysis = run_cli("analyze", "plain.parquet", "--unlabelled", "--json").json
    assert analysis["unusual_rows"][0]["row"] == 42
    assert "Confusion" not in Path(analysis["report"]).read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,a\n2,a\n", "has only one class"),
        ("x,y\n1,a\n2,\n", "at least two rows"),
        ("x,y\n1,\n2.5,a\n3.5,b\ninf,a\n", "data row 4"),
    ],
)
def test_invalid_source_writes_no_report(run_cli, text, message):
    Path("bad.csv").write_text(text)
    result = run_cli("analyze", "bad.csv", "--column", "x=number")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
    assert not list(Path().glob("*.html*"))


def test_report_cannot_overwrite_source(run_cli, sample_csv):
    assert run_cli("analyze", sample_csv, "-o", sample_csv).exit_code == 2


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_report_is_self_contained_and_escapes_user_text(run_cli, open_page, scheme, width):
    class_indices = np.arange(1200) % 40
    labels = [MARKUP if n == 0 else f"class {n:02}" for n in class_indices]
    table = pl.DataFrame({MARKUP: class_indices, "note": MARKUP + "x" * 5000, "label": labels})
    table.write_csv("<b>.csv")
    assert run_cli("analyze", "<b>.csv", "--trees", 20, "-o", "page.html").exit_code == 0
    viewport = {"width": width, "height": 800}
    page = open_page(Path("page.html").resolve().as_uri(), color_scheme=scheme, viewport=viewport)
    legend = page.locator(".legend").first.locator("li")
    expect(legend).to_have_count(8)
    expect(legend.first).to_have_text(MARKUP)
    expect(page.locator("h1")).to_have_text("<b>.csv")
    expect(page.locator(".ranking .name").first).to_have_text(MARKUP)
    expect(page.locator(".matrix tbody tr")).to_have_count(26)
    expect(page.locator("canvas")).to_have_count(2)
    expect(page.locator("img, [src], [href]")).to_have_count(0)
    page.get_by_label("class 39").check()
    expect(legend).to_have_count(8)
    expect(legend.last).to_have_text("class 39")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_report_lists_every_importance(run_cli, open_page):
    table = pl.DataFrame(np.random.default_rng(0).random((200, 40)))
    table.with_columns(y=pl.col("column_0") > 0.5).write_parquet("wide.parquet")
    analysis = run_cli("analyze", "wide.parquet", "--trees", 10, "--json").json
    names = open_page(Path(analysis["report"]).resolve().as_uri()).locator(".ranking .name")
    expect(names).to_have_text([entry["column"] for entry in analysis["importances"]])
    expect(names).to_have_count(40)
    names.last.scroll_into_view_if_needed()
    expect(names.last).to_be_in_viewport()


def test_analyze_rejects_source_without_features(run_cli):
    Path("blank.csv").write_text("id,note,y\n1,,a\n2,,b\n3,,a\n")
    result = run_cli("analyze", "blank.csv", "--column", "id=ignore")
    assert (result.exit_code, "each is empty or ignored" in result.stderr) == (1, True), (
        result.stderr
    )
