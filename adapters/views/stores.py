"""The store that a person has named: opening it, and showing its name without a password."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ledger import Ledger


def open_existing(db: str, **options: Any) -> Ledger:
    """A mistyped path must not become a new store, and only `migrate` changes the format."""
    Ledger(db, read_only=True).close()
    return Ledger(db, **options)


def short_name(db: str) -> str:
    if "://" not in db:
        return Path(db).name
    url = sa.make_url(db)
    return "/".join(filter(None, [url.host, Path(url.database or "").name]))


def as_option(db: str) -> list[str]:
    """What a printed command needs in order to reach this store. A password is never printed."""
    return ["--db", "URL" if _has_secret(db) else db]


def _has_secret(db: str) -> bool:
    if "://" not in db:
        return False
    url, words = sa.make_url(db), ("password", "secret", "scram_")
    return bool(url.password) or any(each in str(url.query) for each in words)
