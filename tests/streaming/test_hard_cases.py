"""Streams and values that commonly break online learners, tested on every model kind."""

import math

import numpy as np
import polars as pl
import pytest

from streamforest.data import read_body, split_target, table_from_rows
from streamforest.errors import ColumnTypeError, InvalidInputError
from streamforest.models import KINDS
from streamforest.storage.model_file import load_model, save_model
from streamforest.streaming.stream import StreamingModel

parametrize_kinds = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def learn_in_blocks(model, columns, labels, block_size=250, weights=None):
    """Return the prequential accuracy of each block."""
    table, accuracies = pl.DataFrame(columns), []
    for start in range(0, len(table), block_size):
        block = slice(start, start + block_size)
        block_weights = None if weights is None else weights[block]
        accuracies.append(model.learn(table[block], labels[block], block_weights).accuracy)
    return accuracies


def compute_final_accuracy(kind, columns, labels):
    return np.mean(learn_in_blocks(StreamingModel(kind), columns, labels)[-3:])


def predict_mean_probability(model, rows, label):
    prediction = model.predict(rows)
    return prediction.probabilities[:, prediction.classes.index(label)].mean()


def make_linear_data(rng, n_rows=2000):
    a, b = rng.normal(size=(2, n_rows))
    return {"a": a, "b": b}, (a + b > 0).astype(int)


# Changes in the stream


@parametrize_kinds
@pytest.mark.parametrize("rows", [[{"a": 1}], [{"a": 1}, {"a": 2}], [{"a": None}]])
def test_first_batch_with_one_row_or_one_class(kind, rows):
    model = StreamingModel(kind)
    model.learn(table_from_rows(rows), ["only"] * len(rows))
    prediction = model.predict({"a": 5})
    assert (prediction.labels, prediction.probabilities.tolist()) == (["only"], [[1]])
    model.learn(table_from_rows([{"a": 1}, {"a": 9}] * 20), ["only", "other"] * 20)
    assert model.predict({"a": 9}).labels == ["other"]


@parametrize_kinds
def test_new_class_in_later_batch(kind, rng):
    model = StreamingModel(kind)
    for n_classes in (2, 2, 2, 2, 3, 3):
        labels = rng.integers(n_classes, size=100)
        learn_in_blocks(model, {"a": labels + rng.normal(0, 0.1, 100)}, labels)
        prediction = model.predict(pl.DataFrame({"a": [0, 1, 2]}))
        assert sorted(prediction.classes) == list(range(n_classes))
        np.testing.assert_allclose(prediction.probabilities.sum(axis=1), 1)
    assert prediction.labels == [0, 1, 2]


@parametrize_kinds
def test_300_classes_fit_memory_budget(kind, rng):
    model = StreamingModel(kind, {"memory_mb": 64}, task="classification")
    labels = rng.integers(300, size=3000)
    features = rng.normal(size=(300, 6))[labels] + rng.normal(0, 0.02, (3000, 6))
    assert learn_in_blocks(model, features, labels, 500)[-1] > 0.85
    assert model.model.memory_bytes <= 64e6


@parametrize_kinds
def test_columns_are_removed_and_added(kind, rng):
    model = StreamingModel(kind)
    a, b, c, d = rng.normal(size=(4, 3000))
    learn_in_blocks(model, {"a": a[:1000], "b": b[:1000], "c": c[:1000]}, a[:1000] > 0)
    assert learn_in_blocks(model, {"a": a[1000:1250]}, a[1000:1250] > 0)[0] > 0.9
    result = model.learn(pl.DataFrame({"a": a[1250:1500], "d": d[1250:1500]}), a[1250:1500] > 0)
    assert result.new_columns == ["d"]
    assert result.accuracy > 0.9
    assert learn_in_blocks(model, {"a": a, "d": d}, d > 0)[-1] > 0.9


def test_default_model_recovers_from_label_flip(rng):
    columns, labels = make_linear_data(rng, 9000)
    labels[5000:] = 1 - labels[5000:]
    model = StreamingModel()
    accuracies = learn_in_blocks(model, columns, labels, 500)
    assert np.mean(accuracies[14:16]) >= np.mean(accuracies[6:10]) - 0.02
    assert model.stats()["drift_count"] >= 1


@parametrize_kinds
def test_memory_is_bounded_on_random_labels(kind, rng):
    """These rows fill the small budget as a million rows would fill the default one."""
    model, sizes = StreamingModel(kind, {"memory_mb": 4}), []
    for _ in range(60):
        learn_in_blocks(model, rng.normal(size=(500, 4)), rng.integers(2, size=500), 500)
        sizes.append(model.model.memory_bytes)
    assert max(sizes) <= 4e6
    assert max(sizes[40:]) <= 1.1 * max(sizes[:40])


