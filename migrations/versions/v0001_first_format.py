"""The first format: the log, its derived tables, and the triggers that keep it append-only."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

HEADER = (
    *("run", '"offset"', "parent", "kind", "version", "on_branch", "at", "actor"),
    *("effect", "attempt", "status", "id", "hash"),
)


def upgrade() -> None:
    create_tables()
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    for statement in sqlite_triggers() if on_sqlite else postgresql_triggers():
        op.execute(statement)


def run() -> sa.Column[int]:
    belongs = sa.ForeignKey("ledger_runs.id", ondelete="CASCADE")
    return sa.Column("run", sa.BigInteger, belongs, primary_key=True, autoincrement=False)


def create_tables() -> None:
    op.create_table(
        "ledger_runs",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, unique=True),
        sa.Column("parent_run", sa.BigInteger),
        sa.Column("parent_offset", sa.Integer),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("on_hold", sa.Boolean, nullable=False),
        sa.Column("abandoned", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "ledger_tags",
        run(),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("ledger_tags_by_value", "ledger_tags", ["value"])
    op.create_table(
        "ledger_events",
        run(),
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
    op.create_table(
        "ledger_blobs",
        run(),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "ledger_effects",
        run(),
        sa.Column("offset", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("last_offset", sa.Integer, nullable=False),
        sa.Column("changed_at", sa.BigInteger, nullable=False),
        sa.Column("unresolved", sa.Boolean, nullable=False),
        sa.Column("pending", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    unsettled = sa.text("unresolved OR pending")
    op.create_index(
        "ledger_effects_unsettled",
        "ledger_effects",
        ["run"],
        sqlite_where=unsettled,
        postgresql_where=unsettled,
    )
    op.create_table(
        "ledger_claims",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        run(),
        sa.Column("offset", sa.Integer, primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "ledger_holders",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "ledger_visits",
        sa.Column("run", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )


# Two changes are let through. An erasure keeps the header and swaps the content and salt for
# the digest. A purge deletes a settled run's row, which takes all its events with it.

APPEND_ONLY = "ledger events are append-only"
SETTLED_ONLY = "only a settled run can be purged"


def columns(row: str) -> str:
    return ", ".join(f"{row}.{column}" for column in HEADER)


def not_an_erasure(differs: str) -> str:
    return (
        f"({columns('NEW')}) {differs} ({columns('OLD')}) OR OLD.content IS NULL "
        "OR NEW.content IS NOT NULL OR NEW.salt IS NOT NULL OR NEW.digest IS NULL"
    )


RUN_EXISTS = "EXISTS (SELECT 1 FROM ledger_runs WHERE id = OLD.run)"
UNSETTLED = (
    "EXISTS (SELECT 1 FROM ledger_effects WHERE run = OLD.id "
    "AND (unresolved OR pending OR status = 'staged'))"
)


def sqlite_triggers() -> list[str]:
    def refuse(name: str, on: str, when: str, why: str = APPEND_ONLY) -> str:
        return (
            f"CREATE TRIGGER {name} BEFORE {on} WHEN {when} BEGIN SELECT RAISE(ABORT, '{why}'); END"
        )

    # REPLACE deletes without firing delete triggers, so it is caught as an insert or update.
    event_exists = (
        'EXISTS (SELECT 1 FROM ledger_events WHERE run = NEW.run AND "offset" = NEW."offset") '
        "OR EXISTS (SELECT 1 FROM ledger_events WHERE rowid = NEW.rowid)"
    )
    name_taken = "EXISTS (SELECT 1 FROM ledger_runs WHERE name = NEW.name AND id != NEW.id)"
    # Foreign keys are off unless a connection asks for them, so the cascade is spelt out.
    cascade = " ".join(
        f"DELETE FROM ledger_{table} WHERE run = OLD.id;"
        for table in ("events", "blobs", "tags", "effects", "claims")
    )
    changed = f"NEW.rowid != OLD.rowid OR {not_an_erasure('IS NOT')}"
    return [
        refuse("ledger_events_update", "UPDATE ON ledger_events", changed),
        refuse("ledger_events_replace", "INSERT ON ledger_events", event_exists),
        refuse("ledger_events_delete", "DELETE ON ledger_events", RUN_EXISTS),
        refuse("ledger_runs_update", "UPDATE ON ledger_runs", f"NEW.id != OLD.id OR {name_taken}"),
        refuse("ledger_runs_replace", "INSERT ON ledger_runs", name_taken),
        refuse("ledger_runs_delete", "DELETE ON ledger_runs", UNSETTLED, SETTLED_ONLY),
        f"CREATE TRIGGER ledger_runs_purge AFTER DELETE ON ledger_runs BEGIN {cascade} END",
    ]


def postgresql_triggers() -> list[str]:
    def refuse(name: str, on: str, when: str, why: str = APPEND_ONLY) -> list[str]:
        each = "STATEMENT" if on.startswith("TRUNCATE") else "ROW"
        return [
            f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql "
            f"SET search_path FROM CURRENT AS $$ BEGIN IF {when} THEN "
            f"RAISE integrity_constraint_violation USING MESSAGE = '{why}'; END IF; "
            "RETURN COALESCE(NEW, OLD); END $$",
            f"CREATE TRIGGER {name} BEFORE {on} FOR EACH {each} EXECUTE FUNCTION {name}()",
        ]

    changed = not_an_erasure("IS DISTINCT FROM")
    return [
        *refuse("ledger_events_update", "UPDATE ON ledger_events", changed),
        *refuse("ledger_events_delete", "DELETE ON ledger_events", RUN_EXISTS),
        *refuse("ledger_events_truncate", "TRUNCATE ON ledger_events", "true"),
        *refuse("ledger_runs_delete", "DELETE ON ledger_runs", UNSETTLED, SETTLED_ONLY),
    ]
