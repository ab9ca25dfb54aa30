"""Records the fixtures in format-1/. It runs only against release 0.1.0 (commit 5751604).

    python -m tests.compatibility.record_format_1 exports sqlite postgresql http checksums

The committed fixtures are never recorded again; this script documents what they contain.
"""

# Import sorting would treat release modules that no longer exist as third-party.
# isort: skip_file

import hashlib
import json
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from contextlib import closing, suppress
from datetime import datetime, timedelta
from pathlib import Path
from shutil import copytree
from unittest import mock

import numpy as np

import streamforest
from streamforest.models import KINDS, state
from streamforest.streaming import archive
from streamforest.streaming.expiring import Retention
from streamforest.streaming.storage import DataFolder, Store, StoredStream
from streamforest.streaming.storage.databases import PostgreSQL
from streamforest.streaming.storage.journal import Journal, Kind
from streamforest.streaming.storage.receipts import Order
from streamforest.streaming.storage.shelves import Folder
from streamforest.streaming.stream import Stream
from streamforest.streaming.tables import COLUMN_TYPES, table_from_rows
from tests.compatibility.harness import (
    FIXTURE_DIRECTORY,
    list_response_fields,
    observe_model,
    replay_requests,
    request_json,
    run_server,
    send_keyed_request,
    send_request,
)
from tests.support.cluster import postgres

RETENTION_SECONDS = 500 * 365 * 86_400
RETENTION = {"max_pending_seconds": RETENTION_SECONDS, "max_idempotency_seconds": RETENTION_SECONDS}
DRIFT_ROW = 1700
TREE_TYPES = ["best", "extra", "completely_random", "subspace", "x_of_n", "oblique"]
DECLARED_COLUMNS = {"note": "ignore", "due": "datetime_dmy", "paid": "datetime_mdy"}


def write_json(relative_path, value, indent=None):
    path = FIXTURE_DIRECTORY / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    separators = None if indent else (",", ":")
    path.write_text(json.dumps(value, indent=indent, separators=separators) + "\n")


def generate_batch(dataset, start, row_count):
    """Return a /learn body. Unless stationary, labels are permuted from `DRIFT_ROW` on."""
    random = np.random.default_rng([start, row_count])
    rows, labels = [], []
    for index in range(start, start + row_count):
        x, y = (random.normal(size=2) * 16).round() / 16
        shop = int(random.integers(40))
        row = {"x": float(x), "y": float(y)}
        score = x + y
        if dataset == "grid":
            row = {f"x{pixel}": int(random.integers(4)) for pixel in range(16)}
            score = (row["x5"] + row["x6"] - row["x9"] - row["x10"]) / 1.5
            if index >= 100 and random.random() < 0.1:
                row["x0"] = None
        elif dataset == "xor":
            score = 3 * np.sin(2 * x) * np.sin(2 * y)
        elif random.random() < 0.05:
            row["y"] = None
        if dataset in ("mixed", "wide"):
            row["shop"] = None if shop == 0 else f"shop-{shop}"
            score += 0.5 * (shop % 2) - 0.25
        if dataset == "wide":
            moment = datetime(2024, 1, 13) + timedelta(hours=6 * int(random.integers(48)))
            row |= {
                "colour": ["red", "green", "blue"][shop % 3],
                "member": bool(random.integers(2)),
                "visits": int(random.lognormal(0, 1.5)),
                "level": int(random.integers(4)) + (1000 if index >= 900 else 0),
                "ordered": moment.isoformat(),
                "due": moment.strftime("%d/%m/%Y"),
                "paid": moment.strftime("%m/%d/%Y"),
                "opens": moment.strftime("%H:%M"),
                "zip": 10115 + shop % 3,
                "note": ["ignored", index % 2],
                "empty": None,
            }
        label = int(score > -0.6) + int(score > 0.6)
        if dataset == "noisy" and random.random() < 0.4:
            label = int(random.integers(3))
        label = (label + (index >= DRIFT_ROW and dataset != "stationary")) % 3
        rows.append(row)
        labels.append(label if dataset == "grid" else ["low", "middle", "high"][label])
    return {"rows": rows, "labels": labels, "weights": random.choice([1, 1, 2], row_count).tolist()}


