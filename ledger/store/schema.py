"""The tables, as they are today. The migrations must arrive at exactly this.

    ledger_events    the log: append-only, and the only source of truth
    ledger_blobs     large contents, named by their SHA-256 within a run
    ledger_runs      each run's id, and derived from its log, its name, parent and hold
    ledger_tags      derived: its tags
    ledger_effects   derived: each effect's status, for the audit and the worker (the outbox)
    ledger_claims    derived: the targets of effects of `once` tools, to be found across runs
    ledger_targets   derived: where effects that other runs can meet act, and in what order
    ledger_spent     the `once="ledger"` targets of purged runs
    ledger_store     one row: the store's id and epoch, which tell a restore from a move
    ledger_holders   leases: the processes that are writing
    ledger_visits    the run that each worker is busy with

The triggers that keep the log append-only are in the migrations.
"""

import sqlalchemy as sa

REVISION = "0002"
VERSION_TABLE = "ledger_version"

metadata = sa.MetaData()


def _run() -> sa.Column[int]:
    belongs = sa.ForeignKey("ledger_runs.id", ondelete="CASCADE")
    return sa.Column("run", sa.BigInteger, belongs, primary_key=True, autoincrement=False)


runs = sa.Table(
    "ledger_runs",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, unique=True),
    sa.Column("parent_run", sa.BigInteger),
    sa.Column("parent_offset", sa.Integer),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Column("on_hold", sa.Boolean, nullable=False),
    sa.Column("abandoned", sa.Boolean, nullable=False),
    sqlite_with_rowid=False,
)

tags = sa.Table(
    "ledger_tags",
    metadata,
    _run(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sa.Index("ledger_tags_by_value", "value"),
    sqlite_with_rowid=False,
)

# Widest numbers first, so that PostgreSQL pads none. The content last, so that SQLite need not
# read through a long one to reach the rest.
events = sa.Table(
    "ledger_events",
    metadata,
    _run(),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("offset", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("parent", sa.Integer),
    sa.Column("attempt", sa.Integer),
    sa.Column("version", sa.SmallInteger, nullable=False),
    sa.Column("on_branch", sa.Boolean, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("effect", sa.Text),
    sa.Column("status", sa.Text),
    sa.Column("id", sa.LargeBinary, nullable=False),
    sa.Column("salt", sa.LargeBinary),
    sa.Column("digest", sa.LargeBinary),
    sa.Column("hash", sa.LargeBinary, nullable=False),
    sa.Column("content", sa.Text),
)

blobs = sa.Table(
    "ledger_blobs",
    metadata,
    _run(),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

UNSETTLED = sa.text("unresolved OR pending")

effects = sa.Table(
    "ledger_effects",
    metadata,
    _run(),
    sa.Column("offset", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("tool", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("last_offset", sa.Integer, nullable=False),
    sa.Column("changed_at", sa.BigInteger, nullable=False),
    sa.Column("unresolved", sa.Boolean, nullable=False),
    sa.Column("pending", sa.Boolean, nullable=False),
    sa.Index("ledger_effects_unsettled", "run", sqlite_where=UNSETTLED, postgresql_where=UNSETTLED),
    sqlite_with_rowid=False,
)

claims = sa.Table(
    "ledger_claims",
    metadata,
    sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
    _run(),
    sa.Column("offset", sa.Integer, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

CONTESTED = sa.text("busy OR doubt")

targets = sa.Table(
    "ledger_targets",
    metadata,
    _run(),
    sa.Column("offset", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("turn", sa.BigInteger, nullable=False),
    sa.Column("stands", sa.BigInteger),
    sa.Column("busy", sa.Boolean, nullable=False),
    sa.Column("doubt", sa.Boolean, nullable=False),
    sa.Index("ledger_targets_in_turn", "key", "turn"),
    sa.Index(
        "ledger_targets_contested",
        *("key", "busy", "doubt"),
        sqlite_where=CONTESTED,
        postgresql_where=CONTESTED,
    ),
    sqlite_with_rowid=False,
)

spent = sa.Table(
    "ledger_spent",
    metadata,
    sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
    sa.Column("effect", sa.Text, primary_key=True),
    sa.Column("tool", sa.Text, nullable=False),
    sa.Column("place", sa.Text, nullable=False),
    sqlite_with_rowid=False,
)

store = sa.Table(
    "ledger_store",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

holders = sa.Table(
    "ledger_holders",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("expires_at", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

visits = sa.Table(
    "ledger_visits",
    metadata,
    sa.Column("run", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("expires_at", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
