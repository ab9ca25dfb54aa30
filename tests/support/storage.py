"""Requests to a `PersistentModel`."""

from streamforest.data import table_from_rows
from streamforest.storage.commands import LearnCommand, PredictCommand
from streamforest.storage.idempotency import compute_fingerprint
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.retention import RetentionPolicy
from tests.support.rows import PROBE, make_learn_body

FOREVER = RetentionPolicy()


def make_command(seed, row_count=20, key=None):
    body = make_learn_body(seed, row_count)
    fingerprint = compute_fingerprint(key, b"%d" % seed)
    return LearnCommand(table_from_rows(body["rows"]), body["labels"], fingerprint=fingerprint)


def learn(model, *commands, retention=FOREVER):
    return model.learn(commands, retention)


def predict_with_id(model, record, row_id, retention=FOREVER):
    return model.predict_with_ids([PredictCommand(record, [row_id])], retention)[0]


def replace_model(model, kind="auto"):
    model.import_state(ModelStateMachine(StreamingModel(kind)), True, None, FOREVER)


def get_visible_state(model):
    prediction = model.stream.predict(table_from_rows(PROBE["rows"]))
    return prediction.probabilities.tolist(), model.stream.stats(), model.stream.describe()


def reopen_model(storage):
    model = PersistentModel(storage, storage.journal.find_model("m"))
    model.recover()
    return model


def create_small_stream():
    return StreamingModel("mondrian", {"n_estimators": 1, "memory_mb": 2})
