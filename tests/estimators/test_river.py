"""`RiverClassifier`, including its provisional updates and delayed labels."""

import enum
import pickle
from dataclasses import replace

import numpy as np
import pytest
from river import checks, compose, datasets, evaluate, feature_extraction, metrics, preprocessing

from streamforest import PDSRFClassifier, RiverClassifier
from streamforest.data import table_from_rows
from streamforest.errors import InvalidInputError
from streamforest.estimators import single_sample
from streamforest.models import KINDS
from streamforest.streaming.stream import StreamingModel

PHISHING = list(datasets.Phishing())
NESTED_MEMBERS = [{"kind": "stacking", "params": {"members": ["pdsrf"]}}, "bagging"]


def train_model(samples=PHISHING, kind="pdsrf", **params):
    model = RiverClassifier(kind, seed=0, **params)
    for x, y in samples:
        model.predict_one(x)
        model.learn_one(x, y)
    return model


def make_noise_samples(n_samples, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (dict(zip("abcd", rng.normal(size=4).tolist(), strict=True)), index % 3)
        for index in range(n_samples)
    ]


def count_provisional_samples(model):
    return len(model._learner._provisional)


def test_passes_river_estimator_checks():
    model = RiverClassifier("pdsrf", n_estimators=4)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize("delay", [None, 30])
@pytest.mark.parametrize("kind", ["auto", "pdsrf"])
def test_progressive_validation_in_pipeline(kind, delay):
    pipeline = preprocessing.StandardScaler() | RiverClassifier(kind, seed=0)
    metric = metrics.Accuracy() + metrics.ROCAUC()
    accuracy, auc = evaluate.progressive_val_score(PHISHING[:400], pipeline, metric, delay=delay)
    assert accuracy.get() > 0.8
    assert auc.get() > 0.85


@pytest.mark.parametrize("kind", KINDS)
def test_first_predictions_match_streaming_model(kind):
    model, stream = train_model(PHISHING[:1], kind), StreamingModel(kind)
    stream.learn(PHISHING[0][0], [PHISHING[0][1]])
    for x, y in PHISHING[1:20]:
        expected = stream.predict(x).probabilities[0].tolist()
        assert list(model.predict_proba_one(x).values()) == expected
        model.learn_one(x, y)
        stream.learn(x, [y])


def test_provisional_samples_match_learned_samples():
    # No tree is replaced, so new samples affect predictions only as neighbors.
    model = train_model(make_noise_samples(1100), accuracy_threshold=0, window=5000)
    stream = pickle.loads(pickle.dumps(model._learner.flush()))
    max_provisional = 0
    for x, y in make_noise_samples(300, seed=1):
        model.learn_one(x, y, w=1 + y)
        stream.learn(x, [y], [1 + y])
        expected = stream.predict(x).probabilities[0].tolist()
        assert list(model.predict_proba_one(x).values()) == expected
        max_provisional = max(max_provisional, count_provisional_samples(model))
    assert max_provisional > 30


@pytest.mark.parametrize(
    ("kind", "params"), [("auto", {}), ("stacking", {"members": NESTED_MEMBERS})]
)
def test_ensemble_applies_provisional_sample_and_learns_it_once(kind, params):
    model = train_model(make_noise_samples(600), kind, **params)
    stream = pickle.loads(pickle.dumps(model._learner.flush()))
    [(x, _)], votes = make_noise_samples(1, seed=9), []
    for _ in range(3):
        row = stream.encoder.encode(x)[0]
        votes.append(model._learner._stream.model.predict(row, with_votes=True).votes)
        model.learn_one(x, 1)
    assert count_provisional_samples(model) == 3
    assert votes[1][0, 0, 1] != votes[0][0, 0, 1]
    batch = stream.prepare_batch(table_from_rows([x] * 3), [1] * 3).encoded
    stream.model.learn(replace(batch, votes=np.concatenate(votes)))
    expected = stream.predict(x).probabilities
    np.testing.assert_array_equal(model._learner.flush().predict(x).probabilities, expected)


def test_save_and_pickle_include_provisional_samples(tmp_path):
    model = train_model(PHISHING[:1000])
    assert count_provisional_samples(model)
    restored = pickle.loads(pickle.dumps(model))
    for x, y in PHISHING[1000:]:
        assert restored.predict_proba_one(x) == model.predict_proba_one(x)
        model.learn_one(x, y)
        restored.learn_one(x, y)
    model.save(tmp_path / "model")
    loaded = PDSRFClassifier.load(tmp_path / "model")
    assert loaded.stream_.stats()["rows_seen"] == len(PHISHING)
    assert loaded.predict_proba([x])[0, 1] == model.predict_proba_one(x)[True]


def test_provisional_samples_keep_category_strings():
    samples = [(x | {"town": "Oslo"}, y) for x, y in make_noise_samples(700)]
    samples[-1][0]["town"] = "Lima"
    stream = train_model(samples)._learner.flush()
    [explanation] = stream.predict(samples[-1][0], explain=1).explanations
    assert samples[-1][0] in [similar["row"] for similar in explanation["similar_rows"]]


