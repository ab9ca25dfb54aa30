"""The paper benchmarks split their data as documented, and are resumable."""

import numpy as np
import polars as pl
import pytest

from benchmarks.papers.mdf import format_report
from benchmarks.papers.mdf_experiment import MDFExperiment, add_noise_features
from benchmarks.papers.splits import load_split
from benchmarks.result_cache import ResultCache
from streamforest.errors import InvalidInputError


def write_indexed_dataset(path, n_rows, n_classes):
    rows = np.arange(n_rows)
    pl.DataFrame({"row": rows, "class": rows * n_classes // n_rows}).write_parquet(path)


def test_result_cache_measures_only_missing_seeds(tmp_path):
    measured = []

    def measure(seed):
        measured.append(seed)
        return {"accuracy": 10.0 * seed}

    assert ResultCache(tmp_path / "results").get_mean("a", 2, measure) == {"accuracy": 5}
    assert ResultCache(tmp_path / "results").get_mean("a", 3, measure) == {"accuracy": 10}
    assert measured == [0, 1, 2]


def test_training_rows_come_first_for_any_seed(tmp_path):
    write_indexed_dataset(tmp_path / "dna.parquet", 3186, 3)
    train, test = load_split("dna", tmp_path, seed=4)
    assert train.features["row"].to_list() == list(range(2000))
    assert test.features["row"].to_list() == list(range(2000, 3186))


def test_olivetti_split_is_stratified_and_seeded(tmp_path):
    write_indexed_dataset(tmp_path / "olivetti.parquet", 400, 40)
    train, test = load_split("olivetti", tmp_path)
    assert np.bincount(train.labels).tolist() == np.bincount(test.labels).tolist() == [5] * 40
    assert not set(train.features["row"]) & set(test.features["row"])
    assert set(train.features["row"]) != set(
        load_split("olivetti", tmp_path, 1).train.features["row"]
    )


def test_missing_dataset_error_names_file(tmp_path):
    with pytest.raises(InvalidInputError, match=r"usps\.parquet"):
        load_split("usps", tmp_path)


def test_noise_features_keep_values_and_lose_correlation(tmp_path):
    write_indexed_dataset(tmp_path / "dna.parquet", 3186, 3)
    for features, labels in add_noise_features(load_split("dna", tmp_path), seed=0):
        assert features["noise row"].sort().to_list() == features["row"].to_list()
        assert abs(np.corrcoef(features["noise row"], labels)[0, 1]) < 0.1


def test_report_marks_refuted_claims(tmp_path):
    class FakeResultCache(ResultCache):
        def get_or_measure(self, key, measure):
            accuracy = 95 if "trees 2000" in key else 80 if "trees 120" in key else 90
            return {"accuracy": accuracy, "cpu_seconds": 12 if "refitted" in key else 1}

    report = format_report(
        [MDFExperiment("usps", tmp_path, FakeResultCache(tmp_path / "results"), 1, 1)]
    )
    assert "| beats 120 Mondrian trees | yes, +10.0 |" in report
    assert "| beats 2,000 Mondrian trees | **no**, -5.0 |" in report
    assert "| takes a tenth of refitting's time | yes, 12.0x |" in report
