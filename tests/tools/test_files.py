"""The file tools, in a real Git repository."""

import errno
import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from ledger import InvalidTool, Ledger
from ledger.tools import Workspace
from tests.support.folders import git, tree
from tests.support.shop import statuses


@pytest.fixture
def files(workspace):
    workspace()


pytestmark = pytest.mark.usefixtures("files")


def test_a_backtrack_restores_bytes_modes_links_and_git(root, call, back):
    before = tree(root)
    call("write_file", path="new/deeper/n.txt", content="new").unwrap()
    call("edit_file", path="run.sh", old="hi", new="ho").unwrap()
    call("write_file", path="src/link", content="through the link").unwrap()
    call("move_file", source="photo.bin", destination="new/pics/p.bin").unwrap()
    call("move_file", source="src", destination="lib").unwrap()
    assert (root / "lib/link").is_symlink()
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o750
    assert {k: v for k, v in tree(root).items() if ".git/" in k} == {
        k: v for k, v in before.items() if ".git/" in k
    }
    for path in ("lib", "vendor", "new", "a.txt"):
        call("delete_file", path=path).unwrap()
    assert sorted(each.name for each in root.iterdir()) == [".git", ".gitignore", "build", "run.sh"]
    assert back().clean
    assert tree(root) == before


@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_of_calls_is_undone_to_any_checkpoint(root, run, call, seed):
    noise, trees = random.Random(seed), []
    paths = ["a.txt", "src", "src/b.py", "src/link", "src/deep", "n", "n/m", "n/m/o", "./n/../n"]
    for step in range(40):
        trees.append((run.head, tree(root)))
        one, other = noise.choices(paths, k=2)
        name, args = noise.choice(
            [
                ("write_file", {"path": one, "content": f"x {step}"}),
                ("write_file", {"path": one, "content": "x"}),
                ("edit_file", {"path": one, "old": "x", "new": "xy"}),
                ("move_file", {"source": one, "destination": other}),
                ("delete_file", {"path": one}),
            ]
        )
        if (status := call(name, **args).status) != "applied":
            assert (status, tree(root)) == ("failed", trees[-1][1])
    for offset, then in trees[::-13]:
        assert run.backtrack(offset, reason="").clean
        assert tree(root) == then


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "c\nd\ne", b"\xef\xbb\xbfc\r\nd\r\ne\r\n"),
        (b"a\r\nb\nc\r\n", "b", "B", b"a\r\nB\nc\r\n"),
        (b"a\rb\r", "a\n", "a\nA\n", b"a\rA\rb\r"),
        (b"a\nb", "b", "b\r\nc", b"a\nb\nc"),
        ("é (x)".encode(), "(x)", r"\1", "é \\1".encode()),
    ],
)
def test_an_edit_keeps_line_endings_and_bom(root, call, before, old, new, after):
    (root / "f").write_bytes(before)
    call("edit_file", path="f", old=old, new=new).unwrap()
    assert (root / "f").read_bytes() == after


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("edit_file", {"path": "photo.bin", "old": "a", "new": "b"}, "'photo.bin' is not UTF-8"),
        ("read_file", {"path": "photo.bin"}, "'photo.bin' is not UTF-8"),
        ("edit_file", {"path": "a.txt", "old": "o", "new": "b"}, "more than once"),
        ("edit_file", {"path": "a.txt", "old": "six", "new": "b"}, "is not in"),
        ("edit_file", {"path": "nope", "old": "a", "new": "b"}, "There is no file"),
        ("write_file", {"path": "src", "content": ""}, "is a folder"),
        ("write_file", {"path": "a.txt/b", "content": ""}, "is not a folder"),
        ("write_file", {"path": "n/" + "x" * 300, "content": ""}, "too long"),
        ("write_file", {"path": "a\0b", "content": ""}, "no NUL"),
        ("write_file", {"path": ".git/HEAD", "content": ""}, "belongs to Git"),
        ("delete_file", {"path": "src/.."}, "the workspace itself"),
        ("delete_file", {"path": "nope"}, "No such file"),
        ("move_file", {"source": "a.txt", "destination": "run.sh"}, "is taken"),
        ("move_file", {"source": "src", "destination": "src/deep/in"}, "into itself"),
        ("read_file", {"path": "src"}, "Try list_files"),
        ("list_files", {"path": "nope"}, "No such file"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(root, call, name, args, error):
    before, outcome = tree(root), call(name, **args)
    assert (outcome.status, tree(root)) == ("failed", before)
    assert error in outcome.error


def every_use_of(path):
    return [
        ("read_file", {"path": path}),
        ("list_files", {"path": path}),
        ("search_files", {"query": "s", "path": path}),
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "old": "s", "new": "x"}),
        ("delete_file", {"path": path}),
        ("move_file", {"source": path, "destination": "mine"}),
        ("move_file", {"source": "a.txt", "destination": path}),
    ]


