"""The shop's own database. It stands for what you have already, and knows nothing of Ledger."""

import hashlib
import os
import secrets
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

FOLDER = Path("support-data")
TOKENS = FOLDER / "tokens.env"
FOLDER.mkdir(mode=0o700, exist_ok=True)
(FOLDER / ".gitignore").write_text("*\n")

engine = sa.create_engine(
    os.environ.get("SHOP_DB", f"sqlite:///{FOLDER}/shop.db?timeout=30"), pool_pre_ping=True
)

# In refunds and mails, `effect` is the id under which the ledger's audit has the row.
SCHEMA = """
CREATE TABLE users (
    tenant TEXT, name TEXT, role TEXT, token_hash TEXT UNIQUE, PRIMARY KEY (tenant, name));
CREATE TABLE orders (
    tenant TEXT, number INTEGER, customer TEXT, item TEXT, cents INTEGER,
    PRIMARY KEY (tenant, number));
CREATE TABLE refunds (
    tenant TEXT, number INTEGER, cents INTEGER, effect TEXT, PRIMARY KEY (tenant, number));
CREATE TABLE mails (tenant TEXT, customer TEXT, body TEXT, effect TEXT);
CREATE TABLE alerts (id TEXT PRIMARY KEY, tenant TEXT, kind TEXT, effect TEXT)
"""


class User(NamedTuple):
    tenant: str
    name: str
    role: str = "customer"


def sql(statement: str, within: sa.Connection | None = None, **values: Any) -> list[dict[str, Any]]:
    """Run a statement in the given transaction, or else in its own. Values are always bound."""
    if within is None:
        with engine.begin() as connection:
            return sql(statement, connection, **values)
    result = within.execute(sa.text(statement), values)
    return [dict(row) for row in result.mappings()] if result.returns_rows else []


def user_with(token: str) -> User | None:
    rows = sql("SELECT tenant, name, role FROM users WHERE token_hash = :hash", hash=_hash(token))
    return User(**rows[0]) if rows else None


def orders_of(user: User, within: sa.Connection | None = None) -> list[dict[str, Any]]:
    query = """
        SELECT number, item, orders.cents, coalesce(refunds.cents, 0) AS refunded_cents
        FROM orders LEFT JOIN refunds USING (tenant, number)
        WHERE tenant = :tenant AND customer = :name ORDER BY number"""
    return sql(query, within, **user._asdict())


def set_up() -> bool:
    """Make the tables and some sample data, unless they exist. Says whether it did."""
    if sa.inspect(engine).has_table("users"):
        return False
    with engine.begin() as connection, TOKENS.open("w") as tokens:
        for statement in SCHEMA.split(";"):
            sql(statement, connection)
        for tenant, customer, reviewer, item, cents in [
            ("acme", "alice", "rita", "anvil", 4900),
            ("globex", "bob", "ravi", "globe", 1500),
        ]:
            for user in (User(tenant, customer), User(tenant, reviewer, "reviewer")):
                print(f"{user.name.upper()}={add_user(user, connection)}", file=tokens)
            for number in (1, 2, 3):
                add_order(User(tenant, customer), number, item, cents, connection)
    return True


def add_user(user: User, within: sa.Connection | None = None) -> str:
    """Returns the user's token. Only its hash is stored."""
    token = secrets.token_urlsafe()
    insert = "INSERT INTO users VALUES (:tenant, :name, :role, :hash)"
    sql(insert, within, **user._asdict(), hash=_hash(token))
    return token


def add_order(
    user: User, number: int, item: str, cents: int, within: sa.Connection | None = None
) -> None:
    insert = "INSERT INTO orders VALUES (:tenant, :number, :name, :item, :cents)"
    sql(insert, within, **user._asdict(), number=number, item=item, cents=cents)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
