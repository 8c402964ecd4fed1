"""Following a branch from an event to the run's start."""

import pytest

from ledger import InvalidValue


def test_a_walk_passes_through_a_backtrack_to_its_target(ledger, run):
    run.append("kept")
    run.checkpoint("here")
    run.append("abandoned")
    left = run.head
    run.backtrack("here", reason="")
    run.append("live")
    log = ledger.events(run.name)

    def messages(offset):
        return [e.content for e in log[offset].walk_back(log) if e.kind == "appended"]

    assert (messages(run.head), messages(left)) == (["live", "kept"], ["abandoned", "kept"])
    assert list(log[0].walk_back(log)) == [log[0]]
    assert list(log[run.head].walk_back(log))[-1] == log[0]


@pytest.mark.parametrize("part", [slice(1, None), slice(-1, None), slice(None, None, 2)])
def test_a_walk_refuses_a_part_of_the_log(ledger, run, part):
    for word in "abc":
        run.append(word)
    log = ledger.events(run.name)
    with pytest.raises(InvalidValue, match="all of a run's events"):
        list(log[-1].walk_back(log[part]))
