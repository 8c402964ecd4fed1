"""The tables, as they are today. The migrations must arrive at exactly this.

    ledger_events    the log: append-only, and the only source of truth
    ledger_blobs     large contents, named by their SHA-256 within a run
    ledger_runs      each run's id, and derived from its log, its name, parent, hold and question
    ledger_tags      derived: its tags
    ledger_effects   derived: each effect's status, for the audit and the worker (the outbox)
    ledger_claims    derived: the targets of effects of `once` tools, to be found across runs
    ledger_targets   derived: where effects that other runs can meet act, and in what order
    ledger_snapshots a cache: where the replay of a long run can start from
    ledger_spent     the `once="ledger"` targets of purged runs
    ledger_store     one row: the store's id and epoch, which tell a restore from a move
    ledger_holders   leases: the processes that are writing
    ledger_visits    the run that each worker is busy with

The triggers that keep the log append-only are in the migrations.
"""

from typing import Any

import sqlalchemy as sa

REVISION = "0002"
VERSION_TABLE = "ledger_version"

metadata = sa.MetaData()


def _table(name: str, *parts: sa.schema.SchemaItem, long_rows: bool = False) -> sa.Table:
    """SQLite keeps short rows in the index of their key, and long ones apart from it."""
    return sa.Table(name, metadata, *parts, info={"sqlite_with_rowid": long_rows})


def _key(name: str, kind: Any, *foreign: sa.ForeignKey) -> sa.Column[Any]:
    return sa.Column(name, kind, *foreign, primary_key=True, autoincrement=False)


def _run() -> sa.Column[int]:
    return _key("run", sa.BigInteger, sa.ForeignKey("ledger_runs.id", ondelete="CASCADE"))


def _partial_index(name: str, *columns: str, where: sa.TextClause) -> sa.Index:
    return sa.Index(name, *columns, info={"sqlite_where": where, "postgresql_where": where})


@sa.event.listens_for(metadata, "before_create")
def _name_dialect_options(*_: object, **__: object) -> None:
    """Naming a dialect's option imports that dialect, so they wait in `info` until DDL is made."""
    for table in metadata.tables.values():
        table.dialect_kwargs.update(table.info)
        for index in table.indexes:
            index.dialect_kwargs.update(index.info)


ON_HOLD = sa.text("on_hold")
ASKING = sa.text("question IS NOT NULL")

runs = _table(
    "ledger_runs",
    _key("id", sa.BigInteger),
    sa.Column("name", sa.Text, unique=True),
    sa.Column("parent_run", sa.BigInteger),
    sa.Column("parent_offset", sa.Integer),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Column("on_hold", sa.Boolean, nullable=False),
    sa.Column("abandoned", sa.Boolean, nullable=False),
    sa.Column("question", sa.Integer),
    sa.Index("ledger_runs_by_start", "started_at", "id"),
    _partial_index("ledger_runs_asking", "question", where=ASKING),
    _partial_index("ledger_runs_held", "id", where=ON_HOLD),
)

tags = _table(
    "ledger_tags",
    _run(),
    _key("key", sa.Text),
    sa.Column("value", sa.Text, nullable=False),
    sa.Index("ledger_tags_by_value", "value"),
)

# Widest numbers first, so that PostgreSQL pads none. The content last, so that SQLite need not
# read through a long one to reach the rest.
events = _table(
    "ledger_events",
    _run(),
    sa.Column("at", sa.BigInteger, nullable=False),
    _key("offset", sa.Integer),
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
    long_rows=True,
)

blobs = _table(
    "ledger_blobs",
    _run(),
    _key("digest", sa.Text),
    sa.Column("data", sa.LargeBinary, nullable=False),
    long_rows=True,
)

UNSETTLED = sa.text("unresolved OR pending")

effects = _table(
    "ledger_effects",
    _run(),
    _key("offset", sa.Integer),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("tool", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("last_offset", sa.Integer, nullable=False),
    sa.Column("changed_at", sa.BigInteger, nullable=False),
    sa.Column("unresolved", sa.Boolean, nullable=False),
    sa.Column("pending", sa.Boolean, nullable=False),
    _partial_index("ledger_effects_unsettled", "run", where=UNSETTLED),
)

claims = _table(
    "ledger_claims",
    _key("fingerprint", sa.LargeBinary),
    _run(),
    _key("offset", sa.Integer),
)

CONTESTED = sa.text("busy OR doubt")

targets = _table(
    "ledger_targets",
    _run(),
    _key("offset", sa.Integer),
    _key("key", sa.BigInteger),
    sa.Column("turn", sa.BigInteger, nullable=False),
    sa.Column("stands", sa.BigInteger),
    sa.Column("busy", sa.Boolean, nullable=False),
    sa.Column("doubt", sa.Boolean, nullable=False),
    sa.Index("ledger_targets_in_turn", "key", "turn"),
    _partial_index("ledger_targets_contested", "key", "busy", "doubt", where=CONTESTED),
)

snapshots = _table(
    "ledger_snapshots",
    _run(),
    _key("name", sa.Text),
    sa.Column("offset", sa.Integer, nullable=False),
    sa.Column("checksum", sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    long_rows=True,
)

spent = _table(
    "ledger_spent",
    _key("fingerprint", sa.LargeBinary),
    _key("effect", sa.Text),
    sa.Column("tool", sa.Text, nullable=False),
    sa.Column("place", sa.Text, nullable=False),
)

store = _table(
    "ledger_store",
    _key("id", sa.BigInteger),
    sa.Column("epoch", sa.BigInteger, nullable=False),
)

holders = _table(
    "ledger_holders",
    _key("id", sa.Text),
    sa.Column("expires_at", sa.BigInteger, nullable=False),
)

visits = _table(
    "ledger_visits",
    _key("run", sa.BigInteger),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("expires_at", sa.BigInteger, nullable=False),
)