def define_member(kind, copies=1, **params):
    return {"kind": kind, "params": params, "copies": copies}


def define_export(kind, dataset="numbers", row_count=2400, estimator=None, **params):
    """With `estimator`, the model is trained by that class instead of /learn."""
    return {
        "kind": kind,
        "dataset": dataset,
        "row_count": row_count,
        "estimator": estimator,
        "params": params,
    }


SMALL_PDSRF = define_member("pdsrf", n_estimators=3, window=200)
SMALL_MONDRIAN = define_member("mondrian", n_estimators=2, window=200)
SMALL_MDF = define_member("mdf", n_estimators=2, window=150, max_layers=2, reserve_layers=1)
ENSEMBLE = {"memory_mb": 2, "members": [SMALL_PDSRF, SMALL_MONDRIAN]}
GCFOREST = {"n_estimators": 3, "max_layers": 3, "window": 300, "memory_mb": 4}
EXPORTS = {
    "auto": define_export("auto", "mixed", memory_mb=3),
    "pdsrf": define_export("pdsrf", "wide", n_estimators=6, memory_mb=4),
    "mondrian": define_export("mondrian", "mixed", n_estimators=5, memory_mb=2),
    "mdf": define_export("mdf", n_estimators=2, window=200, max_layers=4, memory_mb=4),
    "random_forest": define_export("random_forest", "wide", n_estimators=6, memory_mb=2),
    "gcforest": define_export("gcforest", "mixed", **GCFOREST),
    **{
        kind: define_export(kind, **ENSEMBLE)
        for kind in ("bagging", "boosting", "stacking", "cascade_generalization", "cascading")
    },
    "delegating": define_export("delegating", **ENSEMBLE),
    "arbitrating": define_export("arbitrating", referee=SMALL_PDSRF, **ENSEMBLE),
    "bagging-copies": define_export(
        "bagging",
        memory_mb=2,
        members=[define_member("mondrian", 3, n_estimators=1, window=50), SMALL_PDSRF],
    ),
    "nested": define_export(
        "stacking",
        memory_mb=4,
        members=[
            define_member("auto"),
            define_member("cascading", members=[SMALL_PDSRF, SMALL_MDF]),
            define_member("random_forest", n_estimators=3, window=200, memory_mb=64),
        ],
    ),
    "pdsrf-paper": define_export("pdsrf", preset="paper", n_estimators=4, memory_mb=2),
    "pdsrf-awe": define_export(
        "pdsrf", "stationary", 4500, weighting="awe", n_estimators=3, memory_mb=2
    ),
    "stacking-river": define_export("stacking", "numbers", 150, "RiverClassifier", **ENSEMBLE),
    "gcforest-truncated": define_export(
        "gcforest", "wide", 400, "DeepForestClassifier", n_estimators=80, memory_mb=1
    ),
    "mondrian-paper": define_export(
        "mondrian", row_count=300, preset="paper", n_estimators=3, memory_mb=2
    ),
    "mdf-fit": define_export(
        "mdf", "xor", 300, "MondrianDeepForestClassifier", n_estimators=3, memory_mb=4
    ),
    "random_forest-fit": define_export(
        "random_forest", "mixed", 300, "RandomForestClassifier", tree_type="x_of_n", n_estimators=4
    ),
    "random_forest-truncated": define_export(
        "random_forest", "noisy", 1600, tree_type="oblique", n_estimators=60, memory_mb=1
    ),
    "gcforest-fit": define_export("gcforest", "xor", 400, "DeepForestClassifier", n_estimators=3),
    "gcforest-mean": define_export(
        "gcforest", "xor", 400, answer="mean", forests=TREE_TYPES, **GCFOREST
    ),
    "gcforest-stack_last": define_export("gcforest", "noisy", 400, answer="stack_last", **GCFOREST),
    "gcforest-image": define_export(
        "gcforest", "grid", 200, shape=[4, 4], grains=[0.25], **GCFOREST
    ),
    "gcforest-sequence": define_export(
        "gcforest", "grid", 100, shape=[16], grains=[0.25, 0.5], answer="mean", **GCFOREST
    ),
    "untrained": define_export("auto", "wide", 0),
}
# Stored keys that are zero in every fixture, because `GridSpace` never sets them for grid features.
CONSTANT_KEYS = {
    "GridSpace.by_range",
    "GridSpace.features.categorical",
    "GridSpace.features.first_missing",
    "GridSpace.features.skewed",
}


