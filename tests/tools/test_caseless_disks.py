"""A workspace on a disk that ignores case and Unicode form, as a Mac's does. It is simulated."""

import pytest

from tests.support.folders import tree
from tests.support.platforms import ignore_case


@pytest.fixture(autouse=True)
def caseless(monkeypatch, root, workspace):
    workspace(shell=True, confined=lambda command: True)
    (root / "caf\xe9.txt").write_text("tea")
    ignore_case(monkeypatch, root)


@pytest.mark.parametrize(
    "command", ["mv a.txt A.txt", "mv src SRC", "mv a.txt A.txt && echo more >> A.txt"]
)
def test_a_command_that_changes_the_case_of_a_name_is_undone(root, call, back, command):
    before = tree(root)
    assert call("shell", command=command).unwrap()["exit_code"] == 0
    assert (back().flagged, tree(root)) == ([], before)


@pytest.mark.parametrize(
    ("given", "listed"), [("SRC/B.py", "src/b.py"), ("cafe\u0301.txt", "caf\xe9.txt")]
)
def test_a_file_is_one_target_however_it_is_spelled(root, call, back, given, listed):
    before = tree(root)
    effect = call("write_file", path=given, content="new").effect
    assert list(effect.targets) == [f"file:{root / listed}"]
    assert (root / listed).read_text() == "new"
    assert (back().flagged, tree(root)) == ([], before)


def test_an_undo_spares_a_new_file_in_another_case(root, call, back):
    call("delete_file", path="a.txt").unwrap()
    (root / "A.txt").write_text("mine")
    assert [each.status for each in back().flagged] == ["undo_failed"]
    assert (root / "A.txt").read_text() == "mine"
