import uuid
from functools import partial

from streamforest.data import table_from_rows
from streamforest.streaming.stream import StreamingModel
from tests.support.cluster import wait_until
from tests.support.rows import PROBE


class ModelPair:
    """A model on the cluster, and a reference model in this process that gets the same rows."""

    def __init__(self, http, kind):
        self.http, self.name = http, uuid.uuid4().hex
        self.path = f"/models/{self.name}"
        self.reference = StreamingModel(kind, seed=1)
        body = {"kind": kind, "seed": 1}
        wait_until(lambda: _is_acknowledged(http.put(self.path, json=body)))

    def learn(self, body, retry=True):
        """Retry until the batch is acknowledged, as a client would."""
        key = {"Idempotency-Key": uuid.uuid4().hex}
        post = partial(self.http.post, f"{self.path}/learn", json=body, headers=key)
        wait_until(lambda: _is_acknowledged(post()) if retry else post().raise_for_status())
        self.reference.learn(table_from_rows(body["rows"]), body["labels"])

    def predictions_match(self):
        served = self.http.post(f"{self.path}/predict", json=PROBE).json()
        expected = self.reference.predict(table_from_rows(PROBE["rows"]))
        return served.get("probabilities") == expected.probabilities.tolist()

    def set_placement(self, **placement):
        self.http.put(f"{self.path}/placement", json=placement).raise_for_status()

    def get_placement(self, field):
        return self.http.get(f"{self.path}/placement").raise_for_status().json()[field]


def _is_acknowledged(response):
    return response.status_code != 503 and response.raise_for_status()
