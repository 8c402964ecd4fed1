"""Draw the diagrams of docs/reference/statuses.md from the table of an effect's moves.

Run `python -m docs.draw_statuses` after changing that table. Every move in it reaches the page:
an ordinary one as an arrow, and any other in a row of the table that follows the diagrams.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ledger.log.lifecycle import Status, moves

PAGE = Path(__file__).parent / "reference" / "statuses.md"
MARKER = "<!-- docs/draw_statuses.py writes the rest. -->\n"

Move = tuple[str, str, str]
"""The kind of event, the status before it and the status after it."""

NEW = "[*]"  # Mermaid's name for the start, where the effect has no status yet.
OPEN = {"running", "in_doubt", "undoing", "undo_in_doubt"}
RARE_KINDS = {"restored", "effect_erased", "kept"}

# Where a verdict leads when no other attempt or restore has a say.
USUAL_RESULTS = {
    "happened": {"applied", "undone"},
    "partly_happened": {"partial", "partly_undone"},
    "nothing_happened": {"failed", "queued", "undo_failed"},
    "doubted": {"in_doubt", "undo_in_doubt"},
}

BEFORE, STOPPING, SENDING, UNDOING = "Before sending", "Giving up", "Sending", "Undoing"

RARE_INTRODUCTION = """\
A verdict can arrive late, or contradict an earlier attempt's. A restore, an erasure or `keep=` can
also change a status. Each row allows a move from any status on the left to any on the right."""


def all_moves() -> list[Move]:
    """In the order of the statuses, since Mermaid puts those that it meets first at the top."""
    rank = [NEW, *Status].index
    unique = {
        (kind, str(old or NEW), str(new)) for kind, old, new in moves() if new != Status.ADOPTED
    }
    return sorted(unique, key=lambda move: (rank(move[1]), rank(move[2]), move[0]))


def diagram_of(kind: str, old: str, new: str) -> str | None:
    """The title of the diagram that shows this move, or None if it is too rare to draw."""
    is_verdict = kind in USUAL_RESULTS
    if kind in RARE_KINDS or (is_verdict and (old not in OPEN or new not in USUAL_RESULTS[kind])):
        return None
    if "undo" in new:
        return UNDOING
    if is_verdict or kind == "attempted":
        return SENDING
    return STOPPING if {old, new} & {"failed", "discarded"} else BEFORE


def diagram(shown: Iterable[Move]) -> str:
    labels = defaultdict(list)
    for kind, old, new in shown:
        labels[old, new].append(kind)
    arrows = [f"    {old} --> {new}: {', '.join(kinds)}" for (old, new), kinds in labels.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", *arrows, "```"])


def table(listed: Iterable[Move]) -> str:
    """One row for each kind of event and each set of statuses that have the same results."""
    results, rows = defaultdict(list), defaultdict(list)
    for kind, old, new in listed:
        results[kind, old].append(new)
    for (kind, old), reached in results.items():
        rows[kind, tuple(reached)].append(old)
    lines = ["| Event | From | To |", "| --- | --- | --- |"]
    for (kind, news), olds in sorted(rows.items()):
        cells = (", ".join(f"`{name}`" for name in names) for names in ([kind], olds, news))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def page() -> str:
    """The page as it should be: its own text down to the marker, and then the drawings."""
    by_title = defaultdict(list)
    for move in all_moves():
        by_title[diagram_of(*move)].append(move)
    parts = [PAGE.read_text().partition(MARKER)[0] + MARKER.strip()]
    for title in (BEFORE, SENDING, UNDOING, STOPPING):
        parts += [f"## {title}", diagram(by_title[title])]
    parts += ["## Rare moves", RARE_INTRODUCTION, table(by_title[None])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
