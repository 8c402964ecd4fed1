"""Without `--run`, each proxy finds a run, and nothing that an earlier one left is forgotten."""

import pytest

from ledger import Ledger
from ledger.adapters.mcp import runs
from tests.adapters.mcp.host import Site
from tests.adapters.mcp.plain_host import PlainHost
from tests.support.command import PROGRAM
from tests.support.shop import eventually

pytestmark = pytest.mark.slow

POLICY = """
tools.send_mail.staged = true
tools.refund.approval = true
tools.charge.check.look = { tool = "list_charges", value = "[c.order for c in json(reply)]" }
tools.charge.check.applied = "args.order in now"
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "HANDOVER_SECONDS", 0)
    monkeypatch.setattr(runs, "SWEEP_SECONDS", 0.05)
    return Site(tmp_path, run=None)


def connect(site):
    return site.connect(site.unreliable(), site.policy(POLICY))


def names(site):
    with Ledger(site.db, read_only=True) as ledger:
        return [each.name for each in ledger.runs()]


def test_a_restart_resumes_the_run_that_was_used_last(site):
    with connect(site) as first:
        first.call("send_mail", subject="First")
        second = connect(site)
        second.__enter__().call("send_mail", subject="Second")
    second.__exit__(None, None, None)
    with connect(site) as host:
        host.call("commit")
    assert site.saw("send_mail") == [{"subject": "Second"}]
    name, other = names(site)
    assert (name.startswith("unreliable-"), other) == (True, f"{name}-2")


def test_another_server_or_folder_has_another_run(site, monkeypatch):
    (other := Site(site.folder / "other", site.db, run=None)).folder.mkdir()
    for each, folder in [(site, site.folder), (other, site.folder), (site, other.folder)]:
        monkeypatch.chdir(folder)
        with connect(each) as host:
            host.call("commit")
            host.call("send_mail", subject="Hello")
    assert (len(names(site)), site.statuses()) == (3, ["staged"] * 3)


def test_an_approval_for_a_closed_window_is_carried_out_by_an_open_one(site):
    with connect(site) as stays:
        stays.tools()
        with connect(site) as leaves:
            leaves.call("refund", order="athens")
        site.decide("approve", site.effects()[0])
        eventually(lambda: site.statuses() == ["applied"])
    assert site.saw("refund") == [{"order": "athens"}]


def test_one_restart_recovers_two_windows_that_started_together_and_were_killed(site):
    site.fail("charge", "silence", "silence")
    command = [PROGRAM, *site.arguments(site.unreliable(), policy := site.policy(POLICY))]
    with PlainHost.of(command) as one, PlainHost.of(command) as two:
        for host in (one, two):
            host.greet()
        for charges, host in enumerate((one, two), 1):
            args = {"order": str(charges), "cents": 5}
            host.send(host.request("tools/call", name="charge", arguments=args))
            eventually(lambda charges=charges: len(site.saw("charge")) == charges)
        for host in (one, two):
            host.process.kill()
    code, said = site.run_alone(site.unreliable(), policy)
    assert (code, site.statuses(), len(site.saw("charge"))) == (0, ["applied"] * 2, 2)
    assert said.splitlines()[0] in [f"ledger: The run is {name}." for name in names(site)]
    assert len(names(site)) == 2
