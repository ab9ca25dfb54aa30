"""Seeded rows with a learnable label, as JSON requests."""

import numpy as np

COLORS = ["red", "green", "blue"]


def make_learn_body(seed, row_count=20):
    """The body of a /learn request."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(row_count, 2)).round(3).tolist()
    rows = [{"x": x, "y": y, "colour": COLORS[rng.integers(3)]} for x, y in numbers]
    return {"rows": rows, "labels": ["up" if x + y > 0 else "down" for x, y in numbers]}


PROBE = {"rows": make_learn_body(2**31, 50)["rows"]}
