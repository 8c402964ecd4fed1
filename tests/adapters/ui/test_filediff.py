"""File diffs come from the log, and `git apply` agrees with them."""

import shutil
import subprocess

import pytest

from ledger import Ledger, tool
from ledger.adapters.views.filediff import diffs
from ledger.tools import Workspace
from ledger.tools.files.diffs import MAX_BYTES


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "files").mkdir()
    (root / "a.txt").write_text("one\n\ttwo\nthree\n")
    return root


@pytest.fixture
def ledger(tmp_path, root):
    with Ledger(tmp_path / "agent.db", Workspace(root, shell=True).tools) as ledger:
        yield ledger


def shown(ledger, effect):
    return ["\n".join(each.unified()) for each in diffs(ledger.effect(effect.id))]


def texts(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("write_file", {"path": "a.txt", "content": "one\nzwölf"}),
        ("write_file", {"path": "new/b.txt", "content": "-- b\n"}),
        ("edit_file", {"path": "a.txt", "old": "two", "new": "2\n2.5"}),
        ("delete_file", {"path": "a.txt"}),
        ("shell", {"command": "echo four >> a.txt; echo c > c.txt"}),
    ],
)
def test_applying_the_diff_gives_what_the_tool_left(ledger, run, root, tmp_path, name, args):
    copy = shutil.copytree(root, tmp_path / "copy")
    effect = run.call(name, args).effect
    left = texts(root)
    assert left != texts(copy)
    shutil.rmtree(root)

    changed = (each for each in diffs(ledger.effect(effect.id)) if each.lines)
    patch = "".join(f"{line}\n" for each in changed for line in each.unified())
    subprocess.run(["git", "apply", "-"], input=patch.encode(), cwd=copy, check=True)
    assert texts(copy) == left


def test_an_edit_keeps_the_line_endings_and_escapes_are_spelled_out(ledger, run, root):
    (root / "dos.txt").write_bytes(b"a\r\nb\r\n")
    edit = run.call("edit_file", {"path": "dos.txt", "old": "b", "new": "\x1b[2J\nc"}).effect
    [diff] = diffs(edit)
    assert diff.lines == ("@@ -1,2 +1,3 @@", " a\\r", "-b\\r", "+\\x1b[2J\\r", "+c\\r")


def test_what_has_no_lines_is_described(ledger, run, root):
    (root / "big").write_bytes(b"x" * (MAX_BYTES + 1))
    (root / "a.txt").chmod(0o644)
    command = r"chmod 755 a.txt; rm big; printf '\0' > bin; mkdir d; : > empty; ln -s a.txt link"
    assert sorted(shown(ledger, run.call("shell", {"command": command}).effect)) == [
        "changed a.txt: mode 644 to 755",
        "created bin: not UTF-8 text (1 bytes)",
        "created d: a folder",
        "created empty: an empty file",
        "created link: a link to a.txt",
        "deleted big: too large to compare (524,289 bytes)",
    ]
    move = run.call("move_file", {"source": "a.txt", "destination": "b.txt"}).effect
    assert shown(ledger, move) == ["moved a.txt: to b.txt"]


def test_an_undone_effect_keeps_its_diff_and_an_erased_one_loses_it(ledger, run):
    effect = run.call("write_file", {"path": "a.txt", "content": "secret\n"}).effect
    before = shown(ledger, effect)
    run.backtrack("start", reason="wrong")
    assert "+secret" in before[0]
    assert shown(ledger, effect) == before
    run.close()
    ledger.erase("trip", containing="secret")
    assert "secret" not in "".join(shown(ledger, effect))


def test_other_tools_and_failures_have_none(ledger, run):
    @tool
    def write_file(path: str, content: str) -> dict:
        return {"capture": "none"}

    write_file.prepare(lambda: {"root": "/", "changes": {"a": 1}, "confined": True})
    mine = run.call(write_file.replace(name="mine"), {"path": "a", "content": "b"})
    failed = run.call("edit_file", {"path": "a.txt", "old": "nine", "new": "9"})
    assert (mine.status, failed.status) == ("applied", "failed")
    assert shown(ledger, mine.effect) == shown(ledger, failed.effect) == []
