"""`ledger mcp` as a process: how it starts, refuses to, and ends."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from ledger import InvalidValue, Ledger, RunBusy
from ledger.adapters.mcp import ServerTools, proxy
from tests.adapters.mcp.host import PROXY, RUN
from tests.support import processes
from tests.support.command import PROGRAM
from tests.support.shop import eventually

pytestmark = pytest.mark.slow

US = {"name": "host", "version": "1"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": US}
CHARGE = {"name": "charge", "arguments": {"order": "athens", "cents": 500}}


@contextmanager
def greeted(site, policy=None, *options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [PROGRAM, *site.arguments(site.unreliable(), policy, *options)]
    with processes.Popen(command, text=True, preload=PROXY, **pipes) as process:
        say(process, id=1, method="initialize", params=HELLO)
        assert "result" in json.loads(process.stdout.readline())
        say(process, method="notifications/initialized")
        yield process


def say(process, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)


def test_a_mistake_in_the_policy_stops_it_while_the_host_waits(site):
    with greeted(site, policy := site.policy("tools.sendmail.staged = true")) as process:
        assert process.wait(30) == 2
        assert process.stderr.read() == (
            f"ledger: The policy {policy} cannot be used. "
            "tools.sendmail: The server has no such tool. Did you mean send_mail?\n"
        )


def test_secrets_reach_the_server_and_not_the_log(site, monkeypatch):
    (site.folder / "private.py").write_text(
        "print('Loaded')\ndef redact(text): print(text); return text.replace('athens', '[city]')"
    )
    monkeypatch.setenv("PYTHONPATH", str(site.folder), prepend=os.pathsep)
    with greeted(site, None, "--redact", "private:redact") as process:
        say(process, id=2, method="tools/call", params=CHARGE)
        answer = json.loads(process.stdout.readline())
        assert process.communicate()[0] == ""
    assert answer["result"]["content"][0]["text"] == "receipt-athens"
    assert site.saw("charge") == [CHARGE["arguments"]]
    [effect] = site.effects()
    assert (effect.args["order"], effect.result) == ("[city]", "receipt-[city]")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["no-such-server", "--token=secret"], "Cannot start the server no-such-server: No such"),
        ([sys.executable, "-c", "pass"], "did not start as an MCP server."),
        ("server --token=secret", "Give the command as a list"),
    ],
)
def test_a_server_that_does_not_start_is_named(command, said):
    with pytest.raises(InvalidValue, match=said) as raised:
        ServerTools(command)
    assert "secret" not in str(raised.value)


def test_a_second_proxy_on_a_run_is_told_what_to_do(site, monkeypatch):
    monkeypatch.setattr(proxy, "GRACE_SECONDS", 0.05)
    with (
        Ledger(site.db) as ledger,
        ledger.run(RUN),
        pytest.RaisesGroup(
            pytest.RaisesExc(RunBusy, match="Leave out --run"),
            flatten_subgroups=True,
            allow_unwrapped=True,
        ),
        site.connect(site.unreliable()) as host,
    ):
        host.tools()


def test_a_write_that_outlives_its_host_is_logged_and_the_next_host_is_told(site):
    site.fail("charge", "delay")
    with greeted(site) as process:
        say(process, method="tools/call", params=CHARGE)  # With no id, it is no request.
        say(process, method="notifications/odd", params={"_meta": 7})
        say(process, id=2, method="tools/call", params=CHARGE)
        eventually(lambda: site.saw("charge"))
        process.stdin.close()
        process.stdout.close()
        assert site.statuses() == ["running"]
        (site.folder / "go").touch()
        assert (process.wait(30), "Traceback" in process.stderr.read()) == (0, False)
    assert site.statuses() == ["applied"]
    with site.connect(site.unreliable()) as host:
        assert "did happen, and you may not know" in host.error("charge", **CHARGE["arguments"])
    assert len(site.saw("charge")) == 1


def test_a_signal_to_stop_leaves_a_doubt_and_no_server(site):
    site.fail("charge", "silence")
    with greeted(site) as process:
        say(process, id=2, method="tools/call", params=CHARGE)
        eventually(lambda: site.saw("charge"))
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), process.stderr.read()) == (0, "")
    assert site.statuses() == ["in_doubt"]
    with pytest.raises(ProcessLookupError):
        os.kill(int((site.folder / "server.pid").read_text()), 0)


def test_a_server_that_outstays_its_input_is_ended(site, monkeypatch):
    monkeypatch.setattr("ledger.adapters.mcp.process.EXIT_SECONDS", 0.1)
    script = 'trap "" TERM; echo $$ > "$0"; "$@"; exec sleep 600'
    command = ["sh", "-c", script, pid := site.folder / "shell.pid", *site.unreliable()]
    ServerTools([*map(str, command)]).close()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_without_the_sdk_it_names_the_extra(site):
    program = "import sys; sys.modules['mcp'] = None; from ledger.adapters.cli import main; main()"
    command = [sys.executable, "-c", program, *site.arguments(["server"])]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == 2
    assert "'mcp' extra" in done.stderr
