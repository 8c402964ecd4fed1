"""Targets: the names of what effects touch, and when two of them are the same thing."""

import re
from collections.abc import Collection, Iterator
from hashlib import sha256

_ON_DISK = re.compile(r"[\w-]+:/")


def overlap(these: Collection[str], those: Collection[str]) -> bool:
    """Whether a name is in both, or one is a folder (`a/b`) that holds another (`a/b/c`)."""
    if not these or not those:
        return False
    left, right = bare(these), bare(those)
    return bool({*left} & {*right, *folders_of(right)} or {*right} & {*folders_of(left)})


def is_on_disk(destination: str, target: str) -> bool:
    """Folders nest, so `file:/a/b/c` is one thing whether the destination is `/a` or `/a/b`."""
    return destination.startswith("/") and _ON_DISK.match(target) is not None


def may_be_one(here: str | None, there: str | None) -> bool:
    """An effect with no destination may have acted anywhere."""
    return here is None or there is None or here == there


def meet(
    here: str | None, these: Collection[str], there: str | None, those: Collection[str]
) -> bool:
    """`overlap`, for targets that belong to destinations."""
    if here and there and here != there:
        these = [each for each in these if is_on_disk(here, each)]
        those = [each for each in those if is_on_disk(there, each)]
    return overlap(these, those)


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
