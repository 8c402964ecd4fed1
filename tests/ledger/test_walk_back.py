"""Following a branch from an event to the run's start."""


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
