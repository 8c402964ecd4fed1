"""A workspace's undo can be foreseen, limited to some files, and taken back."""

import random
import shutil
import subprocess
from contextlib import suppress

import pytest

from ledger import InvalidValue, NotAllowed
from tests.support.folders import git, git_state, tree
from tests.support.shop import gist, statuses

NAMES = ["a.txt", "run.sh", "src", "src/b.py", "src/deep", "new", "new/x", "build/out.o", "s.log"]
COMMANDS = [
    *(
        "echo {n} >> {a}",
        "rm -r {a}",
        "mv {a} {b}",
        "cp -r {a} {b}",
        "mkdir -p {a}",
        "chmod 700 {a}",
    ),
    *(
        "ln -s a.txt {a}",
        "sh -c 'echo {n} > $0' {a}",
        "echo {n} | tee {a} {b}",
        "echo {n} > ../out",
    ),
    *(
        "git add -A",
        "git commit -qam {n}",
        "git stash -q",
        "git stash pop",
        "git checkout -qb b{n}",
    ),
    *("git reset -q --hard", "git rm -rqf {a}"),
]


@pytest.fixture(autouse=True)
def _tools(workspace):
    workspace(shell=True)


def act(noise, root, call, *, meddling):
    a, b, n = noise.choice(NAMES), noise.choice(NAMES), noise.randrange(1000)
    command = noise.choice(COMMANDS).format(a=a, b=b, n=n)
    if meddling and noise.random() < 0.25:
        subprocess.run(command, shell=True, cwd=root, capture_output=True)
        return
    tool, args = noise.choice(
        [
            *[("shell", {"command": command})] * 4,
            ("write_file", {"path": a, "content": f"{n}\n"}),
            ("edit_file", {"path": a, "old": "\n", "new": f" {n}\n"}),
            ("delete_file", {"path": a}),
            ("move_file", {"source": a, "destination": b}),
        ]
    )
    call(tool, **args)


@pytest.mark.parametrize("seed", range(6))
def test_a_preview_equals_the_report_whatever_happened(root, run, call, seed, thorough):
    shutil.rmtree(root / "vendor")
    for trial in range(8 if thorough else 2):
        noise = random.Random(f"{seed} {trial}")
        run.checkpoint(label := f"trial {trial}")
        for _ in range(10):
            act(noise, root, call, meddling=True)
        before, kept = tree(root), []
        foreseen = run.backtrack(label, reason="", dry_run=True)
        if noise.random() < 0.4 and (names := [e.name for e in foreseen.changes if e[1] == "left"]):
            with suppress(InvalidValue):
                foreseen = run.backtrack(label, reason="", dry_run=True, keep_files=names[:1])
                kept = names[:1]
        assert (tree(root), foreseen.assumed) == (before, [])
        report = run.backtrack(label, reason="", keep_files=kept)
        assert gist(report) == gist(foreseen)

        after, named = (
            tree(root),
            [e.name for e in report.changes if e[1] in ("restored", "removed")],
        )
        changed = [
            e for e in {*before, *after} if before.get(e) != after.get(e) and ".git/" not in e
        ]
        tried = [e.name for each in report.flagged + report.undone for e in each.undo_changes]
        assert [
            e
            for e in changed
            if not f"{e}/".startswith((*(f"{n}/" for n in named + tried),))
            and after.get(e, before.get(e))[1] is not None
        ] == []


@pytest.mark.parametrize("seed", range(4))
def test_anything_is_undone_exactly_and_redone_exactly(root, run, call, back, seed):
    noise, before = random.Random(seed), git_state(root)
    for _ in range(15):
        act(noise, root, call, meddling=False)
    after, made = git_state(root), [each for each in run.effects if each.status == "applied"]
    assert {e.action for e in back().changes} <= {"restored", "removed", "outside", "unknown"}
    assert git_state(root) == before
    for each in made:
        run.redo(each).unwrap()
    assert git_state(root) == after


