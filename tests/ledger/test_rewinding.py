"""A branch that is stepped back in place must equal one folded afresh, as a resumed run's is."""

import random

import pytest

from ledger import Ledger, NotAllowed
from ledger.log.branch import Branch
from tests.support.shop import Shop, order


def contents(branch):
    """All that it holds, with the order of its mappings."""
    held = vars(branch) | {"_rewritten": branch.context_texts}
    return {name: list(v.items()) if isinstance(v, dict) else v for name, v in held.items()}


def path_to(replay, offset):
    entry = replay.entries[offset]
    return [*path_to(replay, entry.parent), entry] if offset else [entry]


@pytest.mark.parametrize("seed", range(10))
def test_a_rewound_branch_equals_a_fresh_fold(seed, monkeypatch):
    dice, shop, rewinds, rewind = random.Random(seed), Shop(), [], Branch.rewind
    monkeypatch.setattr(Branch, "rewind", lambda *a: rewinds.append(rewind(*a)) or rewinds[-1])
    tools = [shop.tool(), shop.mail(), shop.tool("notify", undo=False)]

    with Ledger(":memory:", tools) as ledger, ledger.run("trip") as run:
        replay = run._session.replay

        def backtrack(number):
            keep = [effect for effect in run.effects[-2:] if dice.random() < 0.3]
            target = dice.randrange(max(0, run.head - dice.choice([10, 200])), run.head + 1)
            try:
                run.backtrack(target, reason="why", keep=keep)
            except NotAllowed as error:
                assert "cannot be kept" in str(error)  # noqa: PT017

        steps = {
            run.append: 4,
            lambda number: run.set(dice.choice("ab"), number): 2,
            lambda number: run.checkpoint(dice.choice("ab")): 2,
            lambda number: run.call(dice.choice(tools), order(number), call_id=str(number)): 4,
            lambda number: run.child(f"child-{number}").close(): 1,
            lambda number: run.commit(): 1,
            lambda number: run.context(): 3,
            lambda number: run.rewrite([number]): 0.5,
            backtrack: 3,
        }
        for number, step in enumerate(dice.choices(list(steps), steps.values(), k=120)):
            step(number)
            somewhere = replay.locate(dice.randrange(len(replay.entries)))
            here, there = path_to(replay, replay.head), path_to(replay, somewhere)
            assert contents(replay.branch) == contents(Branch(here, {}, replay.message_log))
            on_path = replay.effects_at(somewhere, replay.effects.by_id)
            assert list(on_path) == list(Branch(there, {}, replay.message_log).effects)

            apart = [entry for entry in there if entry not in here]
            assert replay.tree.only_on(somewhere, replay.head) == apart
            landmarks = [entry for entry in apart if entry.kind != "appended"]
            assert replay.tree.landmarks_only_on(somewhere, replay.head) == landmarks
    assert True in rewinds
