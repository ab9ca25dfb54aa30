"""The response of `GET /inputs`."""

from collections import defaultdict

from streamforest.data import Encoder
from streamforest.models import Model
from streamforest.models.numerics.arrays import Float64Array, pad_features
from streamforest.schemas import InputsResponse, PredictionDistribution
from streamforest.streaming.monitoring.column_comparison import ColumnComparison
from streamforest.streaming.monitoring.prediction_log import MAX_ROWS, LoggedRows

MAX_REFERENCE_ROWS = 2000
MIN_DRIFT_WINDOW_ROWS = 100


def copy_reference_rows(model: Model, recent: LoggedRows) -> Float64Array:
    """Return learned rows, oldest first, and where possible from before the `recent` predictions.

    With prompt labels, a broken input would otherwise be compared with itself.
    """
    rows_seen = int(recent.rows_seen.min(initial=model.rows_seen))
    window = model.reference_window
    if window.rows_seen > rows_seen and len(window.rows) >= MIN_DRIFT_WINDOW_ROWS:
        return window.rows[::-1]  # After a drift, the sample buffer evicts the earlier rows.
    rows, _ = model.sample_buffer.get_newest_rows(MAX_REFERENCE_ROWS + MAX_ROWS)
    start = min(model.rows_seen - rows_seen, MAX_ROWS, len(rows) // 2)
    return rows[start : start + MAX_REFERENCE_ROWS][::-1]


def build_input_report(
    encoder: Encoder,
    reference: Float64Array,
    recent: Float64Array,
    predictions: PredictionDistribution,
) -> InputsResponse:
    report = InputsResponse(
        rows=len(recent),
        learned_rows=len(reference),
        columns={},
        predictions=predictions,
        alerts=[],
    )
    if not (len(recent) and len(reference)):
        return report
    reference = pad_features(reference, recent.shape[1])
    features = _list_value_features(encoder)
    for name, column in encoder.get_plan(encoder.features_by_column).columns.items():
        if column.value_indices:  # A sparse matrix has only tokens.
            comparison = ColumnComparison(column, features[name], reference, recent)
            report["columns"][name] = comparison.build_summary()
            if alert := comparison.find_alert():
                report["alerts"].append(alert)
    return report


def _list_value_features(encoder: Encoder) -> dict[str, list[int]]:
    """Omits the summaries of tokens, which are 0 where a value is missing."""
    features, summaries = defaultdict(list), encoder.summary_features
    for index, name in enumerate(encoder.feature_names):
        if index not in summaries.get(name, ()):
            features[name].append(index)
    return features