def test_a_redo_runs_no_command_and_overwrites_nobodys_work(root, tmp_path, sh, run, back):
    effect = sh("echo ran >> ../count; echo 1 | tee a.txt new")
    back()
    (root / "new").write_text("mine")
    refused = run.redo(effect)
    assert (refused.status, "'new'" in refused.error) == ("failed", True)
    assert (root / "a.txt").read_text() == "one\ntwo\n"
    (root / "new").unlink()
    assert run.redo(effect).effect.redoes == effect.id
    assert [(root / e).read_text() for e in ("a.txt", "new", "../count")] == ["1\n", "1\n", "ran\n"]
    assert "has redone it already" in run.redo(effect).error


def test_a_redo_of_a_write_overwrites_nobodys_work(root, call, run, back):
    effect = call("write_file", path="a.txt", content="1").effect
    with pytest.raises(NotAllowed, match="is applied"):
        run.redo(effect)
    back()
    (root / "a.txt").write_text("mine")
    assert (run.redo(effect).status, (root / "a.txt").read_text()) == ("failed", "mine")


def test_a_file_can_be_kept_out_of_a_backtrack(root, sh, call, back):
    call("write_file", path="a.txt", content="1").unwrap()
    sh("echo 2 | tee -a a.txt run.sh")
    with pytest.raises(InvalidValue, match=r"nothing to keep at 'b.txt'.*'a.txt'"):
        back(keep_files=["b.txt"])
    report = back(keep_files=["./a.txt"])
    assert (report.clean, 'kept (as asked): "a.txt"' in report.notice) == (True, True)
    assert [(root / e).read_text() for e in ("a.txt", "run.sh")] == ["12\n", "echo hi\n"]


def test_an_undo_that_one_file_stopped_can_restore_the_rest(root, sh, back):
    sh("echo 2 | tee a.txt run.sh")
    (root / "a.txt").write_text("mine")
    report = back()
    assert (statuses(report.flagged), report.changes[0][:2]) == (["undo_failed"], ("a.txt", "left"))
    assert back(keep_files="a.txt").clean
    assert [(root / e).read_text() for e in ("a.txt", "run.sh")] == ["mine", "echo hi\n"]


def test_thirty_commands_make_a_short_notice_in_which_a_push_stands_out(root, ledger, sh, back):
    git(root.parent, "init", "--bare", "remote.git")
    for step in range(29):
        usual = ["ls -la", "git status", f"sed -i 's/$/{step}/' a.txt", f"sh run.sh part_{step}.py"]
        sh(usual[step % 4] if step != 14 else "git push -q ../remote.git HEAD")
    sh("git commit -qam Tried")
    report = back()
    group = [each for each in report.flagged if each.only_unknown]
    assert (len(report.notice) < 3000, len(group), len(report.flagged)) == (True, 7, 8)
    assert report.notice.count("'git push' pushed to a remote") == 1
    assert report.notice.count("can know") == 1
    ledger.acknowledge_all(group, evidence="It only prints.")
    assert [e.args["command"][:8] for e in ledger.effects(unresolved=True)] == ["git push"]


def test_a_secret_file_is_restored_and_shown_in_no_notice_or_diff(root, sh, call, back):
    (root / ".env").write_text("TOKEN=marker-1\n")
    call("read_file", path=".env").unwrap()
    sh("cat .env; echo OTHER=marker-2 >> .env")
    sh("grep -r TOKEN . --exclude-dir=.git")
    call("edit_file", path=".env", old="marker-1", new="marker-3").unwrap()
    shown = [str(call("diff_files")), str(call("search_files", query="TOKEN")), back().notice]
    assert [(".env" in each, "marker" in each) for each in shown] == [(True, False)] * 3
    assert (root / ".env").read_text() == "TOKEN=marker-1\n"


def test_a_copy_of_a_secret_file_is_not_shown_either(root, sh, call, back):
    (root / ".env").write_text("TOKEN=marker-1\nlast=1\n")
    for command in ("sed -i~ s/1/2/ .env", "cp .env backup", "cat .env*", "echo a=marker >> .env"):
        sh(command)
    sh("grep -n -B1 last .e?v /dev/null")
    assert "marker" not in str(call("diff_files")) + back().notice


def test_what_came_and_went_is_not_named_and_a_pipe_is_not_redone(root, sh, run, back):
    sh("touch scratch")
    sh("rm scratch")
    piped = sh("mkfifo pipe; touch new")
    assert [each.name for each in back().changes] == ["new", "pipe"]
    run.redo(piped).unwrap()
    assert (back().clean, (root / "new").exists()) == (True, False)
