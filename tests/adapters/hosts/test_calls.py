"""Calls that overlap, calls that never finish, and a server that is killed."""

import json
import os
import shutil
import stat
import subprocess
import time

import psutil
import pytest

from ledger.adapters.hosts import ledger_hook, processes
from ledger.adapters.hosts.homes import Home
from tests.adapters.hosts.conftest import Project
from tests.support.folders import git_state
from tests.support.shop import eventually

pytestmark = pytest.mark.slow

PATCH = "*** Begin Patch\n*** Update File: a\n*** Move to: d/e\n@@\n-a\n+1\n*** Delete File: b\n"
PATCH += "*** Add File: n\n+new\n*** End Patch"
APPLY = "mkdir d; echo 1 > d/e; rm a b; echo new > n"


def test_each_call_is_in_the_log_before_the_host_acts(project, talk):
    one = talk()
    one.prompt("Go")
    one.begin("Read", file_path="a")
    one.begin("Bash", command="git status | head")
    one.begin("mcp__docs__search_pages", query="x")
    one.begin("Edit", file_path="a", old_string="a", new_string="1")
    call = one.begin("mcp__mail__send", to="ada")
    assert project.statuses == [("Edit", "running"), ("mcp__mail__send", "running")]
    assert project.ledger("log", "claude-one").count("→ read") == 3
    project.write("b", "by the server")
    one.end(call)
    one.send("Stop")
    assert "mcp__mail__send" in project.ledger("undo", "--yes", code=1)
    assert project.read("b") == ["b\n"]


def test_calls_that_overlap_are_undone_in_the_order_of_their_changes(project, talk):
    one, before = talk(), git_state(project.root)
    one.prompt("Go")
    slow = one.begin("Bash", agent="x", command="make all")
    one.keep_running("make all")
    quick = one.begin("Bash", agent="y", command="echo 1 >> b")
    one.run("echo 1 >> a; echo 1 >> b")
    one.end(quick)
    one.write("a", "2\n")
    one.run("echo 3 >> a; touch out")
    one.stop_running()
    one.end(slow)
    after = git_state(project.root)
    changed = [(each.tool, each.result["changed"]) for each in project.effects()]
    assert changed == [
        *[("Bash", []), ("Bash", ["b"]), ("changed_files", ["a"])],
        *[("Write", ["a"]), ("changed_files", ["a", "out"])],
    ]
    project.ledger("undo", "--yes")
    assert git_state(project.root) == before
    project.ledger("redo", "--yes")
    assert git_state(project.root) == after


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_what_was_denied_claims_none_of_a_persons_later_edits(project, talk, host):
    one = talk(host)
    one.turn("First", "echo 1 > c")
    one.prompt("Second")
    for command in ("rm a", "make clean", "git push"):
        one.ask(one.begin("Bash", command=command))
    one.ask(one.begin("Edit", file_path="b", old_string="b", new_string="theirs"))
    one.begin("apply_patch", command=PATCH)
    project.write("a", "mine")
    project.write("b", "mine")
    one.turn("Third")
    assert [status for _, status in project.statuses] == ["applied", *["failed"] * 5]
    project.ledger("undo", "--yes")
    assert project.read("a", "b", "c") == ["mine", "mine", "c\n"]


@pytest.mark.parametrize("closing", ["Interrupt", "UserPromptSubmit", "SessionStart", None])
def test_what_was_cut_short_is_closed_from_the_disk(project, talk, closing):
    one = talk("codex")
    one.prompt("Go")
    one.begin("apply_patch", command=PATCH)
    one.begin("Bash", command="echo 1 > made; sleep 100; echo 2 > never")
    one.run(f"{APPLY}; echo 1 > made")
    project.write("c", "mine")
    closing and one.send(closing, prompt="Next", source="resume")
    project.ledger("undo", "--yes")
    assert project.read("a", "b", "c", "made", "d") == ["a\n", "b\n", "mine", None, None]
    assert project.effects(unresolved=True) == []


def test_a_failed_patch_does_not_take_what_a_command_then_did(project, talk):
    one = talk("codex")
    one.prompt("Go")
    one.begin(
        "apply_patch", command="*** Begin Patch\n*** Update File: a\n@@\n-a\n+1\n*** End Patch"
    )
    one.bash("echo 1 > a")
    one.send("Stop")
    assert project.statuses == [("apply_patch", "failed"), ("Bash", "applied")]


