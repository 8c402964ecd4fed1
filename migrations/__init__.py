"""The history of the schema, for alembic. A released revision is never edited."""
