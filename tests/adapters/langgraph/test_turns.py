"""One invocation at a time on a thread, however each of them ends."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest
from langgraph.errors import EmptyInputError
from langgraph.types import Command, interrupt

from ledger import Ledger, RunBusy
from ledger.adapters.langgraph import turns
from tests.adapters.langgraph.support import ASK, THREAD, App, Crash, Script, charging, saying
from tests.support.shop import eventually


def waiting(app):
    return len(app.saver._threads._threads["trip"].turns._waiting)


def test_later_messages_wait_in_order_and_see_the_earlier_answers(app):
    def wire() -> str:
        """Wire money."""
        for count, text in enumerate(["Two?", "Three?"], 1):
            later.append(pool.submit(app.invoke, agent, saying(text)))
            eventually(lambda count=count: waiting(app) == count)
        assert agent.get_state(THREAD).next == ("tools",)  # Reading waits for nothing.
        return "wired"

    agent, later = app.agent(Script(("wire", {}), "One.", "Two.", "Three."), wire), []
    with ThreadPoolExecutor() as pool:
        assert app.invoke(agent)["messages"][-1].text == "One."
    said = [each.text for each in later[-1].result()["messages"]]
    assert said[-5:] == ["One.", "Two?", "Two.", "Three?", "Three."]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_message_that_cannot_wait_is_refused_whole(tmp_path, shop, mode, elsewhere):
    def wire() -> str:
        """Wire money."""
        if elsewhere:  # A step that saves nothing does not make the thread idle.
            first.saver._threads.release("trip")
        with ThreadPoolExecutor() as pool, pytest.raises(RunBusy, match="Send it again later"):
            pool.submit(second.invoke, second.agent(Script()), saying("Well?")).result()
        return "wired"

    with Ledger(tmp_path / "a.db") as one, Ledger(tmp_path / "a.db") as two:
        first, second = App(one, shop, mode, wait=0.02), App(two, shop, mode, wait=0.02)
        second = second if elsewhere else first
        state = first.invoke(first.agent(Script(("wire", {}), "Done."), wire))
    assert [each.text for each in state["messages"]] == ["Book me a trip.", "", "wired", "Done."]


def test_another_process_reads_the_thread_only_when_its_turn_has_come(tmp_path, shop, mode):
    def answer(messages):
        later.append(pool.submit(second.invoke, second.agent(script), saying("Two?")))
        eventually(lambda: "trip" in second.saver._threads._threads)
        return Script("One.").model.reply(messages)

    slow, script, later = Script(), Script("Two."), []
    slow.model.reply = answer
    with Ledger(tmp_path / "a.db") as one, Ledger(tmp_path / "a.db") as two:
        first, second = App(one, shop, mode, idle=0), App(two, shop, mode)
        with ThreadPoolExecutor() as pool:
            first.invoke(first.agent(slow))
    assert [each.text for each in later[0].result()["messages"]][1:] == ["One.", "Two?", "Two."]


def test_a_turn_that_fails_or_is_dropped_frees_the_thread(ledger, shop, mode):
    app = App(ledger, shop, mode, wait=0)
    agent = app.agent(Script(Crash(), "One.", "Two."))
    with pytest.raises(EmptyInputError):
        app.invoke(agent, None)
    with pytest.raises(Crash):
        app.invoke(agent)
    for _ in agent.stream(ASK, THREAD):
        break
    assert app.invoke(agent)["messages"][-1].text == "One."


def test_a_client_that_gives_up_waiting_leaves_the_queue(ledger, shop):
    async def main():
        async def wire() -> str:
            """Wire money."""
            second = asyncio.create_task(agent.ainvoke(saying("Well?"), THREAD), context=Context())
            while not waiting(app):
                await asyncio.sleep(0)
            second.cancel()
            await asyncio.wait([second])
            return "wired"

        agent = app.agent(script, wire)
        await agent.ainvoke(ASK, THREAD)
        await agent.ainvoke(saying("Thanks."), THREAD)

    app, script = App(ledger, shop, "async"), Script(("wire", {}), "Done.", "Welcome.")
    asyncio.run(main())
    assert script.requests[-1] == ["Book me a trip.", "wired", "Thanks."]


def test_the_reader_of_a_stream_can_resume_from_inside_its_loop(app, monkeypatch):
    def ask() -> str:
        """Ask."""
        return interrupt("Go on?")

    async def read():
        async for chunk in agent.astream(ASK, THREAD):
            if "__interrupt__" in chunk:
                await agent.ainvoke(Command(resume="Yes."), THREAD)

    monkeypatch.setattr(turns, "_UNREAD_SECONDS", 0.05)
    agent = app.agent(script := Script(("ask", {}), "Done."), ask)
    if app.mode == "async":
        asyncio.run(read())
    else:
        for chunk in agent.stream(ASK, THREAD):
            if "__interrupt__" in chunk:
                agent.invoke(Command(resume="Yes."), THREAD)
    assert script.requests[-1][-1] == "Yes."


def test_a_tool_that_invokes_its_own_thread_is_told_how_to_delegate(ledger, shop):
    def errand() -> None:
        """Delegate."""
        app.agent(Script()).invoke(ASK, THREAD)

    app = App(ledger, shop, "sync", wait=0)
    with pytest.raises(RunBusy, match="give it no thread_id, or one of its own"):
        app.invoke(app.agent(Script(("errand", {})), errand))


def test_state_that_cannot_be_saved_fails_with_the_cause_before_any_tool(app, shop):
    agent = app.agent(Script(charging("a"), "Done."))
    odd = {"role": "user", "content": "Hi", "client": threading.Lock()}
    with pytest.raises(TypeError, match="serializable"):
        app.invoke(agent, {"messages": [odd]})
    assert shop.charges == []
    assert app.invoke(agent)["messages"][-1].text == "Done."
