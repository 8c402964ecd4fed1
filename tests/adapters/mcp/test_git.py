"""The shipped policy, with the real mcp-server-git."""

import os
import subprocess
import sys

import pytest

from tests.adapters.mcp.reference import Reference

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


def test_a_checkout_and_an_add_are_undone(server, repo):
    before = repo.state()
    server.call("git_checkout", **repo.arg, branch_name="side")
    server.call("git_add", **repo.arg, files=["a.txt", "b.txt"])
    server.site.fail("git_reset", "lost reply")
    server.site.fail("git_checkout", "lost reply")
    assert server.backtrack() == ["undone", "undone"]
    assert repo.state() == before


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("git_commit", {"message": "Second\n\nWith a body.\n"}),
        ("git_create_branch", {"branch_name": "new"}),
        ("git_reset", {}),
        ("git_checkout", {"branch_name": "side"}),
    ],
)
def test_checks_settle_what_was_lost_and_a_backtrack_flags_it(server, repo, tool, args):
    repo.git("add", "a.txt")
    server.survives_losses(tool, repo.arg | args, repo.state)
    before = repo.state()
    server.backtrack()
    assert [each.flagged for each in server.effects()] == [False, True]
    assert ("was not seen at the time" in server.told) == (tool == "git_checkout")
    assert repo.state() == before


def test_what_a_commit_rests_on_is_left_as_it_is(server, repo):
    server.call("git_checkout", **repo.arg, branch_name="side")
    server.call("git_add", **repo.arg, files=["a.txt"])
    server.call("git_commit", **repo.arg, message="Second")
    before = repo.state()
    server.backtrack()
    assert [each.flagged for each in server.effects()] == [True] * 3
    assert repo.state() == before


@pytest.mark.parametrize("when", ["before", "after"])
def test_an_undo_spares_what_someone_else_staged(server, repo, when):
    if when == "before":
        repo.git("add", "b.txt")
    server.call("git_add", **repo.arg, files=["a.txt"])
    repo.git("add", "b.txt")
    before = repo.state()
    assert server.backtrack() == ["undo_failed"]
    assert repo.state() == before


def test_ordinary_mistakes_are_failures_and_not_doubts(server, repo):
    server.error("git_commit", **repo.arg, message="Nothing is staged")
    server.error("git_add", **repo.arg, files=["none.txt"])
    server.error("git_checkout", **repo.arg, branch_name="none")
    server.error("git_create_branch", **repo.arg, branch_name="side")
    server.error("git_create_branch", **repo.arg, branch_name="new", base_branch="none")
    server.error("git_add", repo_path=str(repo.path / "none"), files=["."])
    assert server.statuses() == ["failed"] * 6
    assert not any("in_doubt" in [c.status for c in each.history] for each in server.effects())
