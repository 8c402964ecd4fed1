"""A backtrack puts back a real repository's state, and drops nothing that a person did."""

import shutil
from functools import partial

import pytest

from ledger import Ledger
from ledger.tools import Workspace
from ledger.tools.git.repository import Repository
from tests.support.folders import git, git_state
from tests.support.shop import statuses


@pytest.fixture(scope="session")
def _template(tmp_path_factory):
    """Two branches that conflict, a tag, two stashes, and every kind of unfinished work."""
    root = tmp_path_factory.mktemp("template")

    def commit(**files):
        for name, text in files.items():
            (root / name).write_text(text)
        git(root, "add", ".")
        git(root, "commit", "-m", "By hand")

    git(root, "init", "--template=", "-b", "main")
    commit(a="1\n", b="1\n", c="1\n", empty="", quiet="1\n")
    git(root, "checkout", "-b", "side")
    commit(a="side\n")
    commit(d="side\n")
    git(root, "checkout", "main")
    commit(a="main\n")
    git(root, "tag", "-a", "v1", "-m", "One")
    for text in ("older\n", "newer\n"):
        (root / "c").write_text(text)
        git(root, "stash", "push", "-m", text)
    return root


@pytest.fixture
def root(tmp_path, _template):
    return shutil.copytree(_template, tmp_path / "work")


@pytest.fixture
def dirty(root):
    (root / "b").write_text("staged\n")
    git(root, "add", "b")
    (root / "b").write_text("staged\nunstaged\n")
    for name in ("intended", "untracked"):
        (root / name).write_text(name)
    git(root, "add", "-N", "intended")
    git(root, "update-index", "--assume-unchanged", "quiet")


@pytest.fixture(autouse=True)
def _tools(workspace):
    workspace(shell=True)


def by_hand(root, name="theirs"):
    (root / name).write_text("by hand\n")
    git(root, "add", name)
    git(root, "commit", "-m", "By hand", name)
    return git(root, "rev-parse", "HEAD")


@pytest.mark.parametrize(
    "command",
    [
        "git add -A && git commit -qm Tried",
        "git commit -qa --amend -m Other",
        "git checkout -qb attempt && git commit -qam Tried",
        "git checkout -q --detach",
        "git checkout -q --orphan fresh",
        "git rm -qf --cached intended && git stash -qu",
        "git stash drop -q stash@{1}",
        "git stash clear",
        "git mv a moved",
        "git reset -q --hard HEAD~1 && git clean -qfd",
        "git branch -qD side && git branch side/new && git tag -d v1 && git tag v2",
        "git branch -m main trunk",
        "git config user.name Other && git notes add -m Noted",
        "git update-index --no-assume-unchanged quiet && git update-index --skip-worktree c",
        "rm .git/index",
    ],
)
def test_unfinished_work_comes_back_with_the_repository(root, dirty, sh, back, run, command):
    before = git_state(root)
    effect = sh(command)
    after = git_state(root)
    assert after != before
    if command.startswith("rm"):  # No git did that, so it might have been anyone.
        assert (statuses(back().flagged), git_state(root)) == (["partly_undone"], after)
        return
    assert (back().flagged, git_state(root)) == ([], before)
    run.redo(effect).unwrap()
    assert git_state(root) == after
    assert (back().flagged, git_state(root)) == ([], before)


STEPS = {
    "merge": ["git merge side || true", "echo both > a", "git commit -qam Merged"],
    "rebase": [
        "git checkout -q side",
        "git rebase main || true",
        "git add a",
        "git rebase --continue",
    ],
    "abort": ["git rebase side || true", "git rebase --abort", "git stash pop -q"],
    "pick": ["git cherry-pick side~1 side || true", "git cherry-pick --skip"],
}


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("steps", STEPS)
def test_each_step_of_a_conflict_can_be_returned_to(root, tmp_path, steps, is_linked):
    if is_linked:
        git(root, "checkout", "--detach")
        git(root, "worktree", "add", tmp_path / "linked", "main")
        root = tmp_path / "linked"
    with Ledger(tmp_path / "own.db", Workspace(root, shell=True).tools) as ledger:
        run, states = ledger.run("steps"), {}
        for command in STEPS[steps]:
            states[run.head] = git_state(root)
            assert run.call("shell", {"command": command}).unwrap()["exit_code"] == 0
        for offset, state in reversed(states.items()):
            assert (run.backtrack(offset, reason="").flagged, git_state(root)) == ([], state)


