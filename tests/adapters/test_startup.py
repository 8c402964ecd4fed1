"""What the command imports, and what it does without an extra."""

import subprocess
import sys

import pytest

from ledger import Ledger
from ledger.tools import Workspace
from tests.support.command import PROGRAM

SLOW = {"aiosmtpd", "alembic", "flask", "httpx", "ledger.agent", "pathspec", "rich.progress"}


@pytest.mark.parametrize("words", ["--help", "log a", "show EFFECT"])
def test_help_and_reading_import_nothing_that_they_do_not_use(tmp_path, monkeypatch, words):
    with Ledger(tmp_path / "a.db", Workspace(tmp_path).tools) as ledger, ledger.run("a") as run:
        effect = run.call("write_file", {"path": "x", "content": "y"}).effect
    monkeypatch.setenv("LEDGER_DB", str(tmp_path / "a.db"))
    args = words.replace("EFFECT", effect.id).split()
    command = [sys.executable, "-X", "importtime", PROGRAM, *args]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "ledger.adapters.cli" in imported
    assert not imported & SLOW


def test_without_its_mail_server_the_demo_names_the_extra(tmp_path):
    program = "import sys, ledger.adapters.cli as c; sys.modules['aiosmtpd'] = None; c.main()"
    command = [sys.executable, "-c", program, "demo", tmp_path / "demo"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install '.[demo]'" in done.stderr
    assert not (tmp_path / "demo").exists()
