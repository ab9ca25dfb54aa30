"""The migration from format 1 (release 0.1.0) to format 2."""

import json

from streamforest.storage.migrations.format_2.encoder import migrate_encoder
from streamforest.storage.migrations.format_2.keys import State, name_fields, rename_keys
from streamforest.storage.migrations.format_2.metrics import migrate_metrics
from streamforest.storage.migrations.format_2.model import migrate_model
from streamforest.storage.migrations.format_2.pending import migrate_pending, migrate_rows

SCHEMA_STATEMENTS = [
    "ALTER TABLE streamforest ADD COLUMN format_version INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE streamforest_models RENAME COLUMN marked TO unconfirmed_position",
    "ALTER TABLE streamforest_models RENAME COLUMN attempts TO attempt_count",
    "ALTER TABLE streamforest_models RENAME COLUMN budget TO budget_bytes",
    "ALTER TABLE streamforest_models RENAME COLUMN spread TO spread_members",
    "ALTER TABLE streamforest_models ADD COLUMN host VARCHAR NOT NULL DEFAULT ''",
    "ALTER TABLE streamforest_models ADD COLUMN is_loading BOOLEAN NOT NULL DEFAULT FALSE",
    "ALTER TABLE streamforest_models ADD COLUMN champion_id VARCHAR",
    "ALTER TABLE streamforest_models ADD COLUMN champion_position BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE streamforest_entries RENAME COLUMN model TO model_id",
    "ALTER TABLE streamforest_entries RENAME COLUMN kind TO entry_type",
    """UPDATE streamforest_entries SET entry_type = CASE entry_type
        WHEN 'start' THEN 'state' WHEN 'setup' THEN 'config' WHEN 'hold' THEN 'pending'
        WHEN 'lessons' THEN 'learn' WHEN 'withdrawn' THEN 'aborted' END""",
]


def migrate_state(state: State) -> State:
    """Convert a whole model or a journal entry, which are told apart by their keys."""
    if "model" in state:
        return _migrate_snapshot(state)
    if "encoder" in state:
        return _migrate_config(state)
    retention = name_fields(state["retention"], "now max_seconds max_count max_bytes")
    if "rows" in state:
        rows = migrate_rows(state["rows"], retention["now"])
        return {"rows": rows, "retention": retention, "sources": []}
    return {
        "batches": list(map(_migrate_batch, state["lessons"])),
        "fingerprints": [claim and name_fields(claim, "key digest") for claim in state["claims"]],
        "retention": retention,
        "sources": [],
        "label_update": None,
        "learned_ids": {key: time for b in state["lessons"] for key, time in b["ids"].items()},
    }


def _migrate_snapshot(state: State) -> State:
    records = {}
    for key, (expires_at, digest, reply) in state.get("receipts", {}).items():
        fields = "learned rows_seen accuracy new_columns unknown_ids replayed"
        response = json.dumps(name_fields(json.loads(reply), fields))
        records[key] = {"expires_at": expires_at, "digest": digest, "response": response}
    return {
        "model": migrate_model(state["model"]),
        "config": _migrate_config(state["setup"]),
        "vocabulary": rename_keys(state["glossary"]),
        "metrics": migrate_metrics(state["board"]),
        "pending": migrate_pending(state["pending"]),
        "revision": state["revision"],
        "idempotency_records": records,
    }


def _migrate_config(config: State) -> State:
    return config | {
        "encoder": migrate_encoder(config["encoder"]),
        "label_policy": None,
        "closed_classes": False,
        "removed_classes": [],
        "reset_stats": False,
    }


def _migrate_batch(batch: State) -> State:
    recorded = batch["answers"]
    return name_fields(batch["batch"], "rows labels weights categorical") | {
        "tokens": None,
        "encoder": batch["encoder"] and migrate_encoder(batch["encoder"]),
        "result_fields": {key: batch[key] for key in ("new_columns", "unknown_ids")},
        "strings": rename_keys(batch["texts"]),
        "blocks": list(map(_migrate_batch, batch["parts"])),
        "recorded": recorded and name_fields(recorded, "predicted probabilities baselines votes"),
    }
