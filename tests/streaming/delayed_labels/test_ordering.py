"""Label processes as they occur in production, each beside a run with all labels in order."""

from itertools import batched

import numpy as np
import polars as pl
import pytest

from streamforest.models import KINDS
from streamforest.streaming.delayed_labels.update import LabelUpdateBuilder
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.retention import RetentionPolicy

DAY_ROWS = 300
NEVER = 10**6
STREAMING_KINDS = [kind for kind in KINDS if kind not in ("random_forest", "gcforest")]


def make_rows(seed, row_count, positive_share=0.1, is_flipped=False):
    rng = np.random.default_rng(seed)
    labels = rng.random(row_count) < positive_share
    table = pl.DataFrame(rng.normal(size=(row_count, 3)) + labels[:, None], list("abc"))
    return table, (labels != is_flipped).astype(int)


def train_model(kind="pdsrf", positive_share=0.1):
    model = StreamingModel(kind, {"memory_mb": 20})
    for seed in range(2):
        model.learn(*make_rows(1000 + seed, 500, positive_share))
    return model


def update_config(model, **changes):
    model.apply_config(model.prepare_config(**changes))


def predict_probe(model):
    return model.predict(make_rows(2000, 200)[0]).probabilities.tolist()


def record_learned_rows(model):
    """The list that receives each row and label as the model learns it."""
    learned, learn = [], model.model.learn_without_refit

    def record(batch, output):
        learned.extend(zip(batch.rows.dense.tolist(), batch.labels.tolist(), strict=True))
        learn(batch, output)

    model.model.learn_without_refit = record
    return learned


def assert_same_order(learned, expected):
    """A positive at the head of the next day's rows has no earlier row to wait for."""
    assert learned[: len(expected)] == expected
    assert 3 * DAY_ROWS == len(expected) <= len(learned) <= len(expected) + 2


def predict_day(model, day, table, max_seconds=NEVER):
    ids = day * DAY_ROWS + np.arange(len(table))
    retention = RetentionPolicy(day, max_seconds)
    prediction, rows = model.prepare_pending(table, ids.tolist(), retention)
    model.pending.add(rows)
    return ids, prediction


def simulate(model, delays, positive_share=0.1, day_count=10, period=1, max_seconds=NEVER):
    """Label class c after `delays[c]` days. Returns each day's mean score, and the responses."""
    outbox, mean_scores, results = [], [], []
    for day in range(day_count):
        table, labels = make_rows(day, DAY_ROWS, positive_share)
        ids, prediction = predict_day(model, day, table, max_seconds)
        mean_scores.append(prediction.probabilities[:, prediction.classes.index(1)].mean())
        outbox += zip(day + np.take(delays, labels), ids.tolist(), labels.tolist(), strict=True)
        if day % period == 0:
            for label in (1, 0):
                due = [row_id for time, row_id, y in outbox if time <= day and y == label]
                results.append(model.label(due, [label] * len(due), now=day))
            outbox = [item for item in outbox if item[0] > day]
    return mean_scores, results


def simulate_in_order(model, delay, positive_share=0.1, day_count=10):
    days = []
    for day in range(day_count):
        table, labels = make_rows(day, DAY_ROWS, positive_share)
        days.append((predict_day(model, day, table)[0].tolist(), labels.tolist()))
        if day >= delay:
            assert model.label(*days[day - delay], now=day).deferred == 0


@pytest.mark.parametrize("kind", STREAMING_KINDS)
def test_early_positives_are_learned_in_prediction_order(kind):
    model, reference = train_model(kind), train_model(kind)
    learned, expected = map(record_learned_rows, (model, reference))
    simulate(model, delays=(4, 1), day_count=7)
    simulate_in_order(reference, delay=4, day_count=7)
    assert_same_order(learned, expected)