def test_a_half_finished_rebase_that_was_restored_can_be_finished(root, sh, run):
    sh("git checkout -q side && git rebase main || true")
    run.checkpoint("conflict")
    sh("git rebase --abort")
    assert run.backtrack("conflict", reason="").clean
    sh("echo both > a && git add a && git rebase --continue")
    assert git(root, "show", "side:a", "side:d") == b"both\nside\n"


def test_a_repository_inside_and_one_around_are_restored(root, tmp_path, sh, back):
    shutil.copytree(root, tmp_path / "copy").rename(root / "inner")
    before = git_state(root / "inner")
    sh("cd inner && git checkout -q side && git tag t")
    assert (back().flagged, git_state(root / "inner")) == ([], before)

    (part := root / "inner/part").mkdir()
    before = git_state(root / "inner")
    with Ledger(tmp_path / "own.db", Workspace(part, shell=True).tools) as ledger:
        run = ledger.run("part")
        run.call("shell", {"command": "echo 1 > new && git add new && git commit -qm New"}).unwrap()
        assert (run.backtrack("start", reason="").flagged, git_state(root / "inner")) == (
            [],
            before,
        )
        run.call("shell", {"command": "git checkout -q side"}).unwrap()  # It changes ../a.
        assert not run.backtrack("start", reason="").clean


@pytest.mark.parametrize(
    "commands",
    [
        ["echo 2 > b && git commit -qam Tried"],
        ["echo 2 > b", "git add b", "git commit -qm Tried"],
        ["git checkout -qb attempt"],
        ["git checkout -q side"],
        ["git checkout -q --detach"],
    ],
)
def test_a_commit_that_a_person_made_since_stops_the_undo(root, sh, back, commands):
    effects = [sh(each) for each in commands]
    by_hand(root)
    theirs = git_state(root)
    assert ({e.id for e in back().flagged}, git_state(root)) == ({e.id for e in effects}, theirs)


def test_what_a_person_has_committed_is_not_unstaged(root, sh, back):
    sh("echo 2 > b && git add b")
    git(root, "commit", "-m", "By hand")
    theirs = git_state(root)
    assert (statuses(back().flagged), git_state(root)) == (["undo_failed"], theirs)


def test_a_persons_unrelated_work_stops_nothing_and_stays(root, sh, back):
    sh("echo 2 > c && git stash -q && echo 2 > b && git add b && git branch mine")
    head = by_hand(root)
    (root / "a").write_text("stashed by hand\n")
    git(root, "stash", "push", "-m", "theirs", "a")
    (root / "staged").write_text("by hand\n")
    git(root, "add", "staged")
    assert back().flagged == []
    assert (git(root, "rev-parse", "HEAD"), git(root, "status", "-s")) == (head, b"A  staged\n")
    assert git(root, "stash", "list", "--format=%gs").split()[2::3] == [
        b"theirs",
        b"newer",
        b"older",
    ]
    assert b"mine" not in git(root, "branch")


@pytest.mark.parametrize(
    ("own", "flagged"),
    [("true", []), ("git commit -q --allow-empty -m Own", ["partly_undone"])],
)
def test_a_commit_that_a_person_makes_during_a_command_is_not_dropped(
    root, during, back, own, flagged
):
    heads = []
    during(f"echo 1 > new; {own}", lambda: heads.append(by_hand(root)))
    assert (statuses(back().flagged), git(root, "rev-parse", "HEAD")) == (flagged, heads[0])
    assert git(root, "status", "-s") == b""


def test_work_in_another_worktree_is_left_alone(root, tmp_path, during, back):
    git(root, "worktree", "add", other := tmp_path / "other", "side")
    before, heads = git(root, "rev-parse", "main"), []
    during("git commit -q --allow-empty -m Own", lambda: heads.append(by_hand(other)))
    assert (back().flagged, git(root, "rev-parse", "main", "side")) == ([], before + heads[0])


def test_a_new_branch_that_someone_has_checked_out_is_not_deleted(root, sh, back):
    sh("git branch attempt")
    git(root, "checkout", "attempt")
    assert "checked it out" in back().flagged[0].error


