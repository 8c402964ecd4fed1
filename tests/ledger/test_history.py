"""Messages, values, checkpoints and the tree that backtracks make of them."""

import pytest

from ledger import BehindBarrier, InvalidValue, RunClosed, UnknownCheckpoint, UnknownRun
from tests.support.shop import order

AWKWARD = [
    {"role": "user", "content": "nul \x00, lone \ud800, emoji 🧾, 漢字, quotes '\"\\ %s ?"},
    {"z": 1, "a": [1.0, 1, True, None, -0.0, 1e300, 2**80], "\ud800\x00": {}},
    "just text",
    None,
]


def test_state_survives_reopening_exactly(connect):
    with connect() as ledger, ledger.run("trip") as run:
        offsets = [run.append(message) for message in AWKWARD]
        for number, value in enumerate(AWKWARD):
            run.set(f"\x00{number}", value)
        run.set("count", 1)
        run.set("count", 2)
    state = connect().run("trip").state
    assert offsets == sorted(set(offsets))
    assert repr(state.messages) == repr(AWKWARD)
    assert repr(state.values) == repr({f"\x00{n}": v for n, v in enumerate(AWKWARD)} | {"count": 2})


def test_awkward_text_survives_in_notes_arguments_results_and_reasons(connect, shop):
    text = AWKWARD[0]["content"]
    with connect() as ledger, ledger.run("trip") as run:
        run.note(text)
        run.call(shop.tool(undo=False), order(text), call_id=text).unwrap()
        run.backtrack("start", reason=text)
        context = run.context()
    run = connect().run("trip")
    assert (run.notes, run.context()) == ([text], context)
    assert (run.effects[0].args["order"], run.effects[0].result) == (text, {"id": f"charge-{text}"})


def test_mutating_what_was_logged_or_read_changes_nothing(ledger, run, shop):
    message, value = {"parts": ["a"]}, {"list": [1]}
    run.append(message)
    run.set("key", value)
    outcome = run.call(shop.tool(), order(7))
    message["parts"].append("b")
    value["list"].clear()
    run.state.messages[0]["parts"].append("c")
    run.state.messages.clear()
    run.state.values["key"]["list"].append(2)
    run.context()[0]["parts"].append("d")
    run.notes.append("x")
    outcome.result["id"] = outcome.effect.result["id"] = outcome.effect.args["order"] = "other"

    assert run.state.messages == run.context() == [{"parts": ["a"]}]
    assert run.state.values == {"key": {"list": [1]}}
    assert run.state == ledger.state("trip")
    assert (run.notes, run.effects[0].args["order"]) == ([], "7")
    assert run.effects[0].result == {"id": "charge-7"}


def test_a_backtrack_rewinds_state_and_keeps_every_branch_readable(ledger, run):
    run.append("a")
    run.set("plan", 1)
    fork = run.checkpoint("fork")
    tip = run.append("b")
    run.set("plan", 2)
    run.note("b was wrong")
    before = ledger.events("trip")

    assert run.backtrack("fork", reason="wrong").target == fork
    run.append("c")

    assert (run.state.messages, run.state.values) == (["a", "c"], {"plan": 1})
    assert run.state_at(tip).messages == ledger.state("trip", tip).messages == ["a", "b"]
    assert run.notes == ["b was wrong"]
    events = ledger.events("trip")
    assert events[: len(before)] == before
    assert [(e.kind, e.parent) for e in events[len(before) :]] == [
        ("backtracked", fork),
        ("appended", len(before)),
    ]


def test_a_checkpoint_is_one_small_event(ledger, run):
    run.append("x" * 100_000)
    offset = run.checkpoint("here")
    assert [event.content for event in ledger.events("trip")[offset:]] == [{"label": "here"}]


def test_an_offset_off_the_branch_means_where_the_head_was(run):
    run.append("a")
    noted = run.note("aside")
    run.append("b")
    assert run.state_at(noted).messages == ["a"]
    run.backtrack(noted, reason="")
    assert run.state.messages == ["a"]


