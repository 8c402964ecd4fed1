"""Servers and hosts that go wrong. The log claims only what it has evidence for."""

import pytest

from ledger import Run
from tests.support.shop import eventually

ATHENS = {"order": "athens", "cents": 500}
CHECKED = """
[tools.charge]
target = "order"
lag = 0
add_args = { reference = "{{ key }}" }
check.look = { tool = "list_charges", value = "[c.reference for c in json(reply)]" }
check.applied = "key in now"
check.not_applied = "key not in now"
check.result = "receipt-{{ args.order }}"
undo = { tool = "refund", args = { order = "{{ args.order }}" }, unchanged = true }
"""


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        ("lost reply", "Gateway timeout"),
        ("silence", "The server did not answer within 0.3 s."),
        ("death", "The server stopped before it answered."),
    ],
)
def test_a_write_that_goes_wrong_is_in_doubt_and_is_not_repeated(site, fault, detail):
    policy = site.policy("tools.charge.timeout = 0.3") if fault == "silence" else None
    site.fail("charge", fault)
    with site.connect(site.unreliable(), policy) as host:
        told = host.error("charge", **ATHENS)
        assert "in_doubt: It may or may not have happened. Do not repeat it." in told
        assert detail in told
        assert host.error("charge", **ATHENS).startswith("refused: ")
        assert host.call("send_mail", subject="Sorry") == "sent"
    assert site.saw("charge") == [ATHENS]
    assert site.statuses() == ["in_doubt", "applied"]


def test_only_an_error_that_the_policy_names_is_a_failure(site):
    site.fail("charge", "declined", "lost request")
    with site.connect(site.unreliable(), site.policy("defaults.not_applied = '^Card '")) as host:
        assert host.error("charge", **ATHENS) == "Card declined"
        host.error("charge", **ATHENS)
    assert site.statuses() == ["failed", "in_doubt"]


@pytest.mark.parametrize("fault", ["lost reply", "death"])
def test_a_read_that_goes_wrong_has_only_failed(site, fault):
    site.fail("list_charges", fault)
    with site.connect(site.unreliable()) as host:
        host.error("list_charges")
        assert host.call("list_charges") == "[]"
    assert site.answered() == [("list_charges", "failed"), ("list_charges", "applied")]


@pytest.mark.parametrize("fault", ["lost reply", "death"])
def test_a_check_finds_a_write_whose_answer_was_lost(site, fault):
    site.fail("charge", fault)
    with site.connect(site.unreliable(), site.policy(CHECKED)) as host:
        assert 'It happened. Result: "receipt-athens"' in host.call("charge", **ATHENS)
    [effect] = site.effects()
    assert site.saw("charge") == [ATHENS | {"reference": effect.key}]
    assert effect.status == "applied"


@pytest.mark.parametrize(("lag", "status"), [(0, "failed"), (30, "in_doubt")])
def test_finding_nothing_is_proof_only_after_the_lag(site, lag, status):
    site.fail("charge", "lost request")
    policy = site.policy(CHECKED.replace("lag = 0", f"lag = {lag}"))
    with site.connect(site.unreliable(), policy) as host:
        assert f"Gateway timeout\n[Ledger notice] {status}" in host.error("charge", **ATHENS)


def test_a_look_that_fails_proves_nothing_and_is_made_again(site):
    site.fail("charge", "lost reply")
    site.fail("list_charges", "lost request")
    with site.connect(site.unreliable(), site.policy(CHECKED)) as host:
        assert "in_doubt" in host.error("charge", **ATHENS)
        eventually(lambda: site.statuses() == ["applied"])


def test_a_look_that_lacks_a_field_proves_nothing(site):
    site.fail("charge", "lost reply")
    policy = site.policy(CHECKED.replace("c.reference", "c.refrence"))
    with site.connect(site.unreliable(), policy) as host:
        assert "in_doubt" in host.error("charge", **ATHENS)


def test_an_idempotent_write_is_sent_again_under_its_key(site):
    site.fail("charge", "death")
    policy = site.policy("tools.charge = { idempotent = true, add_args.reference = '{{ key }}' }")
    with site.connect(site.unreliable(), policy) as host:
        assert "reference" not in host.tools()["charge"].input_schema["properties"]
        said = host.call("charge", **ATHENS, reference="the model's own")
    # If the proxy's worker was the quicker to resend, the host gets the result from the log.
    [effect] = site.effects()
    from_the_log = f'applied: It happened. Result: "receipt-athens" (Effect {effect.id})'
    assert said in ("receipt-athens", from_the_log)
    assert [each["reference"] for each in site.saw("charge")] == [effect.key] * 2


def test_an_undo_that_goes_wrong_is_flagged_and_not_repeated(site):
    site.fail("refund", "lost reply")
    with site.connect(site.unreliable(), site.policy(CHECKED)) as host:
        host.call("charge", **ATHENS)
        assert "may or may not have been undone" in host.backtrack()
    with site.connect(site.unreliable(), site.policy(CHECKED)) as host:
        assert "undo_in_doubt" in host.call("list_charges")
    assert len(site.saw("refund")) == 1


def test_a_server_that_will_not_restart_is_sent_nothing(site):
    with site.connect(site.unreliable()) as host:
        site.fail("list_charges", "death")
        site.fail("initialize", *["refusal"] * 3)
        host.error("list_charges")
        assert "It did not happen. The server is down. Not now" in host.error("charge", **ATHENS)
        assert site.saw("charge") == []
        assert host.call("charge", **ATHENS) == "receipt-athens"


def test_a_cancelled_write_is_in_doubt_and_the_next_result_says_so(site):
    site.fail("charge", "silence")
    with site.connect(site.unreliable()) as host:
        call = host.start("charge", **ATHENS)
        eventually(lambda: site.saw("charge"))
        call.cancel()
        eventually(lambda: site.statuses() == ["in_doubt"])
        assert "in_doubt. It may or may not have happened." in host.call("list_charges")


def test_a_cancelled_backtrack_is_finished_and_reported(site):
    site.fail("refund", "delay")
    with site.connect(site.unreliable(), site.policy(CHECKED)) as host:
        host.call("charge", **ATHENS)
        call = host.start("backtrack", to="start", reason="Too dear.")
        eventually(lambda: site.saw("refund"))
        call.cancel()
        told = host.call("audit")
        (site.folder / "go").touch()
        eventually(lambda: site.statuses() == ["undone"])
        assert "Too dear." in told + host.call("audit")


def test_a_persons_verdict_reaches_the_model_and_lifts_the_guard(site):
    site.fail("charge", "lost request")
    with site.connect(site.unreliable()) as host:
        host.error("charge", **ATHENS)
        site.decide("resolve", site.effects()[0], applied=False, evidence="Not on the statement.")
        assert "failed. It did not happen." in host.call("list_charges")
        assert host.call("charge", **ATHENS) == "receipt-athens"


def test_a_verdict_that_comes_while_the_answer_is_on_its_way_is_told_later(site, monkeypatch):
    hand_over = Run.ahand_over

    async def after_a_verdict(run, effect, *, lost):
        if not lost:
            site.decide("resolve", site.effects()[0], applied=True, evidence="On the statement.")
        await hand_over(run, effect, lost=lost)

    monkeypatch.setattr(Run, "ahand_over", after_a_verdict)
    site.fail("charge", "lost reply")
    with site.connect(site.unreliable()) as host:
        assert "in_doubt" in host.error("charge", **ATHENS)
        assert "applied. It happened." in host.call("list_charges")
