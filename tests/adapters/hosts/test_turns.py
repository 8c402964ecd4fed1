"""`ledger undo`, `redo`, `log` and `diff` in a hooked workspace, and what the model is told."""

import json
import re
import subprocess
import sys

import pytest

from tests.adapters.ui.site import serving
from tests.support.folders import git, git_state

pytestmark = pytest.mark.slow


def test_turns_are_undone_and_redone_one_after_another(project, talk):
    one, states = talk(), [git_state(project.root)]
    one.prompt("Add a file")
    one.write("new/n", "1")
    one.bash("ls; echo 1 >> a && git add -A && git commit -qm One")
    one.send("Stop")
    states.append(git_state(project.root))
    one.turn("Branch off", "git checkout -qb two", "git rm -q b")
    states.append(git_state(project.root))
    one.turn("Only look", "cat a")

    asked = project.ledger("undo", input="n\n", code=1)
    assert all(
        each in asked for each in ("turn 2", "Branch off", "Only look", "  b\n", ".git/HEAD")
    )
    assert git_state(project.root) == states[2]
    for verb, state in [
        ("undo", 1),
        ("undo", 0),
        ("redo", 1),
        ("redo", 2),
        ("undo", 1),
        ("redo", 2),
    ]:
        project.ledger(verb, input="y\n")
        assert git_state(project.root) == states[state]
    assert "nothing to redo" in project.ledger("redo", "--yes")
    project.ledger("undo", "--turn", 1, "--yes")
    assert (git_state(project.root), project.effects(unresolved=True)) == (states[0], [])
    assert "nothing to undo" in project.ledger("undo", "--yes")


def test_no_command_needs_the_stores_name(project, talk):
    one = talk()
    one.turn("Change a", "echo 1 > a")
    one.turn("Change b", "echo 2 > b", "echo 3 > c")
    assert [line.split()[1] for line in project.ledger("log").splitlines()[1:3]] == ["1", "2"]
    assert "-b\n+2" in project.ledger("diff")
    assert "-a\n+1" in project.ledger("diff", "--turn", 1)
    assert "Change a" in project.ledger("log", "claude-one")
    last = json.loads(project.ledger("audit", "--json"))[-1]["id"]
    project.ledger("undo", last)
    assert project.read("b", "c") == ["2\n", "c\n"]
    project.ledger("undo", "--yes")
    assert [each["undone"] for each in json.loads(project.ledger("log", "--json"))] == [False, True]
    assert "Purged 1 run" in project.ledger("purge", "--older-than", "0s", "--yes")


def test_a_persons_edits_between_and_after_the_turns_stay(project, talk):
    one = talk()
    one.turn("One", "echo 1 | tee a b")
    project.write("c", "between")
    one.turn("Two", "echo 2 | tee a new")
    project.write("new", "after")
    project.write("b", "after")
    assert "Kept (someone has changed it since):\n  new" in project.ledger("undo", "--yes")
    project.ledger("undo", "--yes")
    assert project.read("a", "b", "c", "new") == ["a\n", "after", "between", "after"]
    project.write("a", "later")
    assert "cannot be redone" in project.ledger("redo", "--yes", code=1)
    assert project.read("a") == ["later"]


def test_the_model_is_told_once_what_was_undone_and_what_stands(project, talk, tmp_path):
    git(tmp_path, "init", "--bare", "remote.git")
    one = talk()
    one.turn("Ship it", "echo 1 > a; touch new", "git push -q ../remote.git main", "make -v")
    said = project.ledger("undo", "--yes", code=1)
    assert ("'git push' pushed" in said, "what else these did: make" in said) == (True, True)
    assert [each.args["command"][:8] for each in project.effects(unresolved=True)] == ["git push"]
    told = one.turn("Now what?")
    assert all(each in told for each in ("Ship it", '- "a"', 'gone:\n- "new"', "git push"))
    assert one.turn("And now?") == ""
    project.ledger("redo", "--yes")
    assert (project.effects(unresolved=True), "brought back" in one.turn("Go on")) == ([], True)
    project.ledger("undo", "--yes")
    project.ledger("redo", "--yes")
    assert one.turn("Nothing has changed") == ""


def test_what_the_model_is_told_fits_the_hosts_limit(project, talk):
    one = talk()
    one.turn("Many", "touch {1..400}-" + "é" * 40, "touch ../outside")
    project.ledger("undo", "--yes", code=1)
    told = one.turn("Next")
    assert (len(told.encode()) < 10_000, "outside" in told, "more" in told) == (True, True, True)


def test_two_conversations_are_undone_in_the_order_of_their_turns(project, talk):
    one, two = talk(), talk("codex", "two")
    one.turn("First", "echo 1 >> a")
    two.turn("Second", "echo 2 >> a")
    one.send("SessionEnd", reason="other")
    one.send("SessionStart", source="resume")
    one.turn("Third", "echo 3 >> a")
    for verb, lines in [("undo", "12"), ("undo", "1"), ("undo", ""), ("redo", "1"), ("redo", "12")]:
        project.ledger(verb, "--yes")
        assert project.read("a") == ["\n".join(f"a{lines}") + "\n"]
    assert ("Third" in one.turn("?"), two.turn("?")) == (True, "")