def test_no_path_leaves_the_root(root, tmp_path, run, call):
    (outside := tmp_path / "work-outside").mkdir()
    (outside / "s").write_text("secret")
    (root / "door").symlink_to(outside)
    (root / "peephole").symlink_to(outside / "s")
    (root / "dangling").symlink_to(outside / "new")
    (root / "loop").symlink_to("loop")
    before = tree(outside), tree(root)
    for path in ("../work-outside/s", str(outside / "s"), "door/s", "door/new", "loop/../door/s"):
        assert {run.call(*use).status for use in every_use_of(path)} == {"failed"}
    for path in ("peephole", "dangling"):
        assert {run.call(*use).status for use in every_use_of(path)[:5]} == {"failed"}
    assert call("search_files", query="secret").result == []
    assert (tree(outside), tree(root)) == before
    call("delete_file", path="door").unwrap()
    assert tree(outside) == before[0]


def test_no_path_reaches_the_store(root):
    (root / "state").mkdir()
    tools = Workspace(root, shell=True).tools
    with Ledger(root / "state/agent.db", tools) as ledger, ledger.run("r") as run:
        (root / "alias").hardlink_to(root / "state/agent.db")
        (root / "soft").symlink_to("state")
        own = [str(each) for each in (root / "state").iterdir()]
        for path in [
            *own,
            "state/agent.db-journal",
            "state/agent.db-sent",
            "alias",
            "soft/agent.db",
        ]:
            for use in every_use_of(path):
                assert "ledger's own store" in run.call(*use).error
        assert "ledger's own store" in run.call("delete_file", {"path": "state"}).error
        assert run.call("list_files", {"path": "state"}).result == []
        assert run.call("shell", {"command": "true"}).result["changed"] == []


def test_every_spelling_of_a_path_is_one_target(root, call):
    spellings = ["a.txt", "./a.txt", "src/../a.txt", "src/link", str(root / "a.txt")]
    targets = {call("write_file", path=each, content=each).effect.targets for each in spellings}
    assert targets == {(f"file:{root}/a.txt",)}


def swap_for_link(path):
    path.rename(moved := path.parents[3] / "moved")
    path.symlink_to(moved)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda file: file.write_text("Y = 9\n"),
        lambda file: file.chmod(0o600),
        lambda file: file.unlink(),
        swap_for_link,
        lambda file: (
            file.parent.rename(file.parents[3] / "d"),
            file.parent.symlink_to(file.parents[3] / "d"),
        ),
    ],
    ids=["edited", "chmod", "deleted", "link", "linked folder"],
)
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("edit_file", {"path": "src/deep/c.py", "old": "2", "new": "3"}),
        ("write_file", {"path": "src/new/c.py", "content": "y = 3\n"}),
        ("move_file", {"source": "a.txt", "destination": "src/new/c.py"}),
    ],
    ids=["edit", "create", "move"],
)
def test_an_undo_touches_nothing_that_someone_else_changed(root, call, back, name, args, meddle):
    call(name, **args).unwrap()
    meddle(root / args.get("path", "src/new/c.py"))
    meddled = tree(root)
    (flagged,) = back().flagged
    assert (flagged.status, tree(root)) == ("undo_failed", meddled)
    assert "Someone has changed" in flagged.error


def test_a_deleted_folder_is_restored_around_a_strangers_new_file(root, call, back):
    (root / "src/other").write_text("mine")
    wanted = tree(root)
    (root / "src/other").unlink()
    call("delete_file", path="src").unwrap()
    (root / "src").mkdir()
    (root / "src/other").write_text("mine")
    assert (back().flagged, tree(root)) == ([], wanted)


@pytest.mark.parametrize("stranger", ["src", "src/b.py"])
def test_a_deleted_folder_is_not_restored_over_a_strangers(root, call, back, stranger):
    call("delete_file", path="src").unwrap()
    (root / stranger).parent.mkdir(exist_ok=True)
    (root / stranger).write_text("mine")
    meddled = tree(root)
    assert (statuses(back().flagged), tree(root)) == (["undo_failed"], meddled)


def test_a_strangers_file_survives_in_a_folder_that_the_agent_made(root, call, back):
    call("write_file", path="new/deeper/n.txt", content="").unwrap()
    (root / "new/theirs").write_text("mine")
    assert back().clean
    assert list(tree(root / "new")) == ["theirs"]


@pytest.mark.parametrize(
    "damage", ["DELETE FROM ledger_blobs", "UPDATE ledger_blobs SET data = x'00'"]
)
def test_without_the_saved_copy_nothing_is_touched(root, tmp_path, damage):
    with Ledger(tmp_path / "own.db", Workspace(root).tools) as ledger, ledger.run("r") as run:
        run.call("delete_file", {"path": "src"}).unwrap()
        with closing(sqlite3.connect(tmp_path / "own.db", isolation_level=None)) as store:
            store.execute(damage)
        (flagged,) = run.backtrack("start", reason="").flagged
    assert ("saved copy" in flagged.error, (root / "src").exists()) == (True, False)


