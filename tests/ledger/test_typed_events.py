"""Applications' own events."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pytest

from ledger import InvalidValue, TypedEvent, UnknownEvent


class Step(TypedEvent, kind="app.step"):
    name: str
    detail: Any = None


class Spent(TypedEvent, kind="app.spent", rewinds=False):
    dollars: Decimal


class SpentV3(TypedEvent, kind="app.spent", version=3, rewinds=False):
    cents: int
    at: datetime | None

    @classmethod
    def upcast(cls, version, data):
        return (
            {"cents": int(Decimal(data["dollars"]) * 100)} if version == 1 else data | {"at": None}
        )


def collect(seen, event):
    return [*seen, event]


def test_branch_events_rewind_and_run_events_do_not(connect, run):
    first, second, spent = Step(name="a\x00\ud800"), Step(name="b"), Spent(dollars=Decimal("1.10"))
    run.log(first)
    run.checkpoint("fork")
    tip = run.log(spent, second)
    run.backtrack("fork", reason="")
    assert run.fold([Step, Spent], collect, []) == [first, spent]
    assert connect(read_only=True).fold("trip", Step, collect, [], at=tip) == [first, second]
    assert run.state.messages == []


def test_a_batch_is_all_or_nothing(run):
    with pytest.raises(InvalidValue, match=r"Step\.detail would not come back equal"):
        run.log(Step(name="good"), Step(name="bad", detail=(1, 2)))
    with pytest.raises(InvalidValue, match="cannot be stored"):
        run.log(Step(name="good"), Step(name="bad", detail=object()))
    with pytest.raises(InvalidValue, match="not a type of event"):
        run.log({"name": "plain"})
    assert run.fold(Step, collect, []) == []


def test_old_versions_are_upcast_and_newer_ones_stop_only_the_fold_that_needs_them(run):
    run.log(Spent(dollars=Decimal("1.10")), Step(name="a"))
    newer = SpentV3(cents=5, at=datetime(2030, 1, 1, tzinfo=UTC))
    offset = run.log(newer)
    assert run.fold(SpentV3, collect, []) == [SpentV3(cents=110, at=None), newer]
    with pytest.raises(UnknownEvent, match=f"offset {offset} "):
        run.fold(Spent, collect, [])
    assert run.fold(Step, collect, []) == [Step(name="a")]


def test_a_changed_class_without_a_new_version_is_explained(run):
    class Renamed(TypedEvent, kind="app.step"):
        title: str

    run.log(Step(name="a"))
    with pytest.raises(UnknownEvent, match="Raise that class's version"):
        run.fold(Renamed, collect, [])


@pytest.mark.parametrize("options", [{"kind": "called"}, {"kind": "a.b", "version": 0}])
def test_a_badly_declared_event_is_refused(options):
    with pytest.raises(InvalidValue):
        type("Bad", (TypedEvent,), {"__module__": __name__}, **options)


def test_the_ledgers_own_kinds_cannot_be_taken():
    with pytest.raises(InvalidValue, match="are the ledger's own"):

        class Step(TypedEvent, kind="ledger.agent.step"):
            pass
