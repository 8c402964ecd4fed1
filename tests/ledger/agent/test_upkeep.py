"""Purging spares an agent that waits for a person, and compaction keeps what was sent in sight."""

from datetime import UTC, datetime, timedelta

import pytest

from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Policy, Reply
from tests.support.script import DONE, call

ASK = call("ask_human", question="Which card?")
LATER = datetime.now(UTC) + timedelta(days=36500)


@pytest.mark.parametrize(
    "reply",
    [ASK, [call("look"), ASK, call("look", at="till")], Reply("No.", stop="refused")],
    ids=["a question", "among other calls", "a refusal"],
)
def test_an_agent_that_waits_for_an_answer_is_not_purged(every_rig, reply):
    rig = every_rig
    assert rig.go(reply, DONE).status == "blocked"
    assert "waits for a person's answer" in rig.ledger.purge(LATER).kept["job"]
    assert rig.go(reply, DONE, answer="The blue one.").status == "done"
    assert rig.ledger.purge(LATER).runs == ["job"]


def test_nor_is_one_whose_helper_waits(rig):
    helpers = {"payer": Agent(ScriptedModel(ASK, DONE))}
    assert rig.go(call("payer", task="Pay."), DONE, helpers=helpers).status == "blocked"
    assert rig.ledger.purge(LATER).kept.keys() == {"job", "job/payer-1"}


def test_an_operator_can_purge_one_that_was_abandoned(rig):
    rig.go(ASK)
    assert rig.ledger.purge(LATER, paused=True).runs == ["job"]
    assert rig.ledger.runs() == []


def test_a_question_that_came_too_late_keeps_nothing(rig):
    policy = Policy.preset("default").replace(turns=1)
    assert rig.go(call("look"), ASK, policy=policy).status == "exhausted"
    assert rig.ledger.purge(LATER).runs == ["job"]


def test_after_a_compaction_the_model_is_told_what_was_sent(rig):
    looks = [call("look", at=f"shelf {n} " + "." * 400) for n in range(30)]
    policy = Policy.preset("default").replace(context_tokens=4000)
    rig.go(call("notify", order="7"), *looks, DONE, policy=policy)
    assert "compacted" in rig.sight(32)
    assert 'notify({"order": "7", "cents": 100}): applied' in rig.sight(32)
