"""The shipped policy, with the real mcp-server-git."""

import os
import subprocess
import sys

import pytest

from tests.adapters.mcp.reference import Reference

pytestmark = pytest.mark.slow

NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Repo:
    def __init__(self, path):
        self.path, self.arg = path, {"repo_path": str(path)}

    def git(self, *args):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *args]
        env = os.environ | NO_SETTINGS
        return subprocess.check_output(command, cwd=self.path, env=env, text=True)

    def state(self):
        return self.git("status", "--porcelain=v2", "--branch"), self.git("show-ref")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    settings = [f"{name}={value}" for name, value in NO_SETTINGS.items()]
    command = ["env", *settings, sys.executable, "-m", "mcp_server_git"]
    with Reference.serving(tmp_path_factory.mktemp("git"), "git", *command) as made:
        yield made


@pytest.fixture
def server(reference):
    with reference.one_test():
        yield reference


@pytest.fixture
def repo(tmp_path):
    """On main, beside the branch `side`, with a.txt changed and b.txt new."""
    repo = Repo(tmp_path)
    repo.git("init", "-q", "-b", "main")
    (tmp_path / "a.txt").write_text("one")
    repo.git("add", ".")
    repo.git("commit", "-qm", "First")
    repo.git("branch", "side")
    (tmp_path / "a.txt").write_text("two")
    (tmp_path / "b.txt").write_text("new")
    return repo


def test_a_checkout_on_the_same_commit_is_undone(server, repo):
    before = repo.state()
    server.survives_losses(
        "git_checkout", repo.arg | {"branch_name": "side"}, repo.state, "git_checkout"
    )
    assert repo.state() == before


def test_going_back_overwrites_no_ignored_file(server, repo):
    repo.git("checkout", "-q", "side")
    repo.git("rm", "-qf", "a.txt")
    repo.git("commit", "-qm", "Stop tracking it")
    repo.git("checkout", "-q", "main")
    (repo.path / ".git/info/exclude").write_text("a.txt")
    server.call("git_checkout", **repo.arg, branch_name="side")
    (repo.path / "a.txt").write_text("Someone's work")
    assert server.backtrack() == ["undo_failed"]
    assert (repo.path / "a.txt").read_text() == "Someone's work"


@pytest.mark.parametrize("theirs", [["-b", "theirs"], ["--detach"]])
def test_an_undo_spares_someone_elses_checkout(server, repo, theirs):
    server.call("git_checkout", **repo.arg, branch_name="side")
    repo.git("checkout", "-q", *theirs)
    before = repo.state()
    assert server.backtrack() == ["undo_failed"]
    assert repo.state() == before


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("git_commit", {"message": "Second\n\nWith a body.\n"}),
        ("git_create_branch", {"branch_name": "new"}),
        ("git_reset", {}),
    ],
)
def test_checks_settle_what_was_lost_and_a_backtrack_flags_it(server, repo, tool, args):
    (repo.path / "a.txt").write_bytes("två".encode("latin-1"))  # A diff would hang the server.
    repo.git("add", "a.txt")
    server.survives_losses(tool, repo.arg | args, repo.state)
    before = repo.state()
    server.backtrack()
    assert [each.flagged for each in server.effects()] == [False, True]
    assert repo.state() == before


def test_what_a_commit_rests_on_is_left_as_it_is(server, repo):
    server.call("git_checkout", **repo.arg, branch_name="side")
    server.call("git_add", **repo.arg, files=["a.txt"])
    server.call("git_commit", **repo.arg, message="Second")
    before = repo.state()
    server.backtrack()
    assert [each.flagged for each in server.effects()] == [True] * 3
    assert repo.state() == before


def test_an_add_is_flagged_and_the_index_keeps_its_marks(server, repo):
    repo.git("update-index", "--skip-worktree", "a.txt")
    server.site.fail("git_add", "lost request")
    server.error("git_add", **repo.arg, files=["b.txt"])
    server.call("git_add", **repo.arg, files=["b.txt"])
    assert server.backtrack() == ["failed", "applied"]
    assert server.effects()[1].flagged
    assert repo.git("ls-files", "-v") == "S a.txt\nH b.txt\n"


def test_ordinary_mistakes_are_failures_and_not_doubts(server, repo):
    server.error("git_commit", **repo.arg, message="Nothing is staged")
    server.error("git_add", **repo.arg, files=["none.txt"])
    server.error("git_checkout", **repo.arg, branch_name="none")
    server.error("git_create_branch", **repo.arg, branch_name="side")
    server.error("git_create_branch", **repo.arg, branch_name="new", base_branch="none")
    server.error("git_add", repo_path=str(repo.path / "none"), files=["."])
    assert server.statuses() == ["failed"] * 6
    assert not any("in_doubt" in [c.status for c in each.history] for each in server.effects())