def train_model(http, name, definition, directory):
    path, dataset, row_count = f"/models/{name}", definition["dataset"], definition["row_count"]
    if definition["estimator"]:
        batch = generate_batch(dataset, 0, row_count)
        params = {"memory_mb": 8} | definition["params"]
        estimator_class = getattr(streamforest, definition["estimator"])
        if estimator_class is streamforest.RiverClassifier:
            estimator = estimator_class(definition["kind"], seed=7, **params)
            for row, label in zip(batch["rows"], batch["labels"], strict=True):
                estimator.predict_one(row)
                estimator.learn_one(row, label)
        else:
            columns = DECLARED_COLUMNS if dataset == "wide" else None
            estimator = estimator_class(columns=columns, random_state=7, **params)
            estimator.fit(batch["rows"], batch["labels"], batch["weights"])
        estimator.save(directory / name)
        send_request(http, "PUT", f"{path}/export", content=(directory / name).read_bytes())
        return
    columns = DECLARED_COLUMNS if dataset == "wide" else {}
    body = {"kind": definition["kind"], "params": definition["params"], "columns": columns}
    request_json(http, "PUT", path, body | {"seed": 7})
    for start in range(0, row_count, 100):
        if dataset == "wide" and start == 1200:
            request_json(http, "PATCH", path, {"columns": {"zip": "category"}})
        request_json(http, "POST", f"{path}/learn", generate_batch(dataset, start, 100))


def record_export(http, name, definition, inputs, directory):
    path = f"/models/{name}"
    train_model(http, name, definition, directory)
    keyed_request = None
    if definition["row_count"] and not definition["estimator"]:
        body = generate_batch(definition["dataset"], definition["row_count"], 7)
        keyed_request = record_keyed_request(http, f"{path}/learn", "last-batch", body)
    if name in ("pdsrf", "auto", "boosting"):
        request_json(http, "PATCH", path, {"thresholds": {"high": 0.2}, "costs": {"low": 3}})
    pending = inputs["pending"]
    request_json(http, "POST", f"{path}/predict", {"rows": pending["rows"], "ids": pending["ids"]})
    if name == "delegating":
        request_json(http, "PATCH", path, {"paused": True})
    expected = {"dataset": definition["dataset"], "keyed_request": keyed_request}
    expected["imported"] = observe_model(http, name, inputs["probe"])
    if definition["row_count"]:
        explain = {"rows": inputs["probe"][:2], "explain": 2}
        expected["explained"] = request_json(http, "POST", f"{path}/predict", explain)
        expected["features"] = request_json(http, "GET", f"{path}/features")
    exported = send_request(http, "GET", f"{path}/export").content
    (FIXTURE_DIRECTORY / "exports" / f"{name}.streamforest").write_bytes(exported)

    request_json(http, "PATCH", path, {"paused": False})
    labels = {"ids": pending["ids"], "labels": pending["labels"]}
    expected["labels_response"] = request_json(http, "POST", f"{path}/labels", labels)
    expected["learn_response"] = request_json(http, "POST", f"{path}/learn", inputs["continuation"])
    expected["continued"] = request_json(http, "POST", f"{path}/predict", {"rows": inputs["probe"]})
    write_json(f"exports/{name}.json", expected)
    return expected