@pytest.mark.parametrize("positive_share", [0.02, 0.1, 0.5])
@pytest.mark.parametrize(("delays", "period"), [((6, 1), 1), ((6, 1), 4), ((0, 5), 1), ((3, 2), 2)])
def test_class_dependent_delays_cause_no_swings(positive_share, delays, period):
    model = train_model("auto", positive_share)
    mean_scores, _ = simulate(model, delays, positive_share, day_count=21, period=period)
    assert np.abs(np.array(mean_scores) - positive_share).max() < 0.05 + positive_share / 5
    assert model.metrics.rows_seen >= 1000 + (21 - max(delays) - 2) * DAY_ROWS


@pytest.mark.parametrize("kind", STREAMING_KINDS)
def test_positives_alone_leave_the_model_unchanged(kind):
    model = train_model(kind)
    before = predict_probe(model)
    _, results = simulate(model, delays=(NEVER, 1), day_count=6)
    assert predict_probe(model) == before
    stats = model.stats(now=5)
    assert stats["deferred_ids"] == sum(result.deferred for result in results) > 100
    assert 0.05 < stats["label_coverage"] < 0.12
    for [warning] in (results[-2].warnings, stats["warnings"]):
        assert (warning["code"], warning["count"]) == ("selective_labels", stats["deferred_ids"])
        assert "label_policy" in warning["detail"]


@pytest.mark.parametrize("positive_share", [0.02, 0.3])
def test_positives_sent_one_at_a_time_are_deferred(positive_share):
    model = train_model(positive_share=positive_share)
    for day in range(10):
        table, labels = make_rows(day, DAY_ROWS, positive_share)
        for row_id in predict_day(model, day, table)[0][labels == 1].tolist():
            model.label([row_id], [1])
    assert model.metrics.rows_seen - 1000 <= 6


@pytest.mark.parametrize(
    ("positive_share", "request_size", "day_count"), [(0.1, 5, 2), (0.02, 100, 12), (0.01, 300, 30)]
)
def test_negatives_alone_are_deferred_whatever_the_request_size(
    positive_share, request_size, day_count
):
    model = train_model(positive_share=positive_share)
    for day in range(day_count):
        table, labels = make_rows(day, DAY_ROWS, positive_share)
        ids = predict_day(model, day, table)[0][labels == 0].tolist()
        for request in batched(ids, request_size, strict=False):
            model.label(request, [0] * len(request))
    stats = model.stats()
    assert stats["deferred_ids"] > 2 * (stats["rows_seen"] - 1000)
    assert [warning["code"] for warning in stats["warnings"]] == ["selective_labels"]


@pytest.mark.parametrize("classes", [None, [0, 1]])
def test_untrained_model_defers_single_positives_until_the_negatives_arrive(classes):
    model, negatives = StreamingModel("pdsrf"), []
    update_config(model, classes=classes)
    for day in range(10):
        table, labels = make_rows(day, 50)
        ids = predict_day(model, day, table)[0]
        negatives += ids[labels == 0].tolist()
        for row_id in ids[labels == 1].tolist():
            model.label([row_id], [1])
    assert model.metrics.rows_seen <= 10
    assert model.label(negatives, [0] * len(negatives)).rows_seen == 500


def test_selection_warning_counts_a_replaced_label_once():
    model = train_model()
    table, labels = make_rows(0, DAY_ROWS)
    ids = predict_day(model, 0, table)[0][labels == 1].tolist()
    for _ in range(2):
        assert [w["count"] for w in model.label(ids, [1] * len(ids)).warnings] == [len(ids)]
    assert model.label([], [], now=NEVER).warnings == []


def test_labels_for_flagged_rows_alone_are_deferred():
    model = train_model()
    for day in range(6):
        table, labels = make_rows(day, DAY_ROWS)
        ids, prediction = predict_day(model, day, table)
        is_flagged = prediction.probabilities[:, prediction.classes.index(1)] > 0.25
        model.label(ids[is_flagged].tolist(), labels[is_flagged].tolist())
    assert model.metrics.rows_seen == 1000


def test_selective_labels_are_discarded_and_counted_when_their_rows_expire():
    model = train_model()
    _, results = simulate(model, delays=(NEVER, 1), max_seconds=4)
    model.label([], [], now=100)
    stats = model.stats(now=100)
    assert (stats["rows_seen"], stats["pending_ids"], stats["deferred_ids"]) == (1000, 0, 0)
    assert stats["discarded_labels"] == sum(result.deferred for result in results)
    assert stats["discarded_labels"] + stats["expired_ids"] == 10 * DAY_ROWS
    assert not model.pending.cohorts


