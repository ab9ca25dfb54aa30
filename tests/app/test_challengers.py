"""Challengers through the service: mirroring, comparison and promotion."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date

import pytest
from pydantic import TypeAdapter

from streamforest import Client, errors, schemas
from tests.support.cluster import wait_until
from tests.support.rows import PROBE, make_learn_body

SMALL = {"kind": "mondrian", "params": {"n_estimators": 2, "memory_mb": 8}, "seed": 0}
LATE = make_learn_body(99, 100)
IDS = list(range(100))


@pytest.fixture
def champion(server, model):
    with Client(server.url, model=model.url.rpartition("/")[2]) as client:
        client.create(**SMALL)
        yield client


@pytest.fixture
def challenger(server, champion):
    """A twin of the champion, which therefore must make the same predictions."""
    with Client(server.url, model=f"{champion.model}-next") as client:
        client.create(**SMALL, shadow_of=champion.model)
        yield client
        with suppress(errors.NotFoundError):
            client.delete()


def get_comparison(challenger):
    wait_until(lambda: challenger.comparison()["lag_writes"] == 0)
    return challenger.comparison()


def predict_probe(client):
    return client.predict(PROBE["rows"])["probabilities"]


def test_twin_gets_every_kind_of_write(champion, challenger, model, server):
    champion.learn(**make_learn_body(0, 100))  # Neither can predict these.
    champion.learn(**make_learn_body(1, 4), weights=[2, 0, 1, 1])
    champion.learn([{"x": 1, "on": date(2024, 5, 1), "user": {"tags": ["a"]}}], ["up"])
    champion.learn([{"x": -1, "user": {"age": 3}}], ["down"])
    model.post("/learn?block=50", json=make_learn_body(2, 1000)).raise_for_status()
    champion.predict(LATE["rows"], IDS)
    champion.learn(**make_learn_body(3, 20))
    champion.labels(IDS[50:], LATE["labels"][50:])
    champion.labels(IDS[:50], LATE["labels"][:50])
    comparison = TypeAdapter(schemas.Comparison).validate_python(
        get_comparison(challenger), extra="forbid"
    )
    log_loss = comparison["losses"]["log_loss"]
    assert (comparison["rows"], comparison["winner"]) == (1125, None)
    assert log_loss["champion"] == pytest.approx(champion.stats()["log_loss"])
    assert log_loss["difference"] == 0
    assert predict_probe(challenger) == predict_probe(champion)
    assert challenger.describe()["shadow_of"] == champion.model
    labels = f'champion="{champion.model}",model="{challenger.model}"'
    assert f"streamforest_challenger_rows{{{labels}}} 1125.0" in server.http.get("/metrics").text


def test_worse_challenger_loses(champion, challenger):
    challenger.update(columns={"x": "ignore", "y": "ignore"})
    for seed in range(4):
        champion.learn(**make_learn_body(seed, 400))
    comparison = get_comparison(challenger)
    assert comparison["winner"] == "champion"
    assert comparison["losses"]["error_rate"]["interval"][0] > 0.2
    assert challenger.comparison(rows=10)["winner"] is None


def test_default_labels_come_from_champion(champion, challenger):
    champion.learn(**make_learn_body(0, 100))
    challenger.update(paused=True)
    champion.predict(LATE["rows"], IDS)
    champion.labels(IDS[:30], LATE["labels"][:30])
    champion.update(label_policy={"default_label": "down", "timeout_seconds": 0.01})
    wait_until(lambda: champion.stats()["rows_seen"] == 200)
    with pytest.raises(errors.PausedError):
        challenger.promote()
    challenger.update(paused=False)
    assert get_comparison(challenger)["rows"] == 100
    assert predict_probe(challenger) == predict_probe(champion)
    assert challenger.stats()["pending_ids"] == 0


def test_rows_without_own_prediction_are_learned_but_not_compared(champion, challenger):
    challenger.delete()
    champion.learn(**make_learn_body(0, 100))
    champion.predict(LATE["rows"][:60], IDS[:60])
    challenger.create(**SMALL, shadow_of=champion.model)
    champion.learn(LATE["rows"], sorted(LATE["labels"]))
    champion.predict(LATE["rows"][60:], IDS[60:])
    champion.labels(IDS, LATE["labels"])
    assert (get_comparison(challenger)["rows"], challenger.stats()["rows_seen"]) == (40, 200)


def test_refused_rows_are_reported(champion, challenger):
    challenger.update(classes=["up", "down"])
    champion.learn([{"x": 1}, {"x": 2}], ["up", "sideways"])
    champion.learn(**make_learn_body(0))
    comparison = get_comparison(challenger)
    assert (comparison["skipped_rows"], challenger.stats()["rows_seen"]) == (2, 20)
    assert "sideways" in comparison["last_error"]


def test_promotion_keeps_operational_state_and_can_be_undone(champion, challenger):
    challenger.create("pdsrf", {"memory_mb": 8}, shadow_of=champion.model)
    challenger.update(costs={"up": 9})
    first = {"idempotency_key": "first", "offsets": {"a": {"start": 0, "end": 100}}}
    champion.learn(**make_learn_body(0, 100), **first)
    champion.predict(LATE["rows"], IDS, offsets={"events": {"start": 0, "end": 100}})
    policy = {"default_label": "down", "timeout_seconds": 3600}
    before = champion.update(thresholds={"up": 0.3}, label_policy=policy, paused=True)
    sources = champion.sources()
    get_comparison(challenger)
    expected = predict_probe(challenger)
    with pytest.raises(errors.ConflictError, match="no promotion"):
        challenger.undo_promotion()

    after = challenger.promote()
    assert (after["name"], after["kind"], after["shadow_of"]) == (champion.model, "pdsrf", None)
    assert all(
        after[key] == before[key] for key in ("thresholds", "costs", "label_policy", "paused")
    )
    assert after["revision"] > before["revision"]
    assert (predict_probe(champion), champion.sources()) == (expected, sources)
    assert challenger.describe()["kind"] == "mondrian"
    with pytest.raises(errors.ConflictError, match="already promoted"):
        challenger.promote()
    champion.update(paused=False)
    champion.learn(**make_learn_body(0, 100), **first)
    assert champion.labels(IDS, LATE["labels"])["rows_seen"] == 200

    restored = challenger.undo_promotion()
    assert (restored["kind"], restored["rows_seen"]) == ("mondrian", 200)
    assert (challenger.describe()["kind"], challenger.comparison()["demoted"]) == ("pdsrf", False)


def test_promotion_under_traffic_loses_no_row(champion, challenger, server):
    def learn_batches():
        for seed in range(1, 40):
            champion.learn(**make_learn_body(seed, 10))

    champion.learn(**make_learn_body(0, 10))
    with ThreadPoolExecutor(1) as executor:
        learning = executor.submit(learn_batches)
        for path in ("promote", "promote", "promote/undo"):  # The second is a retry.
            url = f"/models/{challenger.model}/{path}"
            server.http.post(url, headers={"Idempotency-Key": path}).raise_for_status()
        learning.result()
    get_comparison(challenger)
    assert champion.stats()["rows_seen"] == challenger.stats()["rows_seen"] == 400


def test_rows_delivered_again_after_rollback_are_not_compared(champion, challenger):
    champion.learn(**make_learn_body(0))
    champion.checkpoint("before")
    champion.learn(**make_learn_body(1))
    champion.restore("before")
    champion.learn(**make_learn_body(1))
    champion.learn(**make_learn_body(2, 7))
    comparison = get_comparison(challenger)
    assert (comparison["rows"], comparison["undone_rows"]) == (7, 20)


def test_imported_model_remains_challenger(champion, challenger):
    champion.learn(**make_learn_body(0))
    champion.learn(**make_learn_body(1))
    get_comparison(challenger)
    assert challenger.import_(champion.export(), replace=True)["shadow_of"] == champion.model
    champion.learn(**make_learn_body(2, 7))
    assert get_comparison(challenger)["rows"] == 7


def test_challenger_is_writable_only_after_champion_is_deleted(champion, challenger):
    champion.learn(**make_learn_body(0))
    get_comparison(challenger)
    with pytest.raises(errors.ConflictError, match="only from its champion"):
        challenger.learn(**make_learn_body(1))
    with pytest.raises(errors.ConflictError, match="only from its champion"):
        challenger.predict(LATE["rows"], IDS)
    champion.delete()
    wait_until(lambda: challenger.describe()["shadow_of"] is None)
    assert challenger.learn(**make_learn_body(1))["rows_seen"] == 40
    with pytest.raises(errors.ConflictError, match="not a challenger"):
        challenger.comparison()


def test_invalid_champions_are_refused(champion, challenger):
    with pytest.raises(errors.NotFoundError):
        champion.create(shadow_of="absent")
    with pytest.raises(errors.InvalidInputError):
        champion.create(shadow_of=champion.model)
    with pytest.raises(errors.ConflictError, match="names a challenger"):
        champion.create(shadow_of=challenger.model)
    with pytest.raises(errors.NotTrainedError):
        challenger.promote()
