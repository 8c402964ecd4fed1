"""A real repository with hooks installed. The hook and its server are real processes."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import psutil
import pytest

from ledger import Ledger
from ledger.adapters.hosts import installing, processes
from ledger.adapters.hosts.homes import Home
from ledger.adapters.hosts.hosts import HOSTS
from tests.support import processes as quickly
from tests.support.command import ledger_command
from tests.support.folders import git
from tests.support.shop import eventually


class Project:
    def __init__(self, root):
        self.root, self.home = root, Home.of(root)

    def ledger(self, *args, **more):
        return ledger_command(*args, cwd=self.root, **more)

    def read(self, *names):
        paths = (self.root / name for name in names)
        return [each.read_text() if each.exists() else None for each in paths]

    def write(self, name, text):
        (self.root / name).write_text(text)

    def effects(self, **filters):
        with Ledger(self.home.db, read_only=True) as ledger:
            assert ledger.verify().problems == []
            return ledger.effects(**filters)

    @property
    def statuses(self):
        return [(each.tool, each.status) for each in self.effects()]

    def kill_server(self, home=None):
        with suppress(OSError, ValueError, psutil.Error):
            server = psutil.Process(int(((home or self.home).folder / "server.lock").read_text()))
            if "ledger" in " ".join(server.cmdline()) or "fork_server" in " ".join(
                server.cmdline()
            ):
                server.send_signal(signal.SIGKILL)
                eventually(lambda: not processes.is_alive(server))


class Talk:
    """One conversation. It sends a host's documented payloads to the hook that was installed."""

    def __init__(self, project, host, session):
        self.project, self.session, self.ids = project, session, count(1)
        installing.install(project.home, HOSTS[host])
        settings = json.loads((project.root / HOSTS[host].settings).read_text())
        self.command = settings["hooks"]["PreToolUse"][-1]["hooks"][0]["command"]

    def send(self, name, code=0, **fields):
        common = {
            "session_id": self.session,
            "cwd": str(self.project.root),
            "transcript_path": None,
        }
        done = subprocess.run(
            self.command,
            shell=True,
            input=json.dumps(common | {"hook_event_name": name} | fields),
            cwd=self.project.root,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, bool(done.stderr)) == (code, code == 2), done.stderr
        assert "allow" not in done.stdout
        return done.stdout or done.stderr

    def prompt(self, text, **fields):
        said = self.send("UserPromptSubmit", prompt=text, **fields)
        return said and json.loads(said)["hookSpecificOutput"]["additionalContext"]

    def begin(self, tool, agent=None, **args):
        call = {"tool_name": tool, "tool_input": args, "tool_use_id": f"call-{next(self.ids)}"}
        call |= {"agent_id": agent} if agent else {}
        assert self.send("PreToolUse", **call) == ""
        return call

    def ask(self, call):
        self.send("PermissionRequest", **{k: v for k, v in call.items() if k != "tool_use_id"})

    def end(self, call, response=""):
        assert self.send("PostToolUse", **call, tool_response=response) == ""

    def run(self, command):
        subprocess.run(["bash", "-c", command], cwd=self.project.root, check=True)

    def keep_running(self, command):
        """A process that looks like the command's. It ends with `stop_running`."""
        self.running = subprocess.Popen(["bash", "-c", f"read # {command}"], stdin=subprocess.PIPE)

    def stop_running(self):
        self.running.communicate()

    def bash(self, command):
        call = self.begin("Bash", command=command)
        self.run(command)
        self.end(call, {"stdout": "", "stderr": "", "interrupted": False})

    def write(self, name, text):
        call = self.begin("Write", file_path=str(self.project.root / name), content=text)
        (self.project.root / name).parent.mkdir(exist_ok=True)
        self.project.write(name, text)
        self.end(call)

    def turn(self, prompt, *commands):
        told = self.prompt(prompt)
        for each in commands:
            self.bash(each)
        self.send("Stop", last_assistant_message="Done.")
        return told


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CLAUDE_PROJECT_DIR", "LEDGER_HOOKS", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    (root := tmp_path / "my project").mkdir()
    for name in "abc":
        (root / name).write_text(f"{name}\n")
    git(root, "init", "-b", "main", "--template=")
    git(root, "config", "user.name", "Test")
    git(root, "config", "user.email", "test@example.com")
    git(root, "add", ".")
    git(root, "commit", "-m", "First")
    yield (made := Project(root.resolve()))
    for folder in made.home.folder.parent.glob("*"):
        made.kill_server(Home(root, folder))


@pytest.fixture
def talk(project):
    def begin(host="claude", session="one"):
        made = Talk(project, host, session)
        # The hook would start the server too, but only after a second of imports.
        quickly.run([sys.executable, "-m", "ledger.adapters.hosts.server", project.home.folder])
        return made

    return begin