def record_exports(directory):
    inputs = {}
    for dataset in sorted({definition["dataset"] for definition in EXPORTS.values()}):
        pending = generate_batch(dataset, 5000, 12)
        inputs[dataset] = {
            "probe": generate_batch(dataset, 6000, 20)["rows"],
            "pending": {
                "rows": pending["rows"],
                "labels": pending["labels"],
                "ids": [*range(6), *(f"order-{index}" for index in range(6))],
            },
            "continuation": generate_batch(dataset, 7000, 150),
        }
        write_json(f"exports/inputs/{dataset}.json", inputs[dataset])
    # Of the 12 pending ids, `max_pending_ids` expires the first 2.
    with run_server(directory, max_pending_ids=10, snapshot_seconds=1e6, **RETENTION) as http:
        recorded = {
            name: record_export(http, name, definition, inputs[definition["dataset"]], directory)
            for name, definition in EXPORTS.items()
        }
    check_exports(recorded)


def collect_stored_keys(value, key, is_populated):
    """Set `is_populated["Class.attribute"]` for each stored key with a nonzero value."""
    if isinstance(value, np.ndarray):
        for field in value.dtype.names or [None]:
            array = value if field is None else value[field]
            is_populated[f"{key}.{field}" if field else key] |= bool(np.nan_to_num(array).any())
    elif isinstance(value, list):
        is_populated[key] |= bool(value)
        for item in value:
            collect_stored_keys(item, key, is_populated)
    elif isinstance(value, state.Stateful | tuple):
        is_populated[type(value).__name__] = True
        for name, item in state._parts(value).items():
            collect_stored_keys(item, f"{type(value).__name__}.{name}", is_populated)
    else:
        is_populated[key] |= bool(value)


def list_leaf_classes(base):
    subclasses = base.__subclasses__()
    return {name for each in subclasses for name in list_leaf_classes(each)} or {base.__name__}


def check_exports(recorded):
    streams = {
        name: Stream.load(FIXTURE_DIRECTORY / "exports" / f"{name}.streamforest")
        for name in recorded
    }
    is_populated = defaultdict(bool)
    for stream in streams.values():
        collect_stored_keys(stream.model, "", is_populated)
    constant_keys = {key for key, populated in is_populated.items() if not populated}
    constant_keys |= list_leaf_classes(state.Stateful) - is_populated.keys()
    assert constant_keys == CONSTANT_KEYS, sorted(constant_keys)

    descriptions = {name: each["imported"]["description"] for name, each in recorded.items()}
    for name, expected in recorded.items():
        statistics = expected["imported"]["statistics"]
        assert (statistics["pending_ids"], statistics["expired_ids"]) == (10, 2), name
    for kind in KINDS:
        assert descriptions[kind]["kind"] == kind
        assert recorded[kind]["imported"]["statistics"]["drift_events"], kind
        assert len(streams[kind].model.before_drift.rows), kind
    assert set(descriptions["pdsrf"]["schema"].values()) == {*COLUMN_TYPES, "unsettled"}
    assert descriptions["pdsrf"]["thresholds"]
    assert descriptions["pdsrf"]["costs"]
    assert descriptions["pdsrf"]["model"]["trees_replaced"]
    assert streams["mondrian"].model.learner.grove.next_regrown
    assert streams["pdsrf"].model.space.categories.n_profiles > 16
    assert any(each["model"].get("stand_in") is not None for each in descriptions.values())
    assert descriptions["mdf"]["model"]["reserve_layers"]
    assert descriptions["delegating"]["paused"]
    assert descriptions["gcforest-image"]["model"]["grains"]
    assert len(descriptions["gcforest-fit"]["model"]["layers"]) > 1
    assert descriptions["untrained"]["rows_seen"] == 0


def record_keyed_request(http, path, key, body=None):
    request = {"path": path, "key": key, "body": "" if body is None else json.dumps(body)}
    return request | {"response": send_keyed_request(http, request).json()}


