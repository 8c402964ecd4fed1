"""Each adapter, with its real framework, through a kill and a backtrack. See `scenario.py`."""

import re
import sys
from pathlib import Path

import pytest

from ledger import Ledger
from tests.adapters.mcp.host import PROXY
from tests.adapters.scenario import PROMPT, RUN, SCRIPT, World
from tests.support import processes
from tests.support.node import needs_node

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
DRIVERS = [
    pytest.param(each, id=each.stem, marks=[needs_node] if each.stem == "mcp_proxy" else [])
    for each in sorted(HERE.glob("drivers/[!_]*.py"))
]
FRAMEWORKS = {
    "langgraph": ("langchain.agents", "ledger.adapters.langgraph"),
    "mcp_proxy": PROXY,
    "openai_agents_agent": ("ledger.adapters.openai_agents",),
    "pydantic_ai_agent": ("ledger.adapters.pydantic_ai",),
}
"""What to preload for each driver."""


def drive(driver, world):
    command = [sys.executable, "-m", f"tests.adapters.drivers.{driver.stem}", world.folder]
    options = {"cwd": HERE.parent.parent, "capture_output": True, "text": True}
    return processes.run(command, preload=FRAMEWORKS.get(driver.stem, ()), **options)


def seen_after(world, tool):
    """What the model was sent next, after its call of this tool."""
    turn = [move.tool for move in SCRIPT].index(tool)
    return "\n".join(world.read("requests")[turn + 1])


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_kill_and_a_backtrack_leave_no_ghost(driver, where, tmp_path):
    if where.startswith("postgresql"):
        (tmp_path / "store.url").write_text(where)
    world = World(tmp_path)
    world.workspace.mkdir()
    (world.workspace / "plan.txt").write_text("undecided")

    killed = drive(driver, world)
    assert world.read("charges") == [["athens", 500]], killed.stderr
    assert (world.workspace / "plan.txt").read_text() == "Athens"
    with Ledger(world.store, read_only=True) as ledger:
        assert [each.tool for each in ledger.effects(RUN, status="in_doubt")] == ["charge"]

    resumed = drive(driver, world)
    assert resumed.returncode == 0, resumed.stderr

    # The world.
    assert world.read("charges") == world.read("refunds") == [["athens", 500]]
    assert world.read("mails") == ["Bergen is booked"]
    assert world.read("posts") == ["Looking at Athens"]
    files = {each.name: each.read_text() for each in world.workspace.iterdir()}
    assert files == {"plan.txt": "undecided", "ticket.txt": "Bergen"}

    # The log.
    with Ledger(world.store, read_only=True) as ledger:
        assert [(each.tool, each.status, each.flagged) for each in ledger.effects(RUN)] == [
            ("write_file", "undone", False),
            ("post", "applied", True),
            ("send_mail", "discarded", False),
            ("charge", "undone", False),
            ("send_mail", "discarded", False),
            ("write_file", "applied", False),
            ("send_mail", "applied", False),
        ]
        assert ledger.verify().problems == []

    # The model.
    assert "It has not happened yet" in seen_after(world, "send_mail")
    assert "receipt-athens" in seen_after(world, "charge")
    last = "\n".join(world.read("requests")[-1])
    for told in (seen_after(world, "backtrack"), last):
        assert told.count('You backtracked to "choose". The reason: "The hotel is full."') == 1
        assert re.search(r"Still standing, though not wanted:\n- post\(.*Looking at Athens", told)
        assert re.search(r"- charge\(.*\): undone", told)
        if "REWINDS = False" not in driver.read_text():
            assert told.count(PROMPT) == 1
            assert "posted" not in told.splitlines()
