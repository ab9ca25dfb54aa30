"""Delayed labels: rows are stored when they are predicted, and learned in that order.

`PendingLabelStore` holds the rows, in cohorts. `LabelScheduler` decides which labeled rows are due,
and `LabelUpdateBuilder` turns requests into a `LabelUpdate`, which is journaled and then applied.
"""
