"""What a snapshot leaves out of a replay, and how to get it."""

import sys
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable
from zlib import crc32


class Past:
    """It knows the names of all that was left out, such as call ids, by their checksums.

    So a new name, which is what nearly every call asks about, needs no look at the log. Two names
    with one checksum only cost a needless fold.
    """

    def __init__(self) -> None:
        self.keys = array("I")
        """Sorted, and empty once nothing is left out."""
        self._fold: Callable[[], None] | None = None

    def leave_out(self, keys: bytes, fold: Callable[[], None]) -> None:
        self.keys, self._fold = _little_endian(array("I", keys)), fold

    @property
    def is_left_out(self) -> bool:
        return self._fold is not None

    def fold(self) -> None:
        if fold := self._fold:
            fold()

    def fold_for(self, key: str) -> None:
        """Fold the whole log if it may hold something of this name that was left out."""
        if (keys := self.keys) and _has(keys, _checksum(key)):
            self.fold()

    def forget(self) -> None:
        self.keys, self._fold = array("I"), None

    def keys_with(self, more: Iterable[str]) -> bytes:
        keys, new = array("I", self.keys), sorted(set(map(_checksum, more)))
        if not keys:
            keys.extend(new)
        else:
            for each in (each for each in new if not _has(keys, each)):
                keys.insert(bisect_left(keys, each), each)
        return _little_endian(keys).tobytes()


def _checksum(key: str) -> int:
    return crc32(key.encode(errors="surrogatepass"))


def _has(keys: "array[int]", checksum: int) -> bool:
    return (at := bisect_left(keys, checksum)) < len(keys) and keys[at] == checksum


def _little_endian(keys: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        keys.byteswap()
    return keys
