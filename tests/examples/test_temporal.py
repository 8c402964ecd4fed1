"""`examples/temporal`: its workers on Temporal's own server, and its activities run twice."""

import asyncio
import os
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from examples.temporal import shop
from examples.temporal.activities import Activities, Decision
from ledger import Ledger, NotApplied, Settings, tool
from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Policy, ToolCall
from tests.support import processes, temporal

pytestmark = pytest.mark.parametrize("where", ["postgres"], indirect=True)

ROOT = Path(__file__).parents[2]
TASK = "Charge order 7, and refund its shipping."
REFUNDED = "Order 7 is charged. The refund was made."


@pytest.fixture
def payments(sql):
    """The shop's own record."""
    return lambda: sql("SELECT reference, cents, id FROM shop_payments ORDER BY id")


@pytest.fixture
def ledger(where):
    client, settings = shop.Shop(where), Settings(backoff_seconds=0)
    with Ledger(where, shop.TOOLS, deps=lambda name, tags: client, settings=settings) as ledger:
        yield ledger
        assert ledger.verify().problems == []


def logged_payments(ledger):
    sign = {"charge": 1, "refund": -1}
    return [
        (each.key, sign[each.tool] * each.args["cents"], each.result["payment"])
        for each in ledger.effects(status="applied")
    ]


def assert_nothing_was_said_twice(ledger):
    messages = ledger.state("order-7").messages
    assert [each["content"] for each in messages].count(TASK) == 1
    roles = [each["role"] for each in messages if each["role"] != "user"]
    assert roles == ["assistant", "tool", "assistant", "tool", "assistant"]


def until(found):
    deadline = time.monotonic() + 60
    while not (value := found()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return value


# Real workers, on Temporal's server.


@pytest.fixture
def server(where, tmp_path):
    # A history counts as long at once, so that the workflow has to continue as new.
    with temporal.serving(tmp_path, "limit.historyCount.suggestContinueAsNew=5") as server:
        yield server


@pytest.fixture
def start_worker(where, server, tmp_path):
    def start(machine, **settings):
        # With a temporary folder of its own, only its lease can tell the others of its death.
        (folder := tmp_path / machine).mkdir()
        env = {"LEDGER_DB": where, "LEASE_SECONDS": "2", "TMPDIR": str(folder), **settings}
        command = [sys.executable, "-m", "examples.temporal.worker"]
        worker = processes.Popen(command, cwd=ROOT, env=os.environ | server.env | env)
        stack.enter_context(worker)
        stack.callback(worker.kill)
        return worker

    with ExitStack() as stack:
        yield start


@pytest.mark.slow
def test_another_worker_finishes_a_killed_ones_run(server, start_worker, ledger, payments):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}

    first = start_worker("first", SHOP_REPLY_SECONDS="600")
    new = ("--type", "AgentWorkflow", "--task-queue", "agents")
    server.workflow("start", "order-7", *new, input=TASK)
    until(payments)
    first.kill()
    assert first.wait() == -signal.SIGKILL
    [charge] = ledger.effects()
    assert (charge.result, len(payments())) == (None, 1)

    start_worker("second")
    [refund] = until(lambda: ledger.effects(status="awaiting_approval"))
    assert [cents for _, cents, _ in payments()] == [2500]
    assert "doubted" in [each.kind for each in ledger.effect(charge.id).history]

    approval = {"effect": refund.id, "approve": True, "by": "dana"}
    decide = partial(server.workflow, "signal", "order-7", "--name", "decide")
    decide(input=approval | {"approve": "no", "by": "eve"})
    decide(input=approval | {"effect": "unknown", "by": "eve"})
    ledger.hold("order-7")  # Or the workflow might end before the repeat.
    decide(input=approval)
    decide(input=approval)
    until(lambda: ledger.effect(refund.id).status == "queued")
    ledger.release("order-7")  # No signal tells of this.
    assert server.workflow("result", "order-7")["result"] == REFUNDED

    # The same task again only repeats the answer, and another task is refused.
    assert server.workflow("execute", "order-7", *new, input=TASK)["result"] == REFUNDED
    other = server.run("workflow", "execute", "-w", "order-7", *new, "-i", '"Charge order 8."')
    assert "has another task" in other.stdout

    assert [cents for _, cents, _ in payments()] == [2500, -500]
    assert logged_payments(ledger) == payments()
    assert [e.actor for e in ledger.effect(refund.id).history if e.kind == "approved"] == ["dana"]
    assert_nothing_was_said_twice(ledger)
    assert ledger.effects(unresolved=True) == []
    assert "CONTINUED_AS_NEW" in server.run("workflow", "list").stdout


# The activities alone, repeated as Temporal repeats one whose reply it did not get.


def attempt(activity, argument, workflow="order-7"):
    environment = ActivityEnvironment()
    environment.info = replace(environment.info, workflow_id=workflow)
    return environment.run(activity, argument)