def predict_with_ids(http, name, start):
    """Return the /labels body for 5 new pending ids."""
    batch = generate_batch("mixed", start, 5)
    ids = [f"id-{index}" for index in range(start, start + 5)]
    request_json(http, "POST", f"/models/{name}/predict", {"rows": batch["rows"], "ids": ids})
    return {"ids": ids, "labels": batch["labels"]}


def append_withdrawn_entry(store, name):
    """Make learning fail once, so that the release's recovery code withdraws the entry."""
    batch = generate_batch("mixed", 900, 13)
    table = table_from_rows(batch["rows"])
    order = Order(lambda stream, after: stream.plan_learn(table, batch["labels"], after=after))
    with closing(store):
        stored = StoredStream(store, store.journal.models()[name])
        stored.recover()
        with mock.patch.object(Stream, "study", side_effect=RuntimeError), suppress(RuntimeError):
            stored.teach([order], Retention(time.time(), RETENTION_SECONDS))


def record_journal(directory, snapshot_directory, open_store, **settings):
    """Write to three models across two server processes, each ended by SIGKILL."""
    probe = generate_batch("mixed", 6000, 20)["rows"]
    keyed_requests, pending, checkpoints = [], {}, {}

    def learn(http, name, start, row_count, query=""):
        body = generate_batch("mixed", start, row_count)
        path = f"/models/{name}/learn{query}"
        keyed_requests.append(record_keyed_request(http, path, f"{name}-{start}", body))

    with run_server(directory, snapshot_seconds=1e-6, **RETENTION, **settings) as http:
        request_json(http, "PUT", "/models/orders", {"params": {"memory_mb": 1}, "seed": 1})
        body = {"kind": "pdsrf", "params": {"n_estimators": 4, "memory_mb": 2}, "seed": 2}
        request_json(http, "PUT", "/models/returns", body)
        for name in ("orders", "returns"):
            learn(http, name, 0, 80)
            request_json(http, "PUT", f"/models/{name}/checkpoints/first")
            observed = observe_model(http, name, probe)
            # A rollback increments the revision and keeps the current pending ids.
            for part in observed.values():
                del part["revision"]
            del observed["statistics"]["pending_ids"]
            checkpoints[name] = observed
            pending[name] = predict_with_ids(http, name, 100)
            time.sleep(2)  # Snapshots are written in the background.
            learn(http, name, 200, 20)
        time.sleep(2)
    append_withdrawn_entry(open_store(), "orders")

    with run_server(directory, snapshot_seconds=1e6, **RETENTION, **settings) as http:
        request_json(http, "GET", "/models/orders")
        learn(http, "orders", 300, 45, "?block=20")
        changes = {"thresholds": {"high": 0.3}, "costs": {"low": 2}, "columns": {"z": "category"}}
        request_json(http, "PATCH", "/models/orders", changes)
        labels = predict_with_ids(http, "orders", 400)
        labels = {"ids": [*labels["ids"], "unknown"], "labels": [*labels["labels"], "low"]}
        keyed_requests.append(record_keyed_request(http, "/models/orders/labels", "late", labels))
        body = {"rows": [{"x": 3, "z": "a", "w": 1.5}, {"x": 4, "z": "b"}], "labels": ["new"] * 2}
        keyed_requests.append(record_keyed_request(http, "/models/orders/learn", "new", body))
        later = predict_with_ids(http, "orders", 500)
        pending["orders"] = {key: pending["orders"][key] + later[key] for key in later}

        # The rollback discards the keys that were used after the checkpoint.
        keyed_requests[:] = [each for each in keyed_requests if each["key"] != "returns-200"]
        path = "/models/returns/checkpoints/first/restore"
        keyed_restore = record_keyed_request(http, path, "rollback")
        del keyed_restore["response"]
        learn(http, "returns", 300, 30)

        body = {"kind": "mondrian", "params": {"n_estimators": 2, "memory_mb": 2}, "seed": 3}
        request_json(http, "PUT", "/models/journal-only", body)
        labels = predict_with_ids(http, "journal-only", 0)
        request_json(http, "POST", "/models/journal-only/labels", labels)
        learn(http, "journal-only", 100, 30)
        pending["journal-only"] = predict_with_ids(http, "journal-only", 200)
        request_json(http, "PATCH", "/models/journal-only", {"paused": True})
        models = {name: observe_model(http, name, probe) for name in pending}

    snapshots = defaultdict(list)
    for path in snapshot_directory.glob("*/*.snapshot"):
        snapshots[path.parent.name].append(int(path.stem))
    assert len(snapshots) == 2, snapshots
    expected = {
        "probe": probe,
        "continuation": generate_batch("mixed", 1000, 30),
        "models": models,
        "pending": pending,
        "keyed_requests": keyed_requests,
        "keyed_restore": keyed_restore,
        "checkpoints": checkpoints,
    }
    return expected, snapshots


