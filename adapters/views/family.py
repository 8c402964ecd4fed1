"""The runs that a run is tied to, through forks and subagents."""

from ledger import Ledger, RunInfo
from ledger.overview import Overview


def ancestors(ledger: Ledger, run: RunInfo) -> list[RunInfo]:
    """Its parent comes first."""
    found = [run]
    for member in found:  # It grows as it is read.
        found += Overview(ledger).runs_named([member.parent]) if member.parent else []
    return found[1:]


def descendants(ledger: Ledger, run: RunInfo) -> list[RunInfo]:
    found = [run]
    for member in found:
        starts = ledger.iter_events(member.name, kinds=["child_started"])
        ids = dict.fromkeys(each.content.get("run", 0) for each in starts if each.content)
        found += Overview(ledger).runs_with_ids([*ids])
    return found[1:]
