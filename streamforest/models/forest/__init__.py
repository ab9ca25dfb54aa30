"""Batch forests: construction, prediction, out-of-bag estimates and refitting on a window."""
