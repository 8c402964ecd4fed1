"""Where a run stood when its model asked for the calls that are being made."""

from weakref import WeakKeyDictionary

from ledger import Run

_LATEST = WeakKeyDictionary[Run, tuple[str, int]]()


def decided_at(run: Run, reply: str | None) -> int | None:
    """The head before the reply's first call. The others were asked for without its result."""
    if reply is None:
        return None
    if _LATEST.get(run, ("", 0))[0] != reply:
        _LATEST[run] = reply, run.head
    return _LATEST[run][1]