def check_unreplayed_entries(connection, snapshots):
    entries = connection.execute("SELECT model, position, kind FROM streamforest_entries")
    kinds = {
        kind
        for model, position, kind in entries.fetchall()
        if model in snapshots and position > max(snapshots[model])
    }
    assert kinds == set(Kind), kinds


def write_tarball(name, directory, members):
    def remove_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(FIXTURE_DIRECTORY / name, "w:xz") as tarball:
        for member in members:
            tarball.add(directory / member, member, filter=remove_owner)


def record_sqlite(directory):
    data_directory = directory / "data"
    expected, snapshots = record_journal(
        directory, data_directory / "models", lambda: DataFolder(data_directory, 1e6)
    )
    assert (data_directory / "journal.sqlite-wal").stat().st_size
    write_tarball("sqlite.tar.xz", directory, ["data"])
    write_json("sqlite.json", expected)
    copy = copytree(data_directory, directory / "copy")
    with closing(sqlite3.connect(copy / "journal.sqlite")) as connection:
        check_unreplayed_entries(connection, snapshots)


def record_postgresql(directory):
    import psycopg

    snapshot_directory = directory / "snapshots"
    with postgres() as server:
        url = server.new_database()
        expected, snapshots = record_journal(
            directory,
            snapshot_directory,
            lambda: Store(Journal(PostgreSQL(url)), Folder(snapshot_directory), 1e6),
            ray="local",
            database=url,
            snapshots=snapshot_directory,
        )
        with psycopg.connect(url) as connection:
            check_unreplayed_entries(connection, snapshots)
        dump = subprocess.check_output(["pg_dump", "--no-owner", "--no-privileges", url], text=True)
    # Older psql versions reject the \restrict and \unrestrict meta-commands.
    lines = dump.splitlines(keepends=True)
    lines = [line for line in lines if not line.startswith(("\\restrict", "\\unrestrict"))]
    (directory / "journal.sql").write_text("".join(lines))
    write_tarball("postgresql.tar.xz", directory, ["journal.sql", "snapshots"])
    write_json("postgresql.json", expected)


def define_request(status, method, path, body=None, *, api_key="full-key", key=None, **fields):
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    headers |= {"Idempotency-Key": key} if key else {}
    fields |= {} if body is None else {"json": body}
    return {"method": method, "path": path, "headers": headers, **fields, "status": status}


