"""Comparison with other online learners, on the same rows with the same label delay."""