def test_no_hook_or_filter_runs_and_no_object_goes(root, tmp_path, dirty, sh, back):
    before = git_state(root)
    sh("git add -A && git commit -qm Tried && git stash clear && git checkout -q side")
    objects = set((root / ".git/objects").rglob("*"))
    (root / ".git/hooks").mkdir()
    (root / ".git/info").mkdir(exist_ok=True)
    (root / ".git/info/attributes").write_text("* filter=spy\n")
    for name in ("reference-transaction", "post-index-change", "post-checkout", "spy"):
        (hook := root / ".git/hooks" / name).write_text(f"#!/bin/sh\necho $0 >> {tmp_path}/ran\n")
        hook.chmod(0o755)
    config = (root / ".git/config").read_text()
    for key in ("filter.spy.clean", "filter.spy.smudge", "core.fsmonitor"):
        git(root, "config", key, hook)
    (root / ".git/index").touch()
    sh("echo 3 > a")
    assert (back().flagged, (tmp_path / "ran").exists()) == ([], False)
    git(root, "status")
    assert (tmp_path / "ran").exists()
    (root / ".git/config").write_text(config)
    assert (git_state(root), objects <= set((root / ".git/objects").rglob("*"))) == (before, True)


def test_a_hook_that_ran_and_a_scripts_push_are_flagged(root, tmp_path, sh, back):
    git(tmp_path, "init", "--bare", "remote.git")
    (root / ".git/hooks").mkdir()
    (hook := root / ".git/hooks/pre-commit").write_text("#!/bin/sh\n")
    hook.chmod(0o755)
    (root / "release.sh").write_text("git push -q ../remote.git main")
    sh("git commit -q --allow-empty -m Tried")
    sh("sh release.sh")
    hooked, pushed = sorted(back().flagged, key=lambda each: each.offset)
    assert (hooked.only_unknown, "pre-commit hook" in hooked.error) == (True, True)
    assert (pushed.only_unknown, "'git push' pushed" in pushed.error) == (False, True)


def test_a_lock_or_a_pruned_object_stops_the_undo_whole(root, dirty, sh, back, run, monkeypatch):
    monkeypatch.setattr("ledger.tools.git.undoing.LOCK_SECONDS", 0)
    sh("git reset -q --hard")
    after = git_state(root)
    (root / ".git/index.lock").touch()
    assert "index.lock" in back().flagged[0].error
    (root / ".git/index.lock").unlink()
    git(root, "prune", "--expire=now")
    assert ("pruned" in run.recover()[0].error, git_state(root)) == (True, after)


def test_a_file_or_the_repository_can_be_kept(root, sh, back):
    head = git(root, "rev-parse", "HEAD")
    sh("echo 2 | tee a b && git commit -qam Tried")
    assert back(keep_files=["a"]).clean
    assert (git(root, "rev-parse", "HEAD"), git(root, "status", "-s")) == (head, b" M a\n")
    sh("git tag kept && touch new")
    assert back(keep_files=[".git"]).clean
    assert (git(root, "tag"), (root / "new").exists()) == (b"kept\nv1\n", False)


def test_an_undo_that_is_cut_short_after_any_git_call_finishes(root, dirty, sh, run, monkeypatch):
    def cut_short(*args, **more):
        write(*args, **more)
        if left.pop():
            raise OSError("cut short")

    before, write = git_state(root), Repository.write
    command = "git add -A; git rm -qf quiet; git checkout -qb new; git commit -qm 1; git stash drop"
    for calls in range(20):
        sh(f"{command} -q stash@{{1}}")
        left = [False] * 50 + [True] + [False] * calls
        with monkeypatch.context() as patch:
            patch.setattr(Repository, "write", cut_short)
            report = run.backtrack("start", reason="")
        assert (report.flagged, git_state(root)) == ([], before)
        if True in left:
            break
    assert 5 < calls < 19


def test_a_repository_that_git_cannot_read_is_flagged_only_if_it_changed(root, sh, back):
    (root / ".git/config").write_text("[broken")
    sh("touch new")
    assert back().clean
    sh("sh -c 'echo ref: refs/heads/side' > .git/HEAD")
    assert "'.git'" in back().flagged[0].error


