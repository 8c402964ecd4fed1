"""Targets: the names of what effects touch, and when two of them are the same thing."""

from collections.abc import Collection, Iterator
from hashlib import sha256


def overlap(these: Collection[str], those: Collection[str]) -> bool:
    """Whether a name is in both, or one is a folder (`a/b`) that holds another (`a/b/c`)."""
    if not these or not those:
        return False
    left, right = bare(these), bare(those)
    return bool({*left} & {*right, *folders_of(right)} or {*right} & {*folders_of(left)})


def bare(targets: Collection[str]) -> list[str]:
    return [name.rstrip("/") for name in targets]


def folders_of(names: list[str]) -> Iterator[str]:
    for name in names:
        while "/" in name:
            name = name.rpartition("/")[0]
            yield name


def fingerprint(target: str) -> bytes:
    """What the store indexes: a target may be too long for an index, or hold a NUL."""
    return sha256(target.encode(errors="surrogatepass")).digest()[:16]
