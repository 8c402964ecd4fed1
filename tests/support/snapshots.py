"""Comparing a run that is opened from its snapshot with the same run replayed from its start."""

from dataclasses import fields

from ledger.log import contents as c
from ledger.store.journal import Journal


def _plain(records):
    return [
        [getattr(each, field.name) for field in fields(each) if field.name != "known_digest"]
        for each in records
    ]


def _context(last):
    return lambda replay: replay.with_context(last).context(last)


def _questions(whole):
    """All that can be asked of a replay, by name."""
    effects, kinds = whole.effects, {each.kind for each in whole.entries}
    plain = ("head", "profile", "families", "writer", "progress", "unset", "backtracks", "cut_by")
    plain += ("abandoned_children", "told_of_children", "unfollowed", "notes", "labels", "question")
    asked = {name: lambda now, name=name: getattr(now, name) for name in plain}
    for name in effects.views:
        asked[name] = lambda now, name=name: _plain(now.effects.views[name])
    contents = [c.decode(each) for each in whole.entries if each.kind != c.APPENDED]
    for id in ["new", *(getattr(each, "call_id", None) for each in contents)]:
        asked[f"call {id}"] = lambda now, id=id: now.find_call(id)
    for id, record in effects.by_id.items():
        asked[id] = lambda now, id=id: _plain([now.effects.by_id[id]])
        asked[f"made like {id}"] = lambda now, it=record: [
            _plain(now.effects.aimed_at(it.call, target)) for target in it.guarded_targets
        ]
        asked[f"setbacks after {id}"] = lambda now, at=record.offset: _plain(
            now.effects.setbacks_after(at)
        )
    for kind in kinds:
        asked[f"kind {kind}"] = lambda now, kind=kind: list(
            now.entries.backwards(0, len(now.entries), [kind], 2)
        )
    return asked | {
        "rounds": lambda now: vars(now.rounds),
        "marks": lambda now: (now.effects.last_turn, now.effects.warned_at),
        "unsettled": lambda now: _plain(now.effects.unsettled()),
        "effects": lambda now: _plain(now.effects.by_id.values()),
        "landmarks": lambda now: now.tree.landmarks_only_on(now.head, 0),
        "state": lambda now: now.branch.state(),
        "context": _context(None),
        "last message": _context(1),
        "last messages": _context(3),
        "next snapshot": lambda now: now.summary(),
    }


def differences(store, run, random, rounds=3):
    """The questions that the two answer differently.

    One answer may make the replay read more, so each round asks a fresh one in another order.
    """
    whole = Journal.loaded(store, run, lean=False, whole=True).replay
    assert whole.branch  # So that its context comes from the fold of its whole path.
    questions = list(_questions(whole).items())
    expected = {name: ask(whole) for name, ask in questions}
    for _ in range(rounds):
        opened = Journal.loaded(store, run, lean=False).replay
        random.shuffle(questions)
        yield from (name for name, ask in questions[:12] if ask(opened) != expected[name])