@pytest.mark.parametrize("kind", STREAMING_KINDS)
def test_label_policy_learns_in_prediction_order(kind):
    model, reference = train_model(kind), train_model(kind)
    policy = {"default_label": 0, "timeout_seconds": 4}
    model.apply_config(model.prepare_config(label_policy=policy))
    learned, expected = map(record_learned_rows, (model, reference))
    # The rows outlast their retention, because the timeout is longer.
    simulate(model, delays=(NEVER, 1), day_count=7, max_seconds=2)
    simulate_in_order(reference, delay=4, day_count=7)
    assert_same_order(learned, expected)
    assert model.stats()["default_labels"] > 2 * DAY_ROWS


def test_label_policy_releases_selective_labels_after_expired_rows():
    model, table = train_model(), make_rows(0, 1000)[0]
    model.pending.add(model.prepare_pending(table, range(1000), RetentionPolicy(0, 5))[1])
    ids = predict_day(model, 4, table[:24])[0].tolist()
    assert model.label(ids, [1] * 24, now=5).deferred == 24
    update_config(model, label_policy={"default_label": 0, "timeout_seconds": 10})
    assert model.stats(now=5)["warnings"] == []
    assert model.is_update_due(now=14)
    assert model.label([], [], now=14).learned == 24


@pytest.mark.parametrize(("resumed_at", "learned_count"), [(11, DAY_ROWS), (12, 0)])
def test_paused_model_stores_rows_for_retention_plus_timeout(resumed_at, learned_count):
    model = train_model()
    update_config(model, label_policy={"default_label": 0, "timeout_seconds": 10})
    simulate(model, delays=(NEVER, 0), day_count=1, max_seconds=2)
    update_config(model, paused=True)
    model.label([], [], now=resumed_at)
    update_config(model, paused=False)
    assert model.label([], [], now=resumed_at).learned == learned_count


@pytest.mark.parametrize("is_retained", [False, True])
def test_rollback_gives_no_default_to_rows_that_were_learned(is_retained):
    model = train_model()
    update_config(model, label_policy={"default_label": 0, "timeout_seconds": 10})
    table, labels = make_rows(0, DAY_ROWS)
    ids = [predict_day(model, day, table)[0].tolist() for day in (0, 5)]
    restored = StreamingModel.from_state(model.to_state())
    builder = LabelUpdateBuilder(model.pending, model.preparer, now=6)
    builder.add_request([*ids[0], *ids[1]], 2 * labels.tolist())
    model.pending.apply_changes(builder.build(is_retained)[0].changes)
    restored.take_over_from(model, is_rollback=True, now=11)
    assert restored.label([], [], now=11).learned == 0
    assert restored.label(ids[1], labels.tolist(), now=11).learned == DAY_ROWS


def test_leakage_found_by_the_timer_is_reported_to_the_next_request():
    model = StreamingModel("pdsrf")
    update_config(model, label_policy={"default_label": 0, "timeout_seconds": 10})
    table, labels = make_rows(0, DAY_ROWS)
    labels[0] = 0
    ids = predict_day(model, 0, table.with_columns(copy=labels))[0][labels == 1].tolist()
    model.label(ids, [1] * len(ids))
    assert model.label([], [], now=10).learned == DAY_ROWS
    assert [w["column"] for w in model.label(["other"], [1]).warnings] == ["copy"]
    assert model.label(["other"], [1]).warnings == []


@pytest.mark.parametrize("positive_share", [0.03, 0.1, 0.5])
def test_random_sample_is_learned_at_once_and_follows_a_flip(positive_share):
    model, rng = train_model("auto", positive_share), np.random.default_rng(3000)
    for day in range(40):
        table, labels = make_rows(day, DAY_ROWS, positive_share, is_flipped=day >= 15)
        ids, prediction = predict_day(model, day, table)
        is_sampled = rng.random(DAY_ROWS) < 0.1
        assert model.label(ids[is_sampled].tolist(), labels[is_sampled].tolist()).deferred == 0
    assert np.mean(prediction.labels == labels) > 0.75


