"""The distribution of recent predictions: the only part of monitoring that depends on the task."""

from collections.abc import Sequence

import numpy as np

from streamforest.models.numerics.arrays import Float64Array
from streamforest.schemas import ClassShare, ClassSummary, Label, PredictionDistribution
from streamforest.streaming.monitoring.two_sample import MIN_SAMPLE_SIZE, compute_numeric_shift

QUANTILES = (0.05, 0.5, 0.95)


def summarize_values(outputs: Float64Array, learned: Float64Array) -> PredictionDistribution:
    """`learned` holds the predictions for the recently learned rows."""
    is_comparable = min(len(outputs), len(learned)) >= MIN_SAMPLE_SIZE
    return PredictionDistribution(
        classes=[],
        quantiles=np.quantile(outputs, QUANTILES).tolist() if len(outputs) else [],
        learned_quantiles=np.quantile(learned, QUANTILES).tolist() if len(learned) else [],
        shift=round(compute_numeric_shift(learned, outputs).size, 6) if is_comparable else None,
    )


def summarize_predictions(
    outputs: Float64Array, classes: Sequence[Label], summaries: Sequence[ClassSummary]
) -> PredictionDistribution:
    """`outputs` are indices into `classes`. `summaries` cover the recently learned rows."""
    counts = np.bincount(outputs[outputs >= 0].astype(np.intp), minlength=len(classes))
    shares = dict(zip(classes, (counts / max(1, len(outputs))).round(6).tolist(), strict=False))
    entries = [
        ClassShare(label=s["label"], share=shares[s["label"]], learned_share=s["predicted_share"])
        for s in summaries
    ]
    gaps = [abs(entry["share"] - (entry["learned_share"] or 0)) for entry in entries]
    is_comparable = len(outputs) and any(entry["learned_share"] for entry in entries)
    return PredictionDistribution(
        classes=entries, shift=round(sum(gaps) / 2, 6) if is_comparable else None
    )
