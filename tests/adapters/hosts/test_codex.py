"""The real Codex CLI, from npm, with a scripted model and no network."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ledger.tools.shell.process import why_no_sandbox
from tests.support.folders import git, git_state
from tests.support.node import CODEX
from tests.support.shop import eventually

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CODEX, reason="Codex is not installed.")]


def command(text, **more):
    return ["exec_command", {"cmd": text, "login": False, **more}]


def patch(body):
    return ["apply_patch", f"*** Begin Patch\n{body}\n*** End Patch"]


@pytest.fixture
def codex(project, tmp_path):
    if why := why_no_sandbox():
        pytest.skip(why)
    project.ledger("hooks", "install", "codex")

    def run(
        prompt, *replies, resume=False, sandbox="danger-full-access", signal=None, is_trusted=True
    ):
        words = [*["resume", "--last"] * resume, prompt]
        job = {
            "words": words,
            "replies": replies,
            "sandbox": sandbox,
            "signal": signal,
            "is_trusted": is_trusted,
        }
        driver = [
            sys.executable,
            Path(__file__).with_name("drive_codex.py"),
            CODEX,
            tmp_path / "home",
        ]
        offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
        with (tmp_path / "codex.log").open("w") as log:
            done = subprocess.run(
                [*offline, *driver, json.dumps(job)],
                cwd=project.root,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert done.returncode == 0, (tmp_path / "codex.log").read_text()
        return json.loads(done.stdout)

    return run


def test_a_patch_a_command_and_a_commit_are_undone_and_redone(project, codex):
    before = git_state(project.root)
    codex(
        "Tidy up",
        [patch("*** Update File: a\n@@\n-a\n+1\n*** Add File: d/n\n+new")],
        [patch("*** Update File: b\n@@\n-missing\n+1")],
        [command("rm ../b", workdir="d"), command("cat a"), command("echo 2 >> c")],
        [
            command(
                "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: inner\n+1\n*** End Patch\nEOF"
            )
        ],
        [command("git add -A && git commit -qm Tidy")],
    )
    after = git_state(project.root)
    assert git(project.root, "log", "-1", "--format=%s") == b"Tidy\n"
    assert [each for each in project.statuses if each[1] != "applied"] == [
        ("apply_patch", "failed")
    ]
    assert "Tidy up" in project.ledger("undo", "--yes")
    assert git_state(project.root) == before

    (told,) = codex("What now?", resume=True)
    assert "The user undid your work" in json.dumps(told[-2:])
    project.ledger("redo", "--yes")
    assert git_state(project.root) == after
    assert "1 conversation" in project.ledger("doctor")


def test_a_denied_command_is_not_made_and_leaves_no_doubt(project, codex):
    escalated = {"sandbox_permissions": "require_escalated", "justification": "To push."}
    codex(
        "Push",
        [command("git push", **escalated)],
        [command("echo 1 > a")],
        sandbox="workspace-write",
    )
    assert project.statuses == [("Bash", "failed"), ("Bash", "applied")]
    project.ledger("undo", "--yes")
    assert (project.read("a"), project.effects(unresolved=True)) == (["a\n"], [])


@pytest.mark.parametrize("signal", ["SIGINT", "SIGKILL"])
def test_an_interrupt_or_a_kill_is_closed_before_a_person_edits(project, codex, signal):
    project.write("build.sh", "echo 1 > a; sleep 0.5; touch ready; sleep 1")
    codex("Build", [command("sh build.sh")], signal=signal)
    eventually(lambda: project.statuses[0] == ("Bash", "applied"))
    project.write("b", "mine")
    project.ledger("undo", "--yes")
    assert project.read("a", "b", "ready") == ["a\n", "mine", None]
    project.ledger("redo", "--yes")
    assert (project.read("a", "ready"), project.effects(unresolved=True)) == (["1\n", ""], [])


def test_hooks_that_are_not_trusted_never_fire_and_the_doctor_says_so(project, codex):
    codex("Go", [command("touch made")], is_trusted=False)
    assert (project.read("made"), "never fired" in project.ledger("doctor", code=1)) == ([""], True)


def test_codex_makes_no_write_that_cannot_be_logged(project, codex):
    (project.home.folder / "ledger.db").write_text("x" * 5000)
    told = json.dumps(codex("Go", [command("touch made"), command("cat b | wc -c")])[-1][-2:])
    assert (project.read("made"), "ledger doctor" in told, "Output:\\n2" in told) == (
        [None],
        True,
        True,
    )
