"""The migrations arrive at the schema that the code declares."""

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

import ledger.migrations
from ledger import Ledger
from ledger.store import schema

pytestmark = pytest.mark.migrates


def describe(engine):
    """Every table as the database itself reports it."""
    inspector = sa.inspect(engine)

    def table(name):
        found = [
            inspector.get_columns(name),
            inspector.get_pk_constraint(name),
            inspector.get_foreign_keys(name),
            inspector.get_unique_constraints(name),
            inspector.get_table_options(name),
        ]
        for index in inspector.get_indexes(name):
            conditions = index.pop("dialect_options", {})
            found.append((index, {key: str(value) for key, value in conditions.items()}))
        return repr(found)

    return {name: table(name) for name in inspector.get_table_names()}


def test_the_migrated_schema_equals_the_declared_one(where, sql, request, tmp_path):
    Ledger(where).close()
    migrated = describe(sql.engine)
    del migrated[schema.VERSION_TABLE]

    other = f"sqlite:///{tmp_path / 'declared.db'}"
    if not where.startswith("sqlite"):
        other = request.getfixturevalue("new_postgres")()
    declared = sa.create_engine(other, poolclass=sa.NullPool)
    schema.metadata.create_all(declared)

    assert migrated == describe(declared)
    assert set(migrated) == set(schema.metadata.tables)


def test_the_declared_revision_is_the_last_migration():
    assert ScriptDirectory(ledger.migrations.__path__[0]).get_heads() == [schema.REVISION]
