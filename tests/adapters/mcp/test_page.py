"""The MCP guide's examples work as they stand, and its reference misses no key of a policy."""

import json
import re
import shlex

import pytest
from mcp import StdioServerParameters

from ledger import Ledger
from ledger.adapters.mcp import rules
from tests.adapters.mcp.host import Host
from tests.support import node
from tests.support.command import PROGRAM, ledger_command
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.slow

PAGE = ROOT / "docs/how-to/proxy-an-mcp-server.md"
REFERENCE = ROOT / "docs/reference/mcp.md"


@node.needs_node
def test_the_configuration_gives_a_host_and_a_person_backtracking(tmp_path):
    (plan := tmp_path / "plan.txt").write_text("undecided")
    entry = json.loads(*blocks(PAGE, "json"))["mcpServers"]["files"]
    *args, npx, _, package, _ = entry["args"]
    assert npx == "npx"  # The test uses the installed copy, and so needs no network.
    server = node.FILESYSTEM.parent.parent / package / "dist/index.js"
    launch = StdioServerParameters(
        command=str(PROGRAM.with_name(entry["command"])),
        args=[*args, "node", str(server), str(tmp_path)],
        env={"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)},
    )
    with Host.of(launch) as host:
        host.call("checkpoint", label="choose")
        host.call("write_file", path=str(plan), content="Athens")
        assert plan.read_text() == "Athens"
        host.backtrack("choose")
        assert plan.read_text() == "undecided"
        host.call("write_file", path=str(plan), content="Bergen")

    [module], [command] = blocks(PAGE, "py"), blocks(PAGE, "sh")
    theirs, ours = (json.dumps(each[-4:]) for each in (entry["args"], launch.args[-3:]))
    assert theirs in module
    (tmp_path / "oncall.py").write_text(module.replace(theirs, ours))
    with Ledger(tmp_path / "agent.db", read_only=True) as ledger:
        [run] = ledger.runs()
    command = re.sub(r"server-filesystem-\w+", run.name, command.replace("\\\n", ""))
    ledger_command(*shlex.split(command)[1:], "--yes", cwd=tmp_path, env=launch.env)
    assert plan.read_text() == "undecided"


def test_the_policy_does_what_the_page_says(site):
    policy = site.policy(*blocks(PAGE, "toml"))
    site.fail("charge", "declined", "lost reply")
    with site.connect(site.unreliable(), policy) as host:
        host.error("charge", order="athens", cents=500)
        host.call("charge", order="athens", cents=500)
        host.call("send_mail", subject="Paid")
        host.backtrack()
        host.call("charge", order="rome", cents=20000)
    assert site.statuses() == ["failed", "undone", "discarded", "awaiting_approval"]

    ledger_command("approve", site.effects()[-1].id, "--db", site.db, "--reason", "In budget.")
    assert site.run_alone(site.unreliable(), policy) == (0, *blocks(PAGE, "text"))
    assert [each["order"] for each in site.saw("charge")] == ["athens", "rome"]
    assert site.saw("refund") == [{"order": "athens"}]


def test_every_key_is_documented():
    tables = [rules.Rule, rules.Look, rules.Check, rules.Undo, rules.Obstacle]
    keys = {key for each in tables for key in each.model_fields}
    assert keys - set(re.findall(r"`(?:undo\.)?(\w+)`", REFERENCE.read_text())) == set()