@parametrize_kinds
def test_monotonic_feature_with_alternating_labels(kind, tmp_path):
    model, steps = StreamingModel(kind, {"memory_mb": 8}), np.arange(10_000)
    learn_in_blocks(model, {"t": steps}, steps % 2, 500)
    assert model.model.memory_bytes <= 8e6
    save_model(model, tmp_path / "model")
    queries = pl.DataFrame({"t": [5, 9_998, 9_999, 20_000]})
    np.testing.assert_array_equal(
        load_model(tmp_path / "model").predict(queries).probabilities,
        model.predict(queries).probabilities,
    )


@parametrize_kinds
def test_duplicate_rows_with_conflicting_labels(kind, rng):
    constant, varied, labels = StreamingModel(kind), StreamingModel(kind), rng.random(4000) < 0.7
    learn_in_blocks(constant, {"a": [1] * 4000}, labels, 500)
    learn_in_blocks(varied, {"a": rng.normal(size=4000)}, labels, 500)
    assert predict_mean_probability(constant, {"a": 1}, True) == pytest.approx(0.7, abs=0.1)
    assert constant.model.memory_bytes <= varied.model.memory_bytes


@parametrize_kinds
def test_rare_class_is_retained_between_occurrences(kind, rng):
    is_positive = rng.random(20_000) < 0.002
    is_positive[8000:13_000] = False
    model, features = StreamingModel(kind), rng.normal(size=(20_000, 3)) + 8 * is_positive[:, None]
    learn_in_blocks(model, features, is_positive, 500)
    recall = {entry["label"]: entry["recall"] for entry in model.stats()["per_class"]}
    assert recall[False] > 0.99
    assert recall[True] > 0.7


# Unusual values


@parametrize_kinds
def test_accuracy_is_invariant_to_noise_column_scale(kind, rng):
    columns, labels = make_linear_data(rng)
    noise = rng.normal(size=len(labels))
    unscaled = compute_final_accuracy(kind, columns | {"noise": noise}, labels)
    assert unscaled > 0.9
    scaled = compute_final_accuracy(kind, columns | {"noise": noise * 1e6}, labels)
    assert scaled == pytest.approx(unscaled, abs=0.02)


@parametrize_kinds
@pytest.mark.parametrize(("row", "outlier"), [(0, 1e30), (1100, -np.finfo(float).max)])
def test_column_stays_informative_after_outlier(kind, rng, row, outlier):
    columns, labels = make_linear_data(rng)
    columns["a"][row] = outlier
    assert compute_final_accuracy(kind, columns, labels) > 0.92


@parametrize_kinds
@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000_000])
def test_unix_timestamps_keep_unit_resolution(kind, rng, start):
    steps = rng.integers(8, size=1500)
    assert compute_final_accuracy(kind, {"t": start + steps}, steps % 2) > 0.98


@parametrize_kinds
def test_missing_value_differs_from_zero_and_is_predictive(kind, rng):
    model = StreamingModel(kind)
    model.learn(table_from_rows([{"a": None, "b": 1}] * 5), ["missing"] * 5)
    assert model.encoder.column_types["a"] == "unsettled"
    rows = [{"a": rng.choice([None, None, -1, 0, 1]), "b": 1} for _ in range(1000)]
    labels = ["missing" if row["a"] is None else "present" for row in rows]
    learn_in_blocks(model, table_from_rows(rows), labels)
    assert model.encoder.column_types["a"] == "number"
    arff = b"@relation r\n@attribute a numeric\n@attribute b numeric\n@data\n?,1"
    for query in ({"a": None}, {"a": math.nan}, {"b": 1}, read_body(b"a,b\n,1"), read_body(arff)):
        assert model.predict(query).labels == ["missing"]
    assert model.predict({"a": 0, "b": 1}).labels == ["present"]


@pytest.mark.parametrize(
    ("rows", "labels", "expected_location"),
    [
        ([{"a": 1, "new": 1}, {"a": math.inf}], ["new", "x"], (1, "a")),
        ([{"a": 1, "new": 1}, {"a": "many"}], ["new", "x"], (1, "a")),
        ([{"a": 1}, {"a": 2}], ["new", None], (1, None)),
        ([{"a": 1}, {"a": 2}], ["new"], (None, None)),
    ],
)
def test_invalid_batch_leaves_model_unchanged(rows, labels, expected_location):
    model = StreamingModel(columns={"a": "number"})
    model.learn(table_from_rows([{"a": 1}]), ["x"])
    description_before = model.describe()
    with pytest.raises(InvalidInputError) as error:
        model.learn(table_from_rows(rows), labels)
    assert (error.value.row, error.value.column) == expected_location
    assert model.describe() == description_before


@parametrize_kinds
def test_correcting_declared_type_preserves_other_columns(kind, rng):
    model = StreamingModel(kind, columns={"zip": "number"})
    columns, labels = make_linear_data(rng, 1250)
    table = pl.DataFrame(columns | {"zip": rng.choice([10115, 20095], 1250)})
    learn_in_blocks(model, table[:1000], labels)
    with_text = table[1000:].with_columns(zip=pl.lit("K1A"))
    with pytest.raises(ColumnTypeError) as error:
        model.learn(with_text, labels[1000:])
    remedy = error.value.remedy
    model.apply_config(model.prepare_config({remedy.name: remedy.values[0]}))
    assert model.learn(with_text, labels[1000:]).accuracy > 0.88