def define_model_requests(prefix):
    batch, row = generate_batch("mixed", 0, 60), {"x": 1, "y": 0.5, "shop": "shop-1"}
    csv = "x,y,label,weight,id\n1,2,high,1,a\n-1,-2,low,2,b\n"
    arrays = {"columns": ["x", "y"], "rows": [[1, 2]], "labels": ["high"]}
    return [
        define_request(200, "POST", f"{prefix}/learn", batch, key="first"),
        define_request(200, "POST", f"{prefix}/learn", batch, key="first"),
        define_request(409, "POST", f"{prefix}/learn", arrays, key="first"),
        define_request(200, "POST", f"{prefix}/partial_fit", arrays),
        define_request(200, "POST", f"{prefix}/learn?target=label&weight=weight", text=csv),
        define_request(200, "GET", f"{prefix}/predict?x=1&y=2&other=3"),
        define_request(200, "GET", f"{prefix}/predict?x=1&y=2&_id=one"),
        define_request(200, "GET", f"{prefix}/predict?x=1&y=2&_explain=3"),
        define_request(200, "POST", f"{prefix}/predict", {"rows": [row]}),
        define_request(200, "POST", f"{prefix}/predict", {"rows": [row], "ids": [2]}),
        define_request(200, "POST", f"{prefix}/predict", {"rows": [row], "explain": True}),
        define_request(200, "POST", f"{prefix}/predict?id=id", text=csv),
        define_request(200, "POST", f"{prefix}/labels", {"ids": [2, 3], "labels": ["low"] * 2}),
        *(
            define_request(200, "GET", f"{prefix}/{route}")
            for route in ("stats", "features", "curves", "curves?label=low", "traffic")
        ),
    ]


def define_requests():
    shop = "/models/shop"
    creation = {"kind": "pdsrf", "params": {"memory_mb": 8}, "columns": {"shop": "category"}}
    # The label changes while the feature stays constant, which triggers a drift event.
    drift = "x,label\n" + "1,a\n" * 600 + "1,b\n" * 300
    tensors = {"inputs": [{"name": "x", "shape": [2], "datatype": "FP64", "data": [1, 2]}]}
    unknown = {"name": "other", "shape": [2], "datatype": "BYTES", "data": ["a", "b"]}
    requests = [
        *(
            define_request(200, "GET", path, api_key=None)
            for path in ("/", "/docs", "/openapi.json", "/health", "/ready")
        ),
        define_request(201, "PUT", "/models/default", {"seed": 1}),
        *define_model_requests(""),
        define_request(201, "PUT", shop, creation | {"seed": 1}),
        define_request(409, "GET", f"{shop}/predict?x=1"),
        define_request(200, "GET", f"{shop}/predict?x=1&_id=early"),
        define_request(409, "GET", "/v2/models/shop/ready"),
        *define_model_requests(shop),
        define_request(200, "PUT", shop, creation),
        define_request(409, "PUT", shop, {"kind": "mondrian"}),
        define_request(200, "GET", "/models/default"),
        define_request(200, "GET", "/models"),
        define_request(200, "PATCH", shop, {"thresholds": {"low": 0.2}, "costs": {"high": 2}}),
        define_request(200, "PATCH", shop, {"paused": True}),
        define_request(409, "POST", f"{shop}/learn", {"rows": [{"x": 1}], "labels": ["low"]}),
        define_request(200, "PATCH", shop, {"paused": False}),
        define_request(200, "PUT", f"{shop}/checkpoints/monday"),
        define_request(200, "GET", f"{shop}/checkpoints"),
        define_request(200, "POST", f"{shop}/checkpoints/monday/restore"),
        define_request(204, "DELETE", f"{shop}/checkpoints/monday"),
        define_request(404, "POST", f"{shop}/checkpoints/monday/restore"),
        define_request(200, "GET", f"{shop}/export"),
        define_request(201, "PUT", "/models/copy/export", upload_export=True),
        define_request(409, "PUT", "/models/copy/export", upload_export=True),
        define_request(200, "PUT", "/models/copy/export?replace=true", upload_export=True),
        define_request(204, "DELETE", "/models/copy"),
        define_request(404, "DELETE", "/models/copy"),
        define_request(422, "PUT", "/models/copy/export", text="not an export"),
        define_request(422, "PUT", "/models/copy/export", text="streamforest 999999\n"),
        define_request(200, "GET", f"{shop}/placement"),
        define_request(200, "PUT", f"{shop}/placement", {"replicas": 0, "spread_members": False}),
        define_request(409, "PUT", f"{shop}/placement", {"replicas": 1}),
        *(
            define_request(200, "GET", f"/v2{route}")
            for route in ("", "/health/live", "/health/ready", shop, f"{shop}/ready")
        ),
        define_request(200, "POST", f"/v2{shop}/infer", tensors | {"id": "request-1"}),
        define_request(200, "POST", f"/v2{shop}/infer", {"inputs": [*tensors["inputs"], unknown]}),
        define_request(422, "POST", f"/v2{shop}/infer", {"inputs": [unknown]}),
        define_request(404, "GET", "/v2/models/absent"),
        define_request(401, "GET", "/models", api_key=None),
        define_request(403, "GET", "/models", api_key="predict-key"),
        define_request(200, "GET", "/predict?x=1", api_key="predict-key"),
        define_request(404, "GET", "/models/absent"),
        define_request(404, "GET", "/absent"),
        define_request(405, "DELETE", "/learn"),
        define_request(413, "POST", "/learn?target=label", text="x,label\n" + "1,a\n" * 1001),
        define_request(422, "POST", "/learn", {"rows": [{"x": "inf"}], "labels": ["low"]}),
        define_request(422, "GET", "/predict?other=1"),
        define_request(201, "PUT", "/models/drift", {"kind": "pdsrf", "seed": 1}),
        define_request(200, "POST", "/models/drift/learn?target=label&block=150", text=drift),
        define_request(200, "GET", "/models/drift/stats"),
        define_request(200, "GET", "/models/drift/features?order=shift&limit=1"),
    ]
    csv = "x,y,label\n" + "".join(f"{i % 7},{i % 5},{'ab'[i % 7 > 3]}\n" for i in range(40))
    for kind in KINDS:
        path = f"/models/{kind}"
        requests += [
            define_request(201, "PUT", path, {"kind": kind, "seed": 1}),
            define_request(200, "POST", f"{path}/learn?target=label&block=20", text=csv),
            define_request(200, "GET", path),
        ]
    return [*requests, define_request(200, "GET", "/metrics")]