def test_a_subagents_prompt_and_a_machines_start_no_turn(project, talk):
    one = talk()
    one.prompt("Delegate")
    one.prompt("Do a part", agent_id="helper")
    call = one.begin("Bash", agent="helper", command="echo 1 > a")
    one.send("Stop")
    one.prompt("A task has ended", source="system")
    one.run("echo 1 > a")
    one.end(call)
    assert [each["changed"] for each in json.loads(project.ledger("log", "--json"))] == [["a"]]


def test_an_agent_that_goes_on_after_an_undo_starts_a_new_turn(project, talk):
    one = talk()
    one.prompt("Work")
    one.bash("echo 1 > a")
    project.ledger("undo", "--yes")
    one.bash("echo 2 > b")
    project.ledger("undo", "--yes")
    assert project.read("a", "b") == ["a\n", "b\n"]


def test_a_turn_that_a_persons_commit_stopped_is_wanted_again_after_a_redo(project, talk):
    talk().turn("Commit", "echo 1 > a && git commit -qam One", "touch new")
    git(project.root, "commit", "--allow-empty", "-m", "Mine")
    theirs = git_state(project.root)
    assert "Could not be undone" in project.ledger("undo", "--yes", code=1)
    assert project.read("a", "new") == ["1\n", None]
    project.ledger("redo", "--yes")
    assert (git_state(project.root), project.effects(unresolved=True)) == (theirs, [])


def test_what_another_conversation_was_in_the_way_of_is_undone_after_it(project, talk):
    one, two, before = talk(), talk("codex", "two"), git_state(project.root)
    one.prompt("First")
    one.bash("echo 1 >> a")
    two.turn("Second", "echo 2 >> a")
    one.bash("echo 1 >> b")
    one.send("Stop")
    assert "Undid part of turn 1" in project.ledger("undo", "--yes", code=1)
    assert "partly undone" in project.ledger("log")
    assert "Undid turn 2" in project.ledger("undo", "--yes")
    assert "Undid the rest of turn 1" in project.ledger("undo", "--yes")
    assert (git_state(project.root), project.effects(unresolved=True)) == (before, [])


def test_an_undo_that_could_change_nothing_leaves_its_turn_for_later(project, talk):
    one, before = talk(), git_state(project.root)
    one.turn("Commit", "echo 1 > a", "git commit -qam One")
    one.run("echo mine > b; git commit -qam Mine")
    assert "Cannot undo turn 1" in project.ledger("undo", "--yes", code=1)
    one.run("git reset -q --hard HEAD~")
    project.ledger("undo", "--yes")
    assert git_state(project.root) == before


KILLED_AT_THE_SECOND = """
import itertools, os, sys
from ledger.adapters.cli import main
from ledger.tools.files.undoing import Plan
real, calls = Plan.carry_out, itertools.count(1)
Plan.carry_out = lambda plan: os._exit(9) if next(calls) == 2 else real(plan)
main()
"""


def test_a_killed_undo_or_redo_is_finished_by_running_it_again(project, talk):
    one = talk()
    one.turn("First", "echo 1 > c")
    before = git_state(project.root)
    one.turn("Second", "echo 2 > a", "echo 2 > b", "echo 2 > c")
    after = git_state(project.root)
    for verb, state in (("undo", before), ("redo", after)):
        command = [sys.executable, "-c", KILLED_AT_THE_SECOND, verb, "--yes"]
        assert subprocess.run(command, cwd=project.root).returncode == 9
        project.ledger(verb, "--yes")
        assert (git_state(project.root), project.effects(unresolved=True)) == (state, [])


def test_a_patch_does_not_show_what_it_puts_in_a_secret_file(project, talk):
    one = talk("codex")
    patch = "*** Begin Patch\n*** Add File: id_rsa\n+hush\n*** Add File: n\n+seen\n*** End Patch"
    one.begin("apply_patch", command=patch)
    shown = project.ledger("show", project.effects()[0].id)
    assert ("hush" in shown, "seen" in shown, "Add File: id_rsa" in shown) == (False, True, True)


def test_a_conversation_reads_as_its_prompts_and_diffs(project, talk):
    (one := talk()).prompt("Change a.")
    one.write("a", "new\n")
    one.bash("echo more >> b")
    one.send("Stop", last_assistant_message="Both are changed.")
    project.ledger("undo", "--yes")
    project.ledger("redo", "--yes")
    tree = project.ledger("log", "claude-one")
    assert "● user: Change a." in tree
    assert "Write a →" in tree
    assert "Bash echo more >> b, which changed b →" in tree
    with serving(project.home.db) as site:
        page = site.view("claude-one")
    for said in (page, " ".join(project.ledger("show", "claude-one").split())):
        assert re.search(r"Change a\..* -a \+new .*echo more.* \+more", said)