def test_an_edit_with_more_on_top_is_left_and_flagged(project, talk):
    one = talk()
    one.prompt("Go")
    one.begin("Edit", file_path="a", old_string="a", new_string="1")
    project.write("a", "1\nmine\n")
    assert "'a'" in project.ledger("undo", "--yes", code=1)
    assert project.read("a") == ["1\nmine\n"]


def test_only_what_the_disk_cannot_settle_is_a_doubt(project, talk):
    one = talk("codex")
    one.prompt("Go")
    one.begin("Bash", command="touch never")
    push, _ = one.begin("Bash", command="git push"), one.begin("mcp__mail__send")
    one.send("Interrupt")
    assert [status for _, status in project.statuses] == ["failed", "in_doubt", "in_doubt"]
    one.end(push)
    assert project.statuses[1] == ("Bash", "applied")


def test_a_command_with_no_result_is_followed_until_its_process_ends(project, talk, tmp_path):
    os.mkfifo(tmp_path / "go")
    one, command = talk("codex"), f"cat {tmp_path}/go; touch late"
    one.prompt("Go")
    one.begin("Bash", command=command)
    with subprocess.Popen(["bash", "-c", command], cwd=project.root):
        assert "still running a command" in project.ledger("undo", "--yes", code=2)
        one.send("Stop")
        project.write("a", "mine")
        (tmp_path / "go").write_text("")
    eventually(lambda: project.statuses == [("Bash", "applied")])
    project.ledger("undo", "--yes")
    assert project.read("a", "late") == ["mine", None]


def test_what_a_person_edits_before_giving_permission_stays(project, talk):
    one = talk()
    one.prompt("Go")
    calls = [
        one.begin("Bash", command="make all"),
        one.begin("Edit", file_path="b", old_string="b", new_string="1"),
    ]
    for each in calls:
        one.ask(each)
    project.ledger("undo", "--dry-run")  # A look must not close what may yet be allowed.
    project.write("a", "mine")
    project.write("b", "b\nmine\n")
    time.sleep(3)  # A change that has only just been made may be the command's.
    project.write("b", "1\nmine\n")
    one.end(calls[1])
    one.run("""touch out; echo ' ' >> .claude/settings.local.json""")
    one.end(calls[0])
    project.ledger("undo", "--yes")
    assert project.read("a", "b", "out") == ["mine", "b\nmine\n", None]
    assert project.read(".claude/settings.local.json")[0].endswith(" \n")


def test_a_call_that_was_blocked_or_waits_takes_no_later_edit(project, talk):
    one = talk()
    one.prompt("Go")
    one.begin("Bash", command="make deploy")  # A rule blocks it, so nobody is asked.
    one.ask(served := one.begin("mcp__tracker__create_issue", title="x"))
    time.sleep(1.1)
    project.write("a", "mine")
    time.sleep(1.1)
    one.write("b", "1")
    one.end(served)
    one.send("Stop")
    assert "Kept (it may be someone else's change):\n  a" in project.ledger("undo", "--yes", code=1)
    assert (project.read("a", "b"), project.statuses[0]) == (["mine", "b\n"], ("Bash", "failed"))


@pytest.mark.parametrize("closing", ["Stop", "UserPromptSubmit"])
def test_a_server_in_the_background_takes_only_what_it_names(project, talk, closing):
    one, command = talk(), "serve > served"
    one.prompt("Go")
    call = one.begin("Bash", command=command, run_in_background=closing != "Stop")
    one.keep_running(command)
    closing == "Stop" or one.end(call)
    one.run("echo 1 > served; echo mine > a; echo mine > notes")
    one.send(closing, prompt="Next")
    assert "Kept (it may be someone else's change)" in project.ledger("undo", "--yes")
    assert project.read("a", "notes", "served") == ["mine\n", "mine\n", None]
    one.stop_running()


def test_a_job_in_the_background_takes_what_it_writes(project, talk):
    one, command = talk("codex"), "sh job"
    project.write("job", "echo 1 > a; read never")
    one.prompt("Go")
    one.begin("Bash", command=command)
    with subprocess.Popen(command.split(), cwd=project.root, stdin=subprocess.PIPE) as job:
        eventually(lambda: project.read("a") == ["1\n"])
        is_counted = processes.bytes_written([psutil.Process(job.pid)])  # It is not, in memory.
        one.send("Stop")
    shown = project.ledger("undo", "--yes")
    assert (project.read("a"), "Kept" in shown) == (
        (["a\n"], False) if is_counted else (["1\n"], True)
    )