def test_known_category_is_provisional_and_new_category_is_committed():
    model = train_model([({"shop": f"s{index % 40}"}, index % 2) for index in range(600)])
    model._learner.flush()
    model.learn_one({"shop": "s39"}, 1)
    assert count_provisional_samples(model) == 1
    model.learn_one({"shop": "new"}, 1)
    assert count_provisional_samples(model) == 0
    assert model.predict_proba_one({"shop": "new"}) != model.predict_proba_one({"shop": "other"})


def test_new_class_column_or_missing_value_takes_effect_immediately():
    model, (x, _) = train_model(), PHISHING[0]
    for label, row in (("class", x), ("column", x | {"new": 5}), ("missing", x | {"https": None})):
        model.learn_one(row, label)
        assert model.predict_proba_one(row)[label] > 0
    stream = model._learner.flush()
    assert stream.encoder.column_types["new"] == "number"
    assert stream.metrics.rows_seen == len(PHISHING) + 3


@pytest.mark.parametrize(
    ("overrides", "label", "weight"),
    [
        ({"https": "text"}, True, 1),
        ({"https": np.inf}, True, 1),
        ({}, None, 1),
        ({}, [True], 1),
        ({}, True, -1),
        ({}, True, np.nan),
        ({}, True, "heavy"),
    ],
)
def test_learn_one_rejects_invalid_sample_without_losing_others(overrides, label, weight):
    model = train_model(PHISHING[:300], columns={"https": "number"})
    with pytest.raises(InvalidInputError):
        model.learn_one(PHISHING[0][0] | overrides, label, weight)
    model.learn_one(PHISHING[0][0], True, w=0)
    assert model._learner.flush().metrics.rows_seen == 300


def test_row_mutated_after_prediction_is_learned_with_new_values():
    model = train_model([({"a": "p"}, "x"), ({"a": "q"}, "y")], columns={"a": "category"})
    row = {}
    for _ in range(30):
        for predicted_value, learned_value, label in ((1, True, "x"), (True, 1, "y")):
            row["a"] = predicted_value
            model.predict_one(row)
            row["a"] = learned_value
            model.learn_one(row, label)
    assert [model.predict_one({"a": value}) for value in (True, 1)] == ["x", "y"]


def test_predict_one_returns_original_label_objects():
    Size = enum.Enum("Size", "SMALL LARGE")
    model = train_model([({"a": 0}, Size.SMALL), ({"a": 9}, Size.LARGE)] * 10)
    assert model.predict_one({"a": 8}) is Size.LARGE


def test_feature_names_need_not_be_strings():
    model = train_model([({0: 0, (1, 2): 5}, "low"), ({0: 9, (1, 2): 5}, "high")] * 10)
    assert model.predict_one({0: 8}) == "high"


def test_nested_records_are_flattened_and_may_be_mutated():
    model = train_model([({"meta": {"a": 0}}, "low"), ({"meta": {"a": 9}}, "high")] * 10)
    row = {"meta": {"a": 0}}
    assert model.predict_one(row) == "low"
    row["meta"]["a"] = 9
    assert model.predict_one(row) == "high"


def test_bag_of_words_features():
    texts = [("cheap pills", "spam"), ("", "ham"), ("lunch today", "ham")] * 10
    pipeline = compose.Pipeline(feature_extraction.BagOfWords(), RiverClassifier("pdsrf", seed=0))
    for text, label in texts:
        pipeline.learn_one(text, label)
    assert pipeline.predict_one("cheap pills now") == "spam"
    assert pipeline.predict_one("unheard of") is None


def test_delayed_labels_match_streaming_model(monkeypatch):
    monkeypatch.setattr(single_sample, "MAX_PROVISIONAL_SAMPLES", 0)
    samples, delay = make_noise_samples(80), 10
    model, stream = train_model(samples[:3], "auto"), StreamingModel()
    for x, y in samples[:3]:
        stream.learn(x, [y])
    for index in range(3, len(samples)):
        expected = stream.predict(samples[index][0], ids=[index]).probabilities[0].tolist()
        assert list(model.predict_proba_one(samples[index][0]).values()) == expected
        if (labeled_index := index - delay) >= 3:
            model.learn_one(*samples[labeled_index])
            stream.label([labeled_index], [samples[labeled_index][1]])


def test_delayed_prediction_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(single_sample, "MAX_CACHE_BYTES", 10_000)
    model = train_model(make_noise_samples(10), "auto")
    for x, _ in make_noise_samples(100, seed=1):
        model.predict_one(x)
    assert 0 < len(model._learner._delayed._outputs) < 30


def test_equal_labels_are_one_class():
    labels = [1, 0, True, False, 1.0, np.False_]
    model = train_model([({"a": index % 2}, labels[index % 6]) for index in range(60)])
    model.learn_one({"a": 0, "new": 1}, True)
    probabilities = model.predict_proba_one({"a": 0})
    assert sum(probabilities.values()) == pytest.approx(1)
    assert probabilities[1] > 0.9