def test_deferred_random_sample_is_learned_when_its_rows_expire():
    model, rng = train_model(), np.random.default_rng(3000)
    table, labels = make_rows(0, DAY_ROWS)
    predict_day(model, 0, table, max_seconds=5)
    for sample in rng.choice(DAY_ROWS, (3, 30), replace=False):
        model.label(sample.tolist(), labels[sample].tolist())
    assert model.stats()["deferred_ids"] > 0
    model.label([], [], now=5)
    assert model.metrics.rows_seen == 1090


@pytest.mark.parametrize("kind", STREAMING_KINDS)
def test_order_within_a_request_does_not_matter(kind):
    table, labels = make_rows(0, DAY_ROWS)
    labels[[7, 200]] = 2, 3
    predictions = []
    for order in (np.arange(DAY_ROWS), np.argsort(-labels)):
        model = train_model(kind)
        predict_day(model, 0, table)
        assert model.label(order.tolist(), labels[order].tolist()).new_classes == [2, 3]
        predictions.append(predict_probe(model))
    assert predictions[0] == predictions[1]


def test_second_label_replaces_a_deferred_one():
    model, reference = train_model(), train_model()
    table, labels = make_rows(0, DAY_ROWS)
    for copy in (model, reference):
        predict_day(copy, 0, table)
    positives = np.flatnonzero(labels).tolist()
    assert model.label(positives, [1] * len(positives)).deferred == len(positives)
    for copy in (model, reference):
        assert copy.label(range(DAY_ROWS), [0] * DAY_ROWS).learned == DAY_ROWS
    assert predict_probe(model) == predict_probe(reference)
    assert model.stats()["label_coverage"] == 1


def test_results_tell_unknown_expired_and_learned_ids_apart():
    model = train_model()
    predict_day(model, 0, make_rows(0, 2)[0], max_seconds=5)
    model.label([0], [0])
    for _ in range(2):  # The first request finds the expired row still stored, and evicts it.
        result = model.label([0, 1, 2], [0, 0, 0], now=5)
        assert (result.already_learned_ids, result.expired_ids, result.unknown_ids) == (
            [0],
            [1],
            [2],
        )


def test_unlearnable_row_does_not_refuse_the_others():
    model = StreamingModel("pdsrf")
    for row_id, value in enumerate([1, 2, "oops", 4, 5]):
        model.predict({"x": value}, [row_id])
    model.apply_config(model.prepare_config({"x": "number"}))
    result = model.label(range(5), list("ababa"))
    assert (result.learned, result.deferred, model.stats()["discarded_labels"]) == (4, 0, 1)
    assert [(w["code"], w["column"]) for w in result.warnings] == [("row_discarded", "x")]


def test_large_release_is_split_into_bounded_updates(monkeypatch):
    monkeypatch.setattr("streamforest.streaming.delayed_labels.scheduler.MAX_ROWS_PER_UPDATE", 1000)
    model = train_model()
    table, labels = make_rows(0, 5000)
    predict_day(model, 0, table)
    revision = model.revision
    assert model.label(range(5000), labels.tolist()).learned == 5000
    assert model.revision - revision == 4 * 3 + 2  # Whole cohorts of 1,024 rows, in blocks of 500.
    assert model.stats()["deferred_ids"] == 0


def test_retried_prediction_changes_only_its_expiry():
    once, retried = train_model(), train_model()
    table, labels = make_rows(0, DAY_ROWS)
    for model, times in ((once, [1]), (retried, [0, 1])):
        for now in times:
            ids = list(range(DAY_ROWS))
            model.pending.add(model.prepare_pending(table, ids, RetentionPolicy(now, 5))[1])
        model.label(ids[100:], labels[100:].tolist(), now=2)
    np.testing.assert_equal(retried.pending.to_state(), once.pending.to_state())
