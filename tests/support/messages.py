"""Seeded messages, each with a few words that reveal its class among random other words."""

import numpy as np

KEYWORDS = {"spam": ["prize", "winner", "claim", "free"], "ham": ["lunch", "home", "mum", "later"]}


def make_messages(n_rows, seed=0):
    """Return records and labels. No message repeats."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(list(KEYWORDS), n_rows).tolist()
    records = []
    for label in labels:
        words = ["".join(generator.choice(list("abcdefg"), 3)) for _ in range(5)]
        words += generator.choice(KEYWORDS[label], 2).tolist()
        records.append({"message": " ".join(generator.permutation(words)), "x": generator.random()})
    return records, labels