def test_a_reused_label_means_the_latest_on_this_path_else_anywhere(run):
    run.append("a")
    run.checkpoint("step")
    middle = run.append("b")
    run.checkpoint("step")
    run.append("c")
    run.backtrack(middle, reason="")
    run.backtrack("step", reason="")
    assert run.state.messages == ["a"]
    run.backtrack("start", reason="")
    assert (run.state.messages, run.checkpoints) == ([], {"start": 0})
    run.backtrack("step", reason="")
    assert run.state.messages == ["a", "b"]


@pytest.mark.parametrize("target", ["choose-flihgt", 999, -1, True, None])
def test_an_unknown_checkpoint_lists_the_known_ones(run, target):
    run.checkpoint("choose-flight")
    with pytest.raises(UnknownCheckpoint, match='"start", "choose-flight"'):
        run.backtrack(target, reason="")


def test_no_backtrack_crosses_a_barrier(run, shop):
    run.append("a")
    elsewhere = run.append("dropped")
    run.backtrack(elsewhere - 1, reason="")
    run.call(shop.tool(), order(1))
    run.checkpoint("paid", barrier=True)
    run.append("b")
    for target in ("start", elsewhere):
        with pytest.raises(BehindBarrier, match="'paid'"):
            run.backtrack(target, reason="")
    run.backtrack("paid", reason="")
    assert (run.state.messages, shop.saw) == (["a"], ["charge 1"])


def test_a_refused_value_is_named_by_its_path_and_logs_nothing(ledger, run):
    before = ledger.events("trip")
    with pytest.raises(InvalidValue, match=r"message\['content'\]\[1\] is a tuple"):
        run.append({"content": [0, (1, 2)]})
    with pytest.raises(InvalidValue, match=r"values\['k'\]\['n'\] is nan"):
        run.set("k", {"n": float("nan")})
    with pytest.raises(InvalidValue, match=r"messages\[0\] is of type bytes"):
        run.rewrite([b"x"])
    assert ledger.events("trip") == before


def test_rewrite_replaces_the_context_and_nothing_else(ledger, run):
    run.append("a")
    run.append("b")
    run.checkpoint("long")
    rewritten = run.rewrite(["summary", "b"])
    run.append("c")
    assert (run.context(), run.state.messages) == (["summary", "b", "c"], ["a", "b", "c"])
    assert ledger.events("trip")[rewritten].content["messages"] == ["summary"]
    run.backtrack("long", reason="")
    assert run.context()[:-1] == ["a", "b"]


def test_runs_are_listed_and_found_by_tag(connect):
    ledger = connect()
    ledger.run("one", tags={"customer": "7", "task": "trip"}).close()
    ledger.run("two", tags={"customer": "8"}).close()
    ledger.run("two", tags={"task": "trip"}).close()
    reader = connect(read_only=True)
    assert [(run.name, run.tags) for run in reader.runs(tags={"task": "trip"})] == [
        ("one", {"customer": "7", "task": "trip"}),
        ("two", {"customer": "8", "task": "trip"}),
    ]
    assert [run.name for run in reader.runs(tags={"task": "trip", "customer": "8"})] == ["two"]
    with pytest.raises(UnknownRun, match="Did you mean 'two'"):
        reader.events("twoo")


@pytest.mark.parametrize(
    ("name", "tags"),
    [("", None), ("a\x00", None), ("x" * 501, None), (7, None), ("a", ["b"]), ("a", {"b": 1})],
)
def test_bad_names_and_tags_are_refused(ledger, name, tags):
    with pytest.raises(InvalidValue):
        ledger.run(name, tags=tags)
    assert ledger.runs() == []


def test_a_closed_run_reads_but_does_not_write(run, shop):
    run.append("a")
    run.close()
    for write in (lambda: run.append("b"), lambda: run.call(shop.tool(), order(1)), run.commit):
        with pytest.raises(RunClosed, match="Resume it"):
            write()
    assert (run.state.messages, shop.saw) == (["a"], [])


def test_parallel_appends_all_land_once(run, background):
    futures = [background(run.append, number) for number in range(40)]
    offsets = [future.result() for future in futures]
    assert run.state.messages == sorted(range(40), key=offsets.__getitem__)
