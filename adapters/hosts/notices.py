"""Telling a host's model what the user has undone. Its own conversation still has all of it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ledger import Effect, RunView, Status, quote
from ledger.log.changes import net
from ledger.log.lifecycle import UNDO_ENDED
from ledger.messages import NOTICE_HEADING
from ledger.secret_files import shown_args

MAX_BYTES = 9000
"""Claude Code allows 10,000 characters, and Codex about 10,000 bytes."""
_KINDS = ("abandoned", "undo_attempted", "called")


class Notice(NamedTuple):
    text: str
    sources: list[list[int]]


def since(view: RunView, offset: int) -> Notice | None:
    """What people have undone or redone since then, as it now stands."""
    touched = {e.effect for e in view.events(offset, kinds=_KINDS) if e.actor != "agent"}
    if not touched:
        return None
    effects = view.effects()
    by_id = {each.id: each for each in effects}

    def first_of(effect: Effect) -> Effect:
        return first_of(by_id[effect.redoes]) if effect.redoes else effect

    # Of an effect and its redos, the last says how things stand.
    chains = defaultdict(list)
    for each in effects:
        if each.status != Status.FAILED:
            chains[first_of(each).id].append(each)
    undone, redone, standing = [], [], []
    for chain in (each for each in chains.values() if touched & {e.id for e in each}):
        last, known = chain[-1], [each for each in chain if each.offset < offset][-1:]
        was_told_undone = any(
            c.status in UNDO_ENDED and c.offset < offset for e in known for c in e.history
        )
        if last.status in UNDO_ENDED or last.flagged:
            undone += [last] * (not was_told_undone)
            standing += [e for e in chain if _stands(e) and not was_told_undone]
        elif last.redoes and was_told_undone:
            redone.append(last)
    if not (undone or redone):
        return None
    prompts = _prompts_of(view, undone)
    parts = [
        ("These still stand, since they could not be undone:", list(map(_flag, standing))),
        ("The user undid your work for these requests:", [quote(e, 200) for e in prompts.values()]),
        *_changes(undone),
        (
            "The user brought back your changes to:",
            [quote(n) for e in redone for n in e.result["changed"]],
        ),
    ]
    sources = [
        *prompts,
        *(c.offset for each in (*undone, *redone, *standing) for c in each.history),
    ]
    return Notice(_fitted(parts), [[view.id, each] for each in sorted(set(sources))])


def _stands(effect: Effect) -> bool:
    """An unknown program is not worth the model's attention."""
    stays = any(each.action in ("left", "outside") for each in effect.undo_changes)
    return stays or (effect.flagged and not effect.only_unknown)


def _flag(effect: Effect) -> str:
    call = f"{effect.tool}({quote(shown_args(effect.args), 200)})"
    return f"{call}: {quote(effect.error or effect.status)}"


def _prompts_of(view: RunView, effects: list[Effect]) -> dict[int, str]:
    starts = [each.offset + 1 for each in view.events(kinds=["checkpointed"])]
    own = {max((e for e in starts if e < effect.offset), default=0) for effect in effects}
    said = {offset: view.event(offset).content for offset in sorted(own - {0})}
    return {at: each.get("content", "") for at, each in said.items() if isinstance(each, dict)}


def _changes(effects: list[Effect]) -> Iterator[tuple[str, list[str]]]:
    in_order = sorted(effects, key=lambda each: -each.offset)
    changes = net(change for each in in_order for change in each.undo_changes)
    held = (e for e in effects if e.status not in UNDO_ENDED and isinstance(e.result, dict))
    still_changed = {name for each in held for name in each.result.get("changed", ())}
    changes = [each for each in changes if each.name not in still_changed]
    titles = {
        "restored": "These are as they were before that. Read them again before you edit them:",
        "removed": "These are gone:",
        "kept": "These were kept as they are:",
    }
    for action, title in titles.items():
        yield title, [quote(each.name) for each in changes if each.action == action]


def _fitted(parts: list[tuple[str, list[str]]]) -> str:
    """Each part may use half of the room that is left, so that no part crowds out the rest."""
    sections, room = [NOTICE_HEADING], MAX_BYTES - len(NOTICE_HEADING) - 150 * len(parts)
    for title, items in (each for each in parts if each[1]):
        lines, share = [], room // 2
        for item in (items := list(dict.fromkeys(items))):
            if (size := len(item.encode(errors="replace")) + 3) > share:
                break
            lines.append(f"- {item}")
            share, room = share - size, room - size
        more = [f"- and {len(items) - len(lines)} more"] * (len(lines) < len(items))
        sections.append("\n".join([title, *lines, *more]))
    return "\n\n".join(sections)
