"""Runs as JSON Lines: a header, then each run with its events and blobs, then an end mark.

Events keep their exact content and seals, so the copy has the hashes that the original had.
"""

import base64
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ledger.errors import InvalidValue, StoreError
from ledger.log import codec
from ledger.log.chain import Chain
from ledger.log.replay import name_of
from ledger.store.claims import PurgedClaim
from ledger.store.journal import Journal
from ledger.store.maintenance.verify import PROGRESS_STEP, Progress
from ledger.store.permissions import private
from ledger.store.store import Store

FORMAT, VERSION = "ghostless-ledger", 2
BLOB_PIECE_BYTES = 2**20


@contextmanager
def destination(file: str | os.PathLike[str] | TextIO) -> Iterator[TextIO]:
    """Yields the given stream, or a new file that is removed unless it is written to the end."""
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    try:
        stream = open(path := Path(file), "x", encoding="ascii", opener=private)  # noqa: SIM115
    except OSError as error:
        raise InvalidValue(f"Cannot create {file}: {error.strerror}. Name a new file.") from None
    try:
        with stream:
            yield stream
    except BaseException:
        path.unlink()
        raise


def export_runs(
    store: Store,
    runs: Sequence[int],
    spent: Sequence[PurgedClaim],
    file: TextIO,
    progress: Progress,
) -> list[str]:
    def write(type: str, **fields: Any) -> None:
        file.write(codec.dumps({"type": type, **fields}) + "\n")

    write("header", format=FORMAT, version=VERSION)
    names, events = [], 0
    for run in runs:
        write("run", id=run)
        chain = Chain(run)
        for entry, seal in store.sealed(run):
            if problem := chain.extend(entry, seal):
                raise _damaged(chain, problem)
            seals = {name: value and value.hex() for name, value in seal._asdict().items()}
            write("event", **entry._asdict() | {"on_branch": bool(entry.on_branch)}, **seals)
            if not chain.length % PROGRESS_STEP:
                progress(PROGRESS_STEP)
        if problem := chain.finish() if chain.length else "its events are gone":
            raise _damaged(chain, problem)
        for digest in chain.blobs:
            if (data := store.blob(run, digest)) is None:
                raise _damaged(chain, f"blob {digest} is missing")
            for start in range(0, len(data) or 1, BLOB_PIECE_BYTES):
                piece = base64.b64encode(data[start : start + BLOB_PIECE_BYTES]).decode()
                write("blob", digest=digest, data=piece)
        progress(chain.length % PROGRESS_STEP)
        names.append(name_of(run, chain.profile.name))
        events += chain.length
    for each in spent:
        write("spent", effect=each.effect, tool=each.tool, place=each.place)
    write("end", runs=len(names), events=events)
    return names


def _damaged(chain: Chain, problem: str) -> StoreError:
    return StoreError(
        f"Run {name_of(chain.run, chain.profile.name)!r} cannot be exported: {problem}. Unless it "
        "was erased or purged just now, restore a backup."
    )


def with_what_forks_need(store: Store, runs: Iterable[int]) -> list[int]:
    """A fork's state begins in its parent's log, so the parent stands in for it."""

    def top(run: int) -> int:
        parent = store.parent_of(run)
        is_in_fork = parent is not None and Journal.loaded(store, run).replay.profile.forks
        return top(parent) if parent and is_in_fork else run

    return list(dict.fromkeys(map(top, runs)))
