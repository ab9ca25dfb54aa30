"""Any sequence of writes, retries, rollbacks, imports and restarts agrees with a reference."""

import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from streamforest.data import table_from_rows
from streamforest.errors import KeyReusedError
from streamforest.storage.commands import LabelsCommand, PredictCommand
from streamforest.storage.idempotency import compute_fingerprint
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.storage.storage import LocalStorage
from tests.support.rows import make_learn_body
from tests.support.storage import FOREVER, create_small_stream, learn, make_command, reopen_model

KEYS = st.sampled_from([None, "a", "b", "c"])
TAGS = st.sampled_from(["one", "two"])
IMPORTED_ROWS = 7


@dataclass(frozen=True)
class History:
    """What a rollback restores."""

    row_count: int = 0  # Learned or deferred.
    labeled_ids: frozenset = frozenset()
    requests: dict = field(default_factory=dict)  # By key: the digest and the first result.


class ExactlyOnceMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.storage = LocalStorage(self.directory, snapshot_seconds=1e9)
        self.model = PersistentModel.create_unsaved(self.storage, "m", create_small_stream())
        self.history, self.checkpoints = History(), {}
        self.predicted_ids, self.commands, self.replacement_keys = [], [], set()
        self.learn_rows(0, None)

    def teardown(self):
        self.storage.close()
        shutil.rmtree(self.directory)

    def send_command(self, command):
        [result], fingerprint = learn(self.model, command), command.fingerprint
        if fingerprint and fingerprint.key in self.history.requests:
            digest, first = self.history.requests[fingerprint.key]
            if digest == fingerprint.digest:
                assert (result.replayed, *result[:3]) == (True, *first[:3])
            else:
                assert isinstance(result, KeyReusedError)
            return
        assert not result.replayed
        row_count, labeled_ids = self.history.row_count, self.history.labeled_ids
        if isinstance(command, LabelsCommand):
            assert set(result.already_learned_ids) <= labeled_ids
            assert not result.unknown_ids
            row_count += len(set(command.ids) - labeled_ids)
            labeled_ids |= set(command.ids)
        else:
            row_count += len(command.labels)
        requests = {fingerprint.key: (fingerprint.digest, result)} if fingerprint else {}
        self.history = History(row_count, labeled_ids, self.history.requests | requests)
        self.commands.append(command)

    def register_replacement(self, key):
        """Returns whether the request is new, and its fingerprint."""
        is_new = key is None or key not in self.replacement_keys
        self.replacement_keys.add(key)
        return is_new, compute_fingerprint(key)

    @rule(seed=st.integers(0, 2), key=KEYS)
    def learn_rows(self, seed, key):
        self.send_command(make_command(seed, 3, key))

    @rule(row_count=st.sampled_from([1, 5, 30]))
    def predict_with_ids(self, row_count):
        start = len(self.predicted_ids)
        ids = [str(index) for index in range(start, start + row_count)]
        rows = table_from_rows(make_learn_body(start, row_count)["rows"])
        [prediction] = self.model.predict_with_ids([PredictCommand(rows, ids)], FOREVER)
        assert len(prediction.labels) == row_count
        self.predicted_ids += ids

    @precondition(lambda self: self.predicted_ids)
    @rule(
        random=st.randoms(use_true_random=True), fraction=st.sampled_from([0.1, 0.6, 1]), key=KEYS
    )
    def send_labels(self, random, fraction, key):
        ids = random.sample(self.predicted_ids, int(fraction * len(self.predicted_ids)))
        labels = [random.choice(["up", "down"]) for _ in ids]
        fingerprint = compute_fingerprint(key, repr((ids, labels)).encode())
        self.send_command(LabelsCommand(ids, labels, fingerprint))

    @rule(data=st.data())
    def retry_request(self, data):
        self.send_command(self.commands[data.draw(st.integers(0, len(self.commands) - 1))])

    @rule(tag=TAGS)
    def save_checkpoint(self, tag):
        self.model.save_checkpoint(tag)
        self.checkpoints[tag] = self.history

    @precondition(lambda self: self.checkpoints)
    @rule(data=st.data(), key=KEYS)
    def restore_checkpoint(self, data, key):
        tag = data.draw(st.sampled_from(sorted(self.checkpoints)))
        is_new, fingerprint = self.register_replacement(key and f"restore-{tag}-{key}")
        self.model.restore_checkpoint(tag, fingerprint, FOREVER)
        if is_new:
            self.history = self.checkpoints[tag]

    @rule(key=KEYS)
    def import_model(self, key):
        stream, command = create_small_stream(), make_command(9, IMPORTED_ROWS)
        stream.learn(command.rows, command.labels)
        deferred_count = self.model.stream.stats()["deferred_ids"]
        is_new, fingerprint = self.register_replacement(key and f"import-{key}")
        self.model.import_state(ModelStateMachine(stream), True, fingerprint, FOREVER)
        if is_new:
            row_count = IMPORTED_ROWS + deferred_count
            self.history = replace(self.history, row_count=row_count, requests={})

    @rule(has_snapshot=st.booleans())
    def restart(self, has_snapshot):
        expected = self.model.stream.stats()
        if has_snapshot:
            self.model.save_snapshot()
        self.storage.close()
        self.storage = LocalStorage(self.directory, snapshot_seconds=1e9)
        self.model = reopen_model(self.storage)
        assert self.model.stream.stats() | {"memory_bytes": 0} == expected | {"memory_bytes": 0}

    @invariant()
    def check_counts(self):
        counts = self.model.stream.get_label_counts(now=0)
        rows_seen = self.model.stream.metrics.rows_seen
        assert rows_seen + counts["deferred_ids"] == self.history.row_count
        assert counts["pending_ids"] == len(self.predicted_ids) - len(self.history.labeled_ids)


TestExactlyOnce = ExactlyOnceMachine.TestCase
TestExactlyOnce.settings = settings(
    max_examples=10,
    stateful_step_count=40,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
)
