"""The schema of the journal's database."""

import sqlalchemy as sql

METADATA = sql.MetaData()
HEADER = sql.Table(
    "streamforest",
    METADATA,
    sql.Column("identity", sql.String, nullable=False),
    sql.Column("format_version", sql.Integer, nullable=False),
)
MODELS = sql.Table(
    "streamforest_models",
    METADATA,
    sql.Column("id", sql.String, primary_key=True),
    sql.Column("name", sql.String, unique=True),  # Null from deletion until its data is purged.
    sql.Column("writer", sql.String),
    sql.Column("position", sql.BigInteger, nullable=False),
    sql.Column("unconfirmed_position", sql.BigInteger, nullable=False),
    sql.Column("attempt_count", sql.BigInteger, nullable=False),
    sql.Column("budget_bytes", sql.BigInteger, nullable=False),
    sql.Column("replicas", sql.BigInteger, nullable=False),
    sql.Column("spread_members", sql.Boolean, nullable=False),
    sql.Column("host", sql.String, nullable=False),
    sql.Column("is_loading", sql.Boolean, nullable=False),
    sql.Column("champion_id", sql.String),
    sql.Column("champion_position", sql.BigInteger, nullable=False),
)
ENTRIES = sql.Table(
    "streamforest_entries",
    METADATA,
    sql.Column("model_id", sql.String, primary_key=True),
    sql.Column("position", sql.BigInteger, primary_key=True),
    sql.Column("entry_type", sql.String, nullable=False),
    sql.Column("payload", sql.LargeBinary, nullable=False),
)
# A champion's losses on the rows of a LEARN entry, which are known only after it is applied.
LOSSES = sql.Table(
    "streamforest_losses",
    METADATA,
    sql.Column("model_id", sql.String, primary_key=True),
    sql.Column("position", sql.BigInteger, primary_key=True),
    sql.Column("payload", sql.LargeBinary, nullable=False),
)
KEYS = sql.Table(
    "streamforest_keys",
    METADATA,
    sql.Column("model_id", sql.String, primary_key=True),
    sql.Column("key", sql.String, primary_key=True),
    # A key can be used again after a rollback, and a later rollback can restore the earlier use.
    sql.Column("position", sql.BigInteger, primary_key=True),
    sql.Column("digest", sql.String, nullable=False),
    sql.Column("expires_at", sql.Double, nullable=False),
    sql.Column("response", sql.LargeBinary, nullable=False),
    sql.Column("scope", sql.SmallInteger, nullable=False),
    sql.Index("streamforest_keys_by_expiry", "model_id", "expires_at"),
)