@parametrize_kinds
def test_categorical_only_model_handles_unseen_values(kind, rng):
    colors = rng.choice(["red", "green", "blue"], 1000)
    model, columns = StreamingModel(kind), {"color": colors, "size": rng.choice(["S", "L"], 1000)}
    learn_in_blocks(model, columns, colors == "green")
    assert model.predict({"color": "green", "size": "XXL"}).labels == [True]
    assert model.predict({"color": "mauve", "size": "XXL"}).probabilities.sum() == pytest.approx(1)


@parametrize_kinds
def test_unique_string_in_every_row(kind, rng):
    columns, labels = make_linear_data(rng, 5000)
    model, ids = StreamingModel(kind, {"memory_mb": 16}), [f"user {row}" for row in range(5000)]
    accuracies = learn_in_blocks(model, columns | {"id": ids}, labels)
    assert np.mean(accuracies[-3:]) > compute_final_accuracy(kind, columns, labels) - 0.03
    assert model.model.memory_bytes <= 16e6
    assert "user" not in str(model.encoder.to_state())


def test_codes_booleans_and_dates_encode_equally_from_json_csv_and_query():
    records = [
        {"zip": "01234", "member": True, "day": "2024-03-31"},
        {"zip": 1234, "member": False, "day": "2024-04-01"},
    ]
    model = StreamingModel()
    model.learn(table_from_rows(records * 20), ["x", "y"] * 20)
    expected = model.predict(table_from_rows(records))
    assert expected.labels == ["x", "y"]
    from_csv = read_body(b"zip,member,day\n01234,TRUE,2024-03-31\n1234,false,2024-04-01\n")
    np.testing.assert_array_equal(model.predict(from_csv).probabilities, expected.probabilities)
    for query, probabilities in zip(from_csv.to_dicts(), expected.probabilities, strict=True):
        np.testing.assert_allclose(model.predict(query).probabilities[0], probabilities, atol=1e-6)


def test_json_and_csv_labels_map_to_same_class():
    model = StreamingModel()
    model.learn(table_from_rows([{"a": 1}] * 3), [1, True, "спам"])
    model.learn(*split_target(read_body("a,y\n1,1\n1,1.0\n1,true\n1,спам\n1,01\n".encode()), "y"))
    assert repr(model.predict({"a": 1}).classes) == "[1, True, 'спам', '01']"


def test_classifier_rejects_continuous_labels(rng):
    model = StreamingModel(task="classification")
    with pytest.raises(InvalidInputError, match="this is a classifier"):
        learn_in_blocks(model, {"a": np.arange(20)}, rng.normal(size=20))
    assert model.model.memory_bytes == StreamingModel().model.memory_bytes


@parametrize_kinds
def test_results_are_invariant_to_column_order(kind, rng):
    columns, labels = make_linear_data(rng, 600)
    columns["c"] = rng.choice(["x", "y"], 600)
    reversed_columns = dict(reversed(columns.items()))
    first, second = StreamingModel(kind), StreamingModel(kind)
    accuracies = learn_in_blocks(first, columns, labels)
    assert learn_in_blocks(second, reversed_columns, labels) == accuracies
    np.testing.assert_array_equal(
        first.predict(pl.DataFrame(reversed_columns)).probabilities,
        second.predict(pl.DataFrame(columns)).probabilities,
    )


def test_predict_reports_unknown_columns():
    model = StreamingModel(columns={"note": "ignore"})
    model.learn(table_from_rows([{"a": 1, "b": 2}]), ["x"])
    assert model.predict({"a": 1, "bb": 2}).unknown_columns == ["bb"]
    for record in ({"aa": 1, "note": "hello"}, {}):
        with pytest.raises(InvalidInputError, match="The features are: 'a', 'b'"):
            model.predict(record)


@parametrize_kinds
def test_sample_weights_shift_probabilities(kind, rng):
    features, labels = rng.normal(size=(1500, 2)), rng.random(1500) < 0.3
    queries, probabilities = pl.DataFrame(rng.normal(size=(200, 2))), []
    for weights in (None, np.where(labels, 100, 1)):
        learn_in_blocks(model := StreamingModel(kind), features, labels, weights=weights)
        probabilities.append(predict_mean_probability(model, queries, True))
    assert probabilities[1] > probabilities[0] + 0.1


@parametrize_kinds
def test_zero_weight_rows_are_ignored(kind, rng):
    weighted, filtered = StreamingModel(kind), StreamingModel(kind)
    for _ in range(3):
        columns, labels = make_linear_data(rng, 200)
        table, mask = pl.DataFrame(columns), rng.random(200) < 0.5
        weighted.learn(table, np.where(mask, labels, 7), mask.astype(float))
        filtered.learn(table.filter(mask), labels[mask])
    assert weighted.stats() == filtered.stats()
    np.testing.assert_array_equal(
        weighted.predict(table).probabilities, filtered.predict(table).probabilities
    )
