"""`ledger.testing` passes a sound tool, and catches each way of getting one wrong."""

from functools import partial
from pathlib import Path

import pytest

from ledger import Effect, InvalidTool, NotApplied, tool
from ledger.testing import assert_survives_kills, assert_undo_spares


@tool(approval=True)
async def touch(effect: Effect):
    (effect.deps / effect.key).touch()


@touch.check
def find(effect: Effect):
    if not (effect.deps / effect.key).exists():
        raise NotApplied


def folder_for(folder, name, tags):
    return folder


@pytest.mark.slow
def test_a_tool_of_a_module_may_be_async_need_approval_and_have_a_lag(tmp_path):
    deps = partial(folder_for, tmp_path)
    assert_survives_kills(touch, {}, observe=lambda: set(tmp_path.iterdir()), deps=deps)
    assert len(list(tmp_path.iterdir())) == 2


def tally(path):
    return path.read_text().count("+") - path.read_text().count("-")


def flawed(path, flaw):
    def write(text):
        with Path(path).open("a") as file:
            file.write(text)

    def never():
        raise NotApplied("not found")

    act = never if flaw == "always fails" else lambda: write("+")
    made = tool(act, name="count", lag=0, idempotent=flaw == "ignores keys")
    if flaw in ("blind check", "always fails"):
        made.check(never)
    elif flaw == "credulous check":
        made.check(lambda: None)
    elif flaw == "idle undo":
        made.check_undo(made.undo(lambda: None))
    elif flaw == "blind check_undo":
        made.undo(lambda: write("-"))
        made.check_undo(never)
    return made


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("no check", "Kill.BEFORE: it should be applied. It is in_doubt.*doubts="),
        ("always fails", "Kill.BEFORE: it should be applied. It is failed .not found"),
        ("credulous check", "Kill.BEFORE: it counts as applied, but observe.. still gives 0"),
        ("blind check", "Kill.AFTER: it should be applied. It is failed"),
        ("ignores keys", "Kill.AFTER: the world changed on resuming, so it happened twice"),
        ("idle undo", "Kill.BEFORE_UNDO: the world changed for good"),
        ("blind check_undo", "(?s)Kill.AFTER_UNDO: .*Expected: 0.Observed: -1"),
    ],
)
@pytest.mark.usefixtures("quick_kills")
def test_a_flawed_tool_is_caught(tmp_path, flaw, message):
    (path := tmp_path / "tally").touch()
    with pytest.raises(AssertionError, match=message):
        assert_survives_kills(partial(flawed, path, flaw), {}, observe=partial(tally, path))


def test_an_undo_that_does_not_compare_is_caught(tmp_path):
    (path := tmp_path / "tally").touch()
    careless, meddle = flawed(path, "blind check_undo"), partial(path.write_text, "+++")
    with pytest.raises(AssertionError, match="wrote over someone else's change"):
        assert_undo_spares(careless, {}, meddle=meddle, observe=partial(tally, path))


def test_a_tool_that_cannot_be_imported_is_refused(tmp_path):
    with pytest.raises(InvalidTool, match="top level"):
        assert_survives_kills(flawed(tmp_path, ""), {}, observe=list)