def test_a_denial_outlasts_the_server_and_a_similar_command(project, talk):
    one = talk()
    one.prompt("Go")
    one.ask(one.begin("Bash", command="git push"))
    one.ask(one.begin("Edit", file_path="b", old_string="b", new_string="1"))
    one.keep_running("git status")
    one.bash("touch c")
    one.stop_running()
    project.write("b", "1\n")  # The person makes that very change.
    one.turn("Next")
    one.ask(one.begin("Bash", command="rm a"))
    project.kill_server()
    project.write("a", "mine")
    one.turn("Last")
    assert [each.status for each in project.effects() if each.args != {"command": "touch c"}] == [
        "failed"
    ] * 3


@pytest.mark.parametrize(
    ("name", "is_read"),
    [
        *[
            (each, True)
            for each in ("get_workflow_run", "getPost", "git_diff", "tracker_list_issues")
        ],
        *[(each, False) for each in ("apply_diff", "clear_list", "find_replace", "get_or_create")],
    ],
)
def test_an_mcp_tool_is_taken_for_a_read_by_its_first_verb(name, is_read):
    assert ledger_hook.reads(f"mcp__tracker__{name}") == is_read


@pytest.mark.parametrize("matcher", ["Edit|Write", "Bash"])
def test_a_formatting_hooks_change_goes_with_its_edit(project, talk, matcher):
    one, group = talk(), {"matcher": matcher, "hooks": [{"type": "command", "command": "fmt"}]}
    project.write(".claude/settings.json", json.dumps({"hooks": {"PostToolUse": [group]}}))
    one.prompt("Go")
    call = one.begin("Write", file_path="a", content="x=1")
    project.write("a", "x=1")
    one.keep_running("fmt")
    one.end(call)
    project.write("a", "x = 1\n")
    one.stop_running()
    one.send("Stop")
    project.ledger("undo", "--yes")
    assert project.read("a") == ["x = 1\n" if matcher == "Bash" else "a\n"]


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_killed_server_is_restarted_and_nothing_is_lost(project, talk, is_answered):
    one, before = talk(), git_state(project.root)
    one.prompt("Go")
    one.bash("echo 1 > early")
    command = "echo 1 > c; ln -s c l" + "; git commit -qam One; git stash -qu" * is_answered
    calls = [one.begin("Bash", command=command), one.begin("Write", file_path="w", content="1")]
    project.kill_server()
    one.run(command)
    project.write("w", "1")
    for each in calls if is_answered else ():
        one.end(each)
    project.ledger("undo", "--yes")
    assert (git_state(project.root), project.effects(unresolved=True)) == (before, [])


def test_the_socket_is_for_its_owner_alone(project, talk):
    talk().prompt("Go")
    modes = [
        stat.S_IMODE(e.stat().st_mode)
        for e in (project.home.folder, project.home.folder / "socket")
    ]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("harm", ["damage", "remove"])
def test_if_nothing_can_be_logged_a_write_is_refused_and_a_read_goes_on(
    project, talk, harm, monkeypatch
):
    one = talk()
    project.kill_server()
    if harm == "damage":
        (project.home.folder / "ledger.db").write_text("x" * 5000)
    else:
        shutil.rmtree(project.home.folder)
    write = {"tool_name": "Bash", "tool_input": {"command": "ls; rm a"}}
    refusal = one.send("PreToolUse", code=2, **write)
    assert ("ledger doctor" in refusal, "ledger hooks uninstall claude" in refusal) == (True, True)
    one.begin("Bash", command="sed -n 1,5p a | grep x")
    assert "problem" in project.ledger("doctor", code=1)
    monkeypatch.setenv("LEDGER_HOOKS", "off")
    one.send("PreToolUse", **write)


def test_a_copy_of_the_project_gets_a_store_of_its_own(project, talk, tmp_path):
    one = talk()
    one.project = copy = Project(shutil.copytree(project.root, tmp_path / "copy").resolve())
    one.turn("Go", "echo 1 > a")
    copy.ledger("undo", "--yes")
    assert (copy.read("a"), project.effects(), Home.around(copy.root)) == (["a\n"], [], copy.home)
