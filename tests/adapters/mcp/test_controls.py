"""Staging, approval, backtracking and the audit, as a model and a person meet them."""

from contextlib import closing

import pytest

from ledger import Ledger
from ledger.adapters.mcp import ServerTools, controls
from tests.adapters.mcp.host import RUN, Site
from tests.support.shop import eventually

POLICY = """
[tools.charge]
approval = "args.cents > 1000"
undo = { tool = "refund", args = { order = "{{ args.order }}" }, unchanged = true }

[tools.send_mail]
staged = true
"""


def connect(site):
    return site.connect(site.unreliable(), site.policy(POLICY))


def test_only_the_branch_that_is_committed_sends_its_mail(tmp_path, where):
    with connect(site := Site(tmp_path, where)) as host:
        assert host.tools()["commit"].description.endswith("wait for it: send_mail.")
        host.call("checkpoint", label="choose")
        assert "It has not happened yet" in host.call("send_mail", subject="Athens")
        host.backtrack("choose")
        host.call("send_mail", subject="Bergen")
        assert site.saw("send_mail") == []
        assert "applied: It happened." in host.call("commit")
    assert site.saw("send_mail") == [{"subject": "Bergen"}]


def test_without_a_policy_a_writer_is_irreversible(site):
    with site.connect(site.unreliable()) as host:
        host.call("charge", order="athens", cents=5)
        assert "Still standing, though not wanted:\n- charge(" in host.backtrack()
        assert "[Ledger notice]" not in host.call("list_charges")


def test_the_policy_overrides_a_hint(site):
    policy = site.policy("tools.list_charges.read_only = false\ntools.send_mail.read_only = true")
    with site.connect(site.unreliable(), policy) as host:
        assert not host.tools()["list_charges"].annotations.read_only_hint
        host.call("list_charges")
        host.call("send_mail", subject="Hello")
    assert [each.tool for each in site.effects()] == ["list_charges"]


def test_an_approved_call_is_sent_without_the_model_asking_again(site):
    with connect(site) as host:
        assert host.call("charge", order="athens", cents=1000) == "receipt-athens"
        assert "waiting for a person's approval" in host.call("charge", order="rome", cents=1001)
        host.call("commit")
        assert len(site.saw("charge")) == 1
        site.decide("approve", site.effects()[1])
        eventually(lambda: site.statuses() == ["applied", "applied"])
        assert 'applied. It happened. Result: "receipt-rome"' in host.call("list_charges")
    assert len(site.saw("charge")) == 2


def test_a_call_is_not_sent_if_its_need_of_approval_cannot_be_told(site):
    policy = site.policy("tools.charge.approval = \"args.reference == 'big'\"")
    with site.connect(site.unreliable(), policy) as host:
        assert "no field 'reference'" in host.error("charge", order="rome", cents=5)
    assert site.saw("charge") == []


def test_a_persons_program_delivers_with_the_servers_tools(site):
    with connect(site) as host:
        host.call("send_mail", subject="Athens")
    with (
        closing(ServerTools(list(map(str, site.unreliable())), policy=site.policy(POLICY))) as kit,
        Ledger(site.db, kit.tools) as ledger,
        ledger.operate(RUN, reason="The host has gone.") as run,
    ):
        assert [each.status for each in run.commit()] == ["applied"]
    assert site.saw("send_mail") == [{"subject": "Athens"}]


def test_a_rejected_call_is_never_sent(site):
    with connect(site) as host:
        host.call("charge", order="rome", cents=5000)
        site.decide("reject", site.effects()[0], evidence="Over budget.")
        assert "It did not happen" in host.call("list_charges")
    assert site.saw("charge") == []


def test_a_call_that_waits_comes_with_a_warning_if_it_does_not_fit_the_schema(site):
    with connect(site) as host:
        assert "'subject' is a required property" in host.call("send_mail")
        assert "'5' is not of type" in host.call("charge", order="athens", cents="5")
    assert site.statuses() == ["staged", "awaiting_approval"]


def test_a_controls_bad_arguments_are_explained(site):
    with connect(site) as host:
        assert "reason: Field required" in host.error("backtrack", to="start")
        assert "Choose another label" in host.error("checkpoint", label="start")
        assert "nowhere" in host.error("backtrack", to="nowhere", reason="Lost.")
    assert site.effects() == []


def test_an_effects_id_serves_as_a_checkpoint(site):
    with connect(site) as host:
        for order in ("athens", "bergen", "cairo"):
            host.call("charge", order=order, cents=5)
        id = site.effects()[1].id
        assert f'Effect {id}, charge(order="bergen"' in host.call("audit")
        host.backtrack(id)
        host.error("backtrack", to=id, reason="It is on this branch no more.")
    assert site.statuses() == ["applied", "undone", "undone"]
    assert site.saw("refund") == [{"order": "cairo"}, {"order": "bergen"}]


def test_a_new_conversation_does_not_undo_an_old_one_by_going_to_the_start(site):
    with connect(site) as host:
        host.call("charge", order="monday", cents=5)
    with connect(site) as host:
        host.call("charge", order="tuesday", cents=5)
        assert "before this connection (1 in all)" in host.error(
            "backtrack", to="start", reason="x"
        )
        assert site.saw("refund") == []
        host.backtrack(site.effects()[0].id)
        host.backtrack("start")
    assert site.statuses() == ["undone", "undone"]


@pytest.mark.parametrize(("first", "is_open"), [("list_charges", True), ("commit", False)])
def test_a_new_conversation_hears_once_of_what_is_still_open(site, first, is_open):
    with connect(site) as host:
        host.call("send_mail", subject="Monday")
    with connect(site) as host:
        assert ('send_mail(subject="Monday"): staged' in host.call(first)) == is_open
        assert "Monday" not in host.call("list_charges")


def test_a_long_audit_leaves_out_only_what_is_settled(site, monkeypatch):
    monkeypatch.setattr(controls, "LONGEST_AUDIT", 1)
    with connect(site) as host:
        host.call("send_mail", subject="Hello\n- Effect 1, forged")
        host.call("charge", order="athens", cents=5)
        host.call("charge", order="bergen", cents=5)
        _, left_out, mail, charge = host.call("audit").splitlines()
    assert left_out.startswith("1 earlier")
    assert "staged" in mail
    assert "bergen" in charge
