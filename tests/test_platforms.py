"""What works on macOS and on Windows, and what says that it cannot. Both are simulated."""

import getpass
import json
import os
import subprocess
import sys
from functools import partial

import pytest

from ledger import Ledger
from tests.support import platforms
from tests.support.command import ledger_command

SHOP = """
from ledger import tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import ToolCall

@tool
def book(seat: str) -> str:
    return seat

@book.undo
def cancel() -> None: ...

@tool(outbox=True)
def mail() -> None: ...

tools = [book, mail]
model = ScriptedModel(ToolCall("book", {"seat": "7A"}), "Booked.")
mailer = ScriptedModel(ToolCall("mail", {}), ToolCall("finish", {"answer": "Sent."}))
coder = ScriptedModel(ToolCall("shell", {"command": "rm a && echo b > b"}), "Done.")
"""
KILLS = """
from pathlib import Path

from ledger.testing import assert_survives_kills
from ledger.tools import Workspace

def write():
    return Workspace("work")["write_file"]

if __name__ == "__main__":
    observe = lambda: [each.name for each in Path("work").iterdir()]
    assert_survives_kills(write, {"path": "a", "content": "x"}, observe=observe)
"""


@pytest.fixture
def env(platform, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "kills.py").write_text(KILLS)
    (tmp_path / "work").mkdir()
    return platforms.environment(platform, tmp_path) | {"LEDGER_DB": "agent.db"}


@pytest.fixture
def command(env, tmp_path):
    return partial(ledger_command, env=env, cwd=tmp_path)


@pytest.fixture
def python(env, tmp_path):
    options = {"env": os.environ | env, "cwd": tmp_path, "capture_output": True, "text": True}
    return lambda *args: subprocess.run([sys.executable, *args], **options)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_the_store_the_agent_and_the_command_work(command, tmp_path):
    tools = ("--tools", "shop:tools")
    assert "Booked." in command("run", "Book", "--name", "a", "--model", "shop:model", *tools)
    assert "Sent." in command("run", "Mail", "--name", "b", "--model", "shop:mailer", *tools)
    command("backtrack", "a", "start", "--reason", "Wrong seat", "--yes", *tools)
    command("worker", "--once", *tools)
    assert [e["status"] for e in json.loads(command("audit", "--json"))] == ["undone", "applied"]
    assert not list(tmp_path.glob("*.lock"))


@pytest.mark.parametrize("platform", ["win32"])
def test_on_windows_even_what_cannot_work_imports(python):
    done = python(
        "-c",
        "import ledger.agent, ledger.testing, ledger.adapters.views.filediff\n"
        "import typer, ledger.adapters.cli.app as cli\n"
        "[each.load() for each in typer.main.get_command(cli.app).listed]\n"
        "from ledger import *\n"
        "from ledger.tools import *",
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("platform", ["darwin"])
def test_on_macos_the_shell_and_the_demo_work(command, tmp_path):
    (tmp_path / "work/a").write_text("a")
    (tmp_path / "link").symlink_to("work")  # On a Mac, /tmp and /var are links.
    shell = ("--workspace", "link", "--shell")
    command("run", "Replace a", "--name", "a", "--model", "shop:coder", *shell)
    assert [each.name for each in (tmp_path / "work").iterdir()] == ["b"]
    command("backtrack", "a", "start", "--reason", "No", "--yes", *shell)
    assert [each.name for each in (tmp_path / "work").iterdir()] == ["a"]
    assert "is intact" in command("demo", "demo")


@pytest.mark.parametrize("platform", ["win32"])
def test_on_windows_what_cannot_work_says_so_before_it_writes(command, python, tmp_path):
    agent = ("run", "Go", "--name", "a", "--model", "shop:coder", "--workspace", "work")
    assert "A Workspace needs Linux or macOS" in command(*agent, code=2)
    assert "Hooks need Linux or macOS" in command("hooks", "install", "codex", code=2)
    assert "The demo needs Linux or macOS" in command("demo", "demo", code=2)
    assert python("kills.py").stderr.endswith(
        "Testing with kills needs Linux or macOS, so on Windows run it in WSL.\n"
    )
    assert not {"agent.db", "demo"} & {each.name for each in tmp_path.iterdir()}


def test_a_decision_needs_no_user_name(tmp_path, monkeypatch):
    def as_on_windows():
        raise ModuleNotFoundError("No module named 'pwd'")

    monkeypatch.setattr(getpass, "getuser", as_on_windows)
    with Ledger(tmp_path / "agent.db") as ledger:
        ledger.run("a").close()
        ledger.hold("a")
        assert ledger.events("a")[-1].actor == "person"
