"""Targets: the names of what effects touch, and when two of them are the same thing."""

from collections.abc import Collection
from hashlib import sha256


def overlap(these: Collection[str], those: Collection[str]) -> bool:
    """Whether a name is in both, or one is a folder (`a/b`) that holds another (`a/b/c`)."""
    if not these or not those:
        return False
    left, right = ({name.rstrip("/") for name in names} for names in (these, those))
    return _any_within(left, right) or _any_within(right, left)


def _any_within(names: set[str], folders: set[str]) -> bool:
    for name in names:
        separator = "/"
        while separator:
            if name in folders:
                return True
            name, separator, _ = name.rpartition("/")
    return False


def fingerprint(target: str) -> bytes:
    """What the store indexes: a target may be too long for an index, or hold a NUL."""
    return sha256(target.encode(errors="surrogatepass")).digest()[:16]