def record_http(directory):
    body = {"rows": [{"x": 1}, {"x": 2}], "labels": ["a", "b"]}
    scenarios = {
        "routes": {
            "settings": {"api_key": "full-key", "predict_key": "predict-key", "max_rows": 1000},
            "requests": define_requests(),
        },
        "memory-limit": {
            "settings": {"api_key": "full-key", "max_memory_mb": 0.001},
            "requests": [
                define_request(200, "POST", "/learn", body),
                define_request(507, "POST", "/learn", body),
            ],
        },
    }
    for name, scenario in scenarios.items():
        with run_server(directory / name, **scenario["settings"]) as http:
            for request, response in replay_requests(http, scenario["requests"]):
                assert response.status_code == request["status"], (request["path"], response.text)
                request["fields"] = sorted(list_response_fields(request["path"], response))
                request["response_headers"] = [
                    header
                    for header in ("Allow", "Idempotent-Replayed", "Content-Disposition")
                    if header in response.headers
                ]
                if "code" in request["fields"]:
                    request["code"] = response.json()["code"]
    assert any("drift_events[].row" in each["fields"] for each in scenarios["routes"]["requests"])
    write_json("http-responses.json", scenarios, indent=1)


def record_checksums(directory):
    lines = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(FIXTURE_DIRECTORY)}\n"
        for path in sorted(FIXTURE_DIRECTORY.rglob("*"))
        if path.is_file() and path.name not in ("README.md", "SHA256SUMS")
    ]
    (FIXTURE_DIRECTORY / "SHA256SUMS").write_text("".join(lines))


RECORDERS = {
    "exports": record_exports,
    "sqlite": record_sqlite,
    "postgresql": record_postgresql,
    "http": record_http,
    "checksums": record_checksums,
}

if __name__ == "__main__":
    assert archive.FORMAT_VERSION == 1
    subprocess.run(["git", "diff", "--quiet", "5751604", "--", "streamforest"], check=True)
    for recorder_name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            RECORDERS[recorder_name](Path(temporary_directory))
