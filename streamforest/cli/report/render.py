"""Renders an analysis as a self-contained HTML page, with the dashboard's styles and charts."""

import base64
import hashlib
import re
from importlib.resources import files

import jinja2
import numpy as np

from streamforest.cli.report.analysis import Json
from streamforest.data import to_canonical_string

REPORT_DIR = files(__package__)
STATIC_DIR = files("streamforest") / "app/dashboard/static"
SHARED_STYLES = ["vendor/uplot/uPlot.min.css", "theme.css", "controls.css", "cards.css"]
SHARED_SCRIPTS = ["vendor/uplot/uPlot.iife.min.js", "charts.js"]

MAX_MATRIX_CLASSES = 26
MAX_MISCLASSIFICATIONS = 10
MAX_TEXT_LENGTH = 200
LONG_DECIMAL_PATTERN = re.compile(r"-?\d{1,15}\.\d{5,}")


def render_report(title: str, analysis: Json) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": _format_percent,
        "percentage_points": _format_percentage_points,
        "text": _truncate_text,
        "count": "{:,}".format,
        "round_decimal": _round_decimal,
    }
    script = _concat_assets(SHARED_SCRIPTS, "report.js")
    return environment.from_string((REPORT_DIR / "report.html").read_text("utf-8")).render(
        analysis,
        name=title,
        style=_concat_assets(SHARED_STYLES, "report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **(_build_class_context(analysis) if analysis["target"] is not None else {}),
    )


def _concat_assets(shared_names: list[str], report_name: str) -> str:
    paths = [*(STATIC_DIR / name for name in shared_names), REPORT_DIR / report_name]
    return "\n".join(path.read_text("utf-8") for path in paths)


def _build_class_context(analysis: Json) -> Json:
    classes, confusion = analysis["classes"], np.array(analysis["confusion"])
    labels = [entry["label"] for entry in classes]
    by_support = np.argsort([-entry["rows"] for entry in classes], kind="stable")
    displayed = np.sort(by_support[:MAX_MATRIX_CLASSES])
    errors = confusion - np.diag(np.diag(confusion))
    largest_errors = np.argsort(-errors, axis=None, kind="stable")[:MAX_MISCLASSIFICATIONS]
    recalls = [entry["recall"] for entry in classes if entry["recall"] is not None]
    return {
        "mean_recall": np.mean(recalls),
        "matrix": [
            {"label": labels[i], "cells": confusion[i, displayed], "total": confusion[i].sum()}
            for i in displayed
        ],
        "misclassifications": [
            {"label": labels[true], "predicted": labels[predicted], "rows": errors[true, predicted]}
            for true, predicted in zip(*np.unravel_index(largest_errors, errors.shape), strict=True)
            if errors[true, predicted]
        ],
        "series": [_build_series(entry) for entry in classes],
    }


def _build_series(entry: Json) -> Json:
    metrics = ("precision", "recall", "false_positive_rate") if entry["curves"] else ()
    curves = {metric: np.round(entry["curves"][metric], 4).tolist() for metric in metrics}
    return {"name": _truncate_text(entry["label"]), "rows": entry["rows"], "curves": curves or None}


def _format_percent(fraction: float | None, digits: int = 1) -> str:
    return "\N{EN DASH}" if fraction is None else f"{fraction:.{digits}%}"


def _format_percentage_points(fraction: float) -> str:
    return f"{100 * fraction:z.2f}".replace("-", "\N{MINUS SIGN}")


def _round_decimal(text: str) -> str:
    """Shorten a number with many decimals. The cell's tooltip keeps all digits."""
    if not LONG_DECIMAL_PATTERN.fullmatch(text):
        return text
    number = float(text)
    return f"{number:.3f}" if abs(number) >= 1 else f"{number:.4g}"


def _truncate_text(value: object) -> str:
    text = value if isinstance(value, str) else to_canonical_string(value)
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}…"
