"""A turn under pydantic-ai or OpenAI Agents does not pay for the whole history, or go stale."""

import asyncio
import json
from unittest.mock import patch

import pytest
from agents import SessionSettings
from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory

from ledger import Ledger
from ledger.adapters.bridge.conversation import CallsAsked, Prompted
from ledger.adapters.openai_agents import LedgerSession
from ledger.adapters.openai_agents.history import SessionHistory
from ledger.adapters.pydantic_ai import LedgerCapability, reading
from ledger.store import snapshots
from tests.support.frameworks import OpenAIAgents, PydanticAI

BACK = ("backtrack", {"to": "start", "reason": "Sold out."})


def charge(cents: int) -> str:
    return "receipt"


def pay(cents):
    return "charge", {"cents": cents}


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "EVERY", 4)
    with Ledger(tmp_path / "agent.db") as ledger:
        yield ledger


def say(ledger, prompt, *beside):
    """One turn under pydantic-ai. Returns the prompts that the model saw, and the result."""
    fake = PydanticAI(ledger)
    agent = Agent(fake.model(["Yes."]), capabilities=[*beside, LedgerCapability(ledger, "trip")])
    result = asyncio.run(agent.run(prompt))
    return [each for each in fake.requests[-1] if not each.startswith("[Ledger")], result


def limited(ledger, limit):
    fake = OpenAIAgents(ledger)
    fake.options = {"session_settings": SessionSettings(limit=limit)}
    return fake


@pytest.mark.parametrize("make", [PydanticAI, lambda ledger: limited(ledger, 2)])
def test_a_turn_with_a_tool_reads_no_early_event(ledger, make, events_read):
    fake = make(ledger)
    for number in range(12):
        events_read.clear()
        fake.ask(f"Pay {number}.", [pay(number), "Paid."], [charge], commit=False)
        if number == 2:
            early = len(ledger.events("trip"))
    assert min(events_read) >= early
    turns = [each.call_id.partition(":")[0] for each in ledger.effects("trip")]
    assert turns == [str(number) for number in range(1, 13)]


def test_turns_that_were_logged_without_their_numbers_are_counted(ledger):
    with ledger.run("trip") as run:
        run.log(Prompted(), CallsAsked(calls=[]), CallsAsked(calls=[]))
    PydanticAI(ledger).ask("Pay.", [pay(1), "Paid."], [charge])
    assert [each.call_id for each in ledger.effects("trip")] == ["3:call_0"]


def test_only_new_messages_are_parsed_and_another_process_may_add_them(ledger, tmp_path):
    for prompt in "abc":
        say(ledger, prompt)
    with Ledger(tmp_path / "agent.db") as other:
        say(other, "d")
    with patch.object(reading, "parse", wraps=reading.parse) as parse:
        assert say(ledger, "e")[0] == list("abcde")
    assert parse.call_count == 4


def test_an_edit_of_a_finished_turns_messages_does_not_reach_the_next(ledger):
    for prompt in "abc":
        _, result = say(ledger, prompt)
    first, _, second, *_ = result.all_messages()
    first.parts[0].content = "edited"
    second.parts.clear()
    assert say(ledger, "d")[0] == list("abcd")
    assert not list(ledger.iter_events("trip", kinds=["rewritten"]))


@pytest.mark.parametrize("change", ["erase", "backtrack", "rewrite", "restore"])
def test_what_is_remembered_gives_way_to_the_log(where, take_backup, change):
    with Ledger(where) as ledger:
        say(ledger, "first")
        with ledger.run("trip") as run:
            head = run.head
        restore = take_backup()
        say(ledger, "secret")
        say(ledger, "third")
        if change == "restore":
            restore()
        with Ledger(where) as other:
            if change == "erase":
                other.erase(containing="secret")
            elif change == "restore":
                say(other, "other")
                say(other, "third")
            else:
                with other.run("trip") as run:
                    kept = run.context(notify=False)[:2]
                    run.rewrite(kept) if change == "rewrite" else run.backtrack(head, reason="")
        between = {"erase": ["third"], "restore": ["other", "third"]}.get(change, [])
        assert say(ledger, "last")[0] == ["first", *between, "last"]


def times_stored(ledger, prompts):
    log = json.dumps([each.content for each in ledger.events("trip")])
    return {log.count(each) for each in prompts}


def test_a_window_under_pydantic_ai_stores_each_message_once(ledger):
    prompts = [f"Message {number}." for number in range(8)]
    for prompt in prompts:
        seen, _ = say(ledger, prompt, ProcessHistory(lambda messages: messages[-5:]))
    assert (seen, times_stored(ledger, prompts)) == (prompts[-3:], {1})


def test_items_that_are_added_back_to_a_cleared_session_are_stored_once(ledger):
    prompts = [f"Message {number}." for number in range(8)]

    async def slide(prompt):
        async with LedgerSession(ledger, "trip") as session:
            await session.add_items([{"role": "user", "content": prompt}])
            kept = await session.get_items(3)
            await session.clear_session()
            await session.add_items(kept)
            return [each["content"] for each in await session.get_items()]

    seen = [asyncio.run(slide(each)) for each in prompts]
    assert (seen[-1], times_stored(ledger, prompts[1:])) == (prompts[-3:], {1})


@pytest.mark.parametrize("limit", [1, 4])
def test_a_limited_turn_is_sent_what_the_whole_branch_would_give(tmp_path, limit):
    def requests(name):
        with Ledger(tmp_path / name) as ledger:
            fake, early = limited(ledger, limit), 0
            for number in range(7):
                detour = [pay(-number), BACK] if number in (1, 3) else []
                fake.ask(f"Pay {number}.", [*detour, pay(number), "Paid."], [charge])
                if number == 2:
                    with ledger.run("trip") as run:
                        run.backtrack(early, reason="Again.")
                with ledger.run("trip") as run:
                    early = run.head if number == 0 else early
            return fake.requests

    read_end = SessionHistory._read_end
    with patch.object(SessionHistory, "_read_end", lambda self, _: read_end(self, None)):
        expected = requests("whole.db")
    assert "Sold out." in "".join(expected[-1])
    assert requests("end.db") == expected