def twice(activity, argument, workflow="order-7"):
    first, second = (asyncio.run(attempt(activity, argument, workflow)) for _ in range(2))
    assert first == second
    return first


@pytest.mark.parametrize("approve", [True, False])
def test_repeats_add_no_message_payment_or_decision(ledger, payments, approve):
    activities = Activities(ledger, shop.agent)
    assert twice(activities.take_turn, TASK) is None
    [refund] = ledger.effects(status="awaiting_approval")
    twice(activities.record, Decision(refund.id, approve, "dana"))
    twice(activities.record, Decision(refund.id, not approve, "eve"))

    answer = twice(activities.take_turn, TASK)
    assert answer == (REFUNDED if approve else "Order 7 is charged. The refund was not made.")
    assert [cents for _, cents, _ in payments()] == ([2500, -500] if approve else [2500])
    assert logged_payments(ledger) == payments()
    assert_nothing_was_said_twice(ledger)


def test_attempts_that_overlap_take_turns(ledger, payments):
    async def overlap():
        turn = Activities(ledger, shop.agent).take_turn
        return await asyncio.gather(attempt(turn, TASK), attempt(turn, TASK))

    assert asyncio.run(overlap()) == [None, None]
    assert [each.status for each in ledger.effects()] == ["applied", "awaiting_approval"]
    assert len(payments()) == 1


class Died(BaseException):
    pass


def test_a_charge_that_never_arrived_is_sent_once_its_lag_is_over(where, payments):
    now, client = time.time(), shop.Shop(where)
    settings = Settings(clock=lambda: now)
    with Ledger(where, shop.TOOLS, deps=lambda name, tags: client, settings=settings) as ledger:
        turn = Activities(ledger, shop.agent).take_turn
        with patch.object(client, "pay", side_effect=Died), pytest.raises(Died):
            asyncio.run(attempt(turn, TASK))
        assert twice(turn, TASK) is None
        assert ([each.status for each in ledger.effects()], payments()) == (["in_doubt"], [])

        now += shop.charge.lag + 1
        assert twice(turn, TASK) is None
        assert [each.status for each in ledger.effects()] == ["applied", "awaiting_approval"]
        assert logged_payments(ledger) == payments()


def test_a_bad_decision_or_another_workflows_is_ignored(ledger, caplog):
    activities = Activities(ledger, shop.agent)
    twice(activities.take_turn, TASK)
    [refund] = ledger.effects(status="awaiting_approval")
    twice(activities.record, Decision(refund.id, True, "dana"), workflow="order-8")
    twice(activities.record, Decision(refund.id, True, ""))
    assert ledger.effect(refund.id) == refund
    assert caplog.text.count("Ignored") == 4


def test_a_helpers_effect_can_be_approved(ledger, payments):
    model = ScriptedModel(ToolCall("billing", {"task": TASK}), "Billing is done.")
    activities = Activities(ledger, Agent(model, helpers={"billing": shop.agent}))
    assert twice(activities.take_turn, TASK) is None
    [refund] = ledger.effects(status="awaiting_approval")
    twice(activities.record, Decision(refund.id, True, "dana"))
    assert twice(activities.take_turn, TASK) == "Billing is done."
    assert [cents for _, cents, _ in payments()] == [2500, -500]


def test_a_turn_heartbeats_while_a_tool_is_slow(ledger, monkeypatch):
    monkeypatch.setattr("examples.temporal.activities.LEASE", timedelta(seconds=0.03))
    environment, beats = ActivityEnvironment(), []
    environment.on_heartbeat = lambda: beats.append(None)

    @tool(read_only=True)
    def linger() -> None:
        seen = len(beats)
        until(lambda: len(beats) >= seen + 3)

    agent = Agent(ScriptedModel(ToolCall("linger"), shop.sum_up), [linger])
    assert asyncio.run(environment.run(Activities(ledger, agent).take_turn, TASK)) == REFUNDED


def test_there_is_no_answer_until_the_outbox_is_empty(ledger):
    server_is_up = False

    @tool(outbox=True)
    def mail() -> None:
        if not server_is_up:
            raise NotApplied("The mail server is down.")

    agent = Agent(ScriptedModel(ToolCall("mail"), ToolCall("finish", {"answer": "Sent."})), [mail])
    assert twice(Activities(ledger, agent).take_turn, TASK) is None
    server_is_up = True
    ledger.retry(*ledger.effects())
    assert twice(Activities(ledger, agent).take_turn, TASK) == "Sent."


def test_a_spent_budget_is_not_retried(ledger):
    agent = Agent(shop.model, policy=Policy.preset("default").replace(turns=1))
    with pytest.raises(ApplicationError, match="turns") as raised:
        asyncio.run(attempt(Activities(ledger, agent).take_turn, TASK))
    assert raised.value.non_retryable
