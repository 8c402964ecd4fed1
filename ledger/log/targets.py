"""Targets: the names of what effects touch, and when two of them are the same thing."""

from collections.abc import Collection, Iterator
from hashlib import sha256


def overlap(these: Collection[str], those: Collection[str]) -> bool:
    """Whether a name is in both, or one is a folder (`a/b`) that holds another (`a/b/c`)."""
    if not these or not those:
        return False
    left, right = bare(these), bare(those)
    return not ({*left}.isdisjoint(with_folders(right)) and {*right}.isdisjoint(with_folders(left)))


def bare(targets: Collection[str]) -> list[str]:
    return [name.rstrip("/") for name in targets]


def with_folders(names: list[str]) -> Iterator[str]:
    """Each name, and each folder that holds it."""
    for name in names:
        separator = "/"
        while separator:
            yield name
            name, separator, _ = name.rpartition("/")


def fingerprint(target: str) -> bytes:
    """What the store indexes: a target may be too long for an index, or hold a NUL."""
    return sha256(target.encode(errors="surrogatepass")).digest()[:16]