@pytest.mark.parametrize(
    ("own", "theirs"),
    [
        ("git commit -qam Nothing", "commit --allow-empty -m Theirs"),
        ("git branch --show-current", "cherry-pick side"),
        ("git branch own", "merge -s ours side"),
        ("git checkout -q --detach", "commit --allow-empty -m Theirs"),
    ],
)
def test_what_the_commands_own_git_cannot_explain_is_not_undone(root, during, back, own, theirs):
    during(own, partial(git, root, *theirs.split()))
    after = git_state(root)
    assert (back().clean, git_state(root)) == ("--show-current" in own, after)


@pytest.mark.parametrize(
    "theirs", ["tag theirs", "branch theirs", "stash drop", "remote add o ../o"]
)
def test_a_persons_tag_or_the_like_stays_while_the_commands_commit_goes(root, during, back, theirs):
    wanted = shutil.copytree(root, root.with_name("wanted"))
    theirs = theirs.split() + ["side"] * theirs.endswith("theirs")
    git(wanted, *theirs)
    during("echo 2 > b; git commit -qam Own", partial(git, root, *theirs))
    assert (back().flagged, git_state(root)) == ([], git_state(wanted))


def test_a_worktree_whose_git_folder_is_gone_is_flagged_and_breaks_nothing(root, sh, back):
    git(root, "worktree", "add", root / "inner", "side")
    sh("git worktree remove inner && git branch -D side && rm -rf .git/lfs")
    left = {each.name for each in back().changes if each.action == "left"}
    assert left == {"inner/.git", ".git/worktrees/inner", ".git/lfs"}
    assert git(root, "show", "side:d") == (root / "inner/d").read_bytes()


def test_a_commit_that_runs_out_of_time_leaves_no_lock(root, tmp_path):
    (root / ".git/hooks").mkdir()
    (hook := root / ".git/hooks/pre-commit").write_text("#!/bin/sh\nsleep 50")
    hook.chmod(0o755)
    with Ledger(tmp_path / "own.db", Workspace(root, shell=True, timeout=0.5).tools) as ledger:
        outcome = ledger.run("r").call("shell", {"command": "echo 2 > b; git commit -am Slow"})
    assert (outcome.result["timed_out"], (root / ".git/index.lock").exists()) == (True, False)


def test_an_edit_that_a_person_stages_meanwhile_is_flagged(root, during, back):
    during("echo agent > a", partial(git, root, "add", "-A"))
    assert "'a'" in back().flagged[0].error


@pytest.mark.parametrize("command", ["git branch -M side main2", "git config --unset core.bare"])
def test_a_rename_and_an_unset_are_the_commands_own(root, sh, back, command):
    before = git_state(root)
    sh(command)
    assert (git_state(root) != before, back().flagged, git_state(root)) == (True, [], before)


def test_a_branch_that_another_worktree_once_had_is_restored(root, tmp_path, sh, back, monkeypatch):
    monkeypatch.setattr("ledger.tools.files.stamps.TICK_NS", -(10**9))
    git(root, "worktree", "add", tmp_path / "other", "side")
    sh("true")
    git(root, "worktree", "remove", tmp_path / "other")
    sh("git branch -D side")
    assert (back().flagged, b"side" in git(root, "branch")) == ([], True)


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("git worktree add ../try", ".git/worktrees/try"),
        ("git remote rename o p", ".git/refs/remotes"),
    ],
)
def test_state_that_no_undo_restores_is_named(root, sh, back, command, left):
    git(root, "remote", "add", "o", "../nowhere")
    sh(command)
    assert (left, "left") in [each[:2] for each in back().changes]


def test_a_preview_knows_that_worktrees_share_the_stash(root, sh, back):
    git(root, "worktree", "add", "--detach", root / "inner")
    sh("echo 2 > b && git stash -q")
    sh("cd inner && git stash pop -q")
    assert back().clean


def test_a_redo_that_would_skip_the_configuration_touches_nothing(root, sh, back, run):
    effect = sh("git remote add o ../nowhere && touch new")
    back()
    git(root, "config", "user.name", "Mine")
    assert (run.redo(effect).status, (root / "new").exists()) == ("failed", False)
