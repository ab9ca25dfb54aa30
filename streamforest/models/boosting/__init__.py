"""Histogram-based gradient boosting for regression, the main member of `auto` in that task."""