def test_a_workspace_of_another_folder_undoes_nothing(root, tmp_path, run, call):
    call("write_file", path="a.txt", content="changed").unwrap()
    run.close()
    copied = tree(shutil.copytree(root, tmp_path / "copy", symlinks=True))
    with Ledger(tmp_path / "store.db", Workspace(tmp_path / "copy").tools) as other:
        (flagged,) = other.run("trip").backtrack("start", reason="").flagged
    assert (f"belongs to '{root}'" in flagged.error, tree(tmp_path / "copy")) == (True, copied)


def test_a_write_that_fails_midway_leaves_the_old_file(root, call, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = tree(root)
    monkeypatch.setattr(os, "fsync", full)
    for path in ("a.txt", "new/n.txt"):
        assert "No space left" in call("write_file", path=path, content="x").error
    assert tree(root) == before


@pytest.mark.slow
def test_only_touched_files_are_stored(root, tmp_path, call, back):
    with (root / "huge").open("wb") as huge:
        huge.truncate(2**30)
    (root / "notes").write_text("text\n" * 400 + "0.")
    for number in range(100):
        call("edit_file", path="notes", old=f"{number}.", new=f"{number + 1}.").unwrap()
    for name, args in [("write_file", {"content": ""}), ("delete_file", {})]:
        assert "max_saved_bytes" in call(name, path="huge", **args).error
    call("move_file", source="huge", destination="aside").unwrap()
    assert back().clean
    with closing(sqlite3.connect(tmp_path / "store.db")) as store:
        assert len(store.serialize()) < 5_000_000
    assert (root / "huge").stat().st_size == 2**30


def test_reading_listing_and_searching(root, call):
    (root / "win.txt").write_bytes(b"\xef\xbb\xbfOne (1)\r\ntwo\r\n")
    assert call("read_file", path="win.txt").result == "One (1)\r\ntwo\r\n"
    assert call("read_file", path="src/link", line=2).result == "two\n"
    assert call("list_files", glob="*.py").result == ["src/b.py", "src/deep/c.py", "vendor/lib.py"]
    assert call("list_files", path="build").result == ["build/out.o"]
    assert call("search_files", query="(1").result == ["win.txt:1:One (1)"]
    found = call("search_files", query="ONE", ignore_case=True).result
    assert found == ["a.txt:1:one", "win.txt:1:One (1)"]


def test_long_answers_are_cut_and_say_how_to_go_on(root, call):
    (root / "long").write_text("".join(f"{number:099}\n" for number in range(1, 3001)))
    assert call("read_file", path="long").result.endswith(
        "02000\n[Cut here. Read on with line=2001.]"
    )
    assert call("search_files", query="000").result[200:] == [
        "[Cut at 200. Narrow it down with path or glob.]"
    ]


@pytest.mark.parametrize("seed", range(15))
def test_listing_ignores_what_git_ignores(root, call, seed):
    noise = random.Random(seed)
    patterns = [
        "*.o",
        "a",
        "a/",
        "/a",
        "a/*",
        "a/**",
        "**/b",
        "a/b",
        "b/",
        "*",
        "*/",
        "x.o",
        "[",
        "#a",
        "",
        "**",
        "y  ",
        "a/**/",
        "?",
        "[ab]",
        "/*",
        "b/**/y",
    ]
    (top := root / "top").mkdir()
    for folder in (".", "a", "b", "a/a", "a/b", "b/a"):
        (top / folder).mkdir(exist_ok=True)
        for name in ("x.o", "y"):
            (top / folder / name).touch()
    for folder in (".", "a"):
        rules = [noise.choice(["", "!"]) + each for each in noise.choices(patterns, k=3)]
        (top / folder / ".gitignore").write_text(noise.choice(["\n", "\r\n"]).join(rules))
    listed = [each for each in call("list_files", path="top").result if each[-1] != "/"]
    assert (
        sorted(listed) == git(root, "ls-files", "-o", "--exclude-standard", "top").decode().split()
    )


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"root": "nowhere"}, "There is no folder"),
        ({"confined": bool}, "needs shell=True"),
        ({"timeout": 0}, "timeout= must be"),
        ({"max_saved_bytes": 2**40}, "at most"),
    ],
)
def test_bad_settings_are_refused_at_once(root, options, error):
    with pytest.raises(InvalidTool, match=error):
        Workspace(**{"root": root} | options)


def test_an_ignored_file_does_not_stop_a_move_from_being_undone(root, call, back):
    call("move_file", source="src", destination="lib").unwrap()
    (root / "lib/debug.log").write_text("kept")
    assert (back().clean, (root / "src/debug.log").read_text()) == (True, "kept")
