import numpy as np

from streamforest.cli.skipped_rows import SkippedRows


def test_source_indices_survive_a_release():
    is_kept, skipped = np.random.default_rng(0).random(200) < 0.4, SkippedRows()
    skipped.add_positions(is_kept.cumsum()[~is_kept].tolist())
    for row, expected in enumerate(np.flatnonzero(is_kept)):
        skipped.release_positions(row // 3 * 3)
        assert (skipped.get_source_index(row), len(skipped)) == (expected, (~is_kept).sum())
