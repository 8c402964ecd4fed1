"""Shared targets, `once` targets that outlive a purge, questions, snapshots, the store's id."""

import secrets
from functools import partial

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    create_tables()
    op.add_column("ledger_runs", sa.Column("question", sa.Integer))
    op.create_index("ledger_runs_by_start", "ledger_runs", ["started_at", "id"])
    asking = sa.text("question IS NOT NULL")
    op.create_index(
        "ledger_runs_asking",
        "ledger_runs",
        ["question"],
        sqlite_where=asking,
        postgresql_where=asking,
    )
    held = sa.text("on_hold")
    op.create_index(
        "ledger_runs_held", "ledger_runs", ["id"], sqlite_where=held, postgresql_where=held
    )
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    for statement in SQLITE_TRIGGERS if on_sqlite else POSTGRESQL_TRIGGERS:
        op.execute(statement)


def create_tables() -> None:
    belongs = partial(sa.ForeignKey, "ledger_runs.id", ondelete="CASCADE")
    op.create_table(
        "ledger_targets",
        sa.Column("run", sa.BigInteger, belongs(), primary_key=True, autoincrement=False),
        sa.Column("offset", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("turn", sa.BigInteger, nullable=False),
        sa.Column("stands", sa.BigInteger),
        sa.Column("busy", sa.Boolean, nullable=False),
        sa.Column("doubt", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("ledger_targets_in_turn", "ledger_targets", ["key", "turn"])
    contested = sa.text("busy OR doubt")
    op.create_index(
        "ledger_targets_contested",
        "ledger_targets",
        ["key", "busy", "doubt"],
        sqlite_where=contested,
        postgresql_where=contested,
    )
    op.create_table(
        "ledger_snapshots",
        sa.Column("run", sa.BigInteger, belongs(), primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("offset", sa.Integer, nullable=False),
        sa.Column("checksum", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "ledger_spent",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        sa.Column("effect", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "ledger_store",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    # A backup from before this migration must come out as the same store, if it is restored.
    eldest = "SELECT id FROM ledger_runs ORDER BY started_at, id LIMIT 1"
    op.execute(f"INSERT INTO ledger_store VALUES (COALESCE(({eldest}), {secrets.randbits(53)}), 0)")


# A purge may take the last event that a machine saw, and must not be taken for a restore.
NEXT_EPOCH = "UPDATE ledger_store SET epoch = epoch + 1;"

SQLITE_TRIGGERS = [
    "CREATE TRIGGER ledger_runs_purged AFTER DELETE ON ledger_runs BEGIN "
    "DELETE FROM ledger_targets WHERE run = OLD.id; "
    f"DELETE FROM ledger_snapshots WHERE run = OLD.id; {NEXT_EPOCH} END"
]

POSTGRESQL_TRIGGERS = [
    "CREATE OR REPLACE FUNCTION ledger_runs_purged() RETURNS trigger LANGUAGE plpgsql "
    f"SET search_path FROM CURRENT AS $$ BEGIN {NEXT_EPOCH} RETURN NULL; END $$",
    "CREATE TRIGGER ledger_runs_purged AFTER DELETE ON ledger_runs "
    "FOR EACH ROW EXECUTE FUNCTION ledger_runs_purged()",
    # Here, it costs no round trip, and no setting outlives the transaction.
    "CREATE OR REPLACE FUNCTION ledger_events_durable() RETURNS trigger LANGUAGE plpgsql AS $$ "
    "BEGIN PERFORM set_config('synchronous_commit', 'on', true); RETURN NULL; END $$",
    "CREATE TRIGGER ledger_events_durable BEFORE INSERT ON ledger_events FOR EACH STATEMENT "
    "WHEN (current_setting('synchronous_commit') = 'off') "
    "EXECUTE FUNCTION ledger_events_durable()",
]
