"""What the model is sent."""

import asyncio
import itertools

import pytest

from ledger.adapters.models import ScriptedModel
from ledger.agent import Agent, Policy, Reply, ToolCall
from tests.support.script import call, check_transcript, reconsider, sight


def test_between_forks_the_messages_only_grow(rig):
    rig.decline("charge")
    charge = call("charge", order="7")
    script = [call("look"), call("book", order="7")], charge, charge, reconsider(), "", "Done."
    rig.go(*script)
    for before, after in itertools.pairwise(rig.model.prompts):
        assert after.messages[: len(before.messages)] == before.messages


def test_missing_reused_and_malformed_ids_are_replaced(rig):
    def charge(order, id):
        return ToolCall("charge", {"order": order}, id)

    script = [charge("A", "x"), charge("B", "x")], charge("C", "x"), charge("D", "a b\n")
    rig.go(*script, "Done.")
    assert rig.shop.saw == [f"charge {each}" for each in "ABCD"]
    assert rig.model.prompts[-1].messages[2]["tool_calls"][0]["id"] == "x"


@pytest.mark.parametrize("name", ["charge", "finish", "backtrack", "plan", "no such tool"])
@pytest.mark.parametrize(
    "arguments",
    ['{"order": "7"', "[1]", "null", '{"order": NaN}', "[" * 5000, '{"x": "\ud800"}'],
    ids=["cut", "list", "null", "nan", "deep", "surrogate"],
)
def test_malformed_arguments_go_back_as_a_failure(rig, name, arguments):
    result = rig.go(ToolCall(name, arguments), "Done.")
    assert (result.steps[0].outcome, result.status, rig.shop.saw) == ("failure", "done", [])
    assert rig.model.prompts[1].messages[-1]["failed"]


def test_the_last_call_of_a_reply_that_was_cut_off_is_not_made(rig):
    rig.go(Reply(calls=[call("charge", order=each) for each in "AB"], stop="cut"), "Done.")
    assert rig.shop.saw == ["charge A"]


def test_a_long_result_is_cut_between_characters_and_can_be_read_on(rig):
    rig.views["shelf"] = ["🙂" * 100 + "é" * 100 + "The end."]
    script = (
        call("look"),
        call("read_artifact", name="step-1", start=100),
        call("backtrack", reason="Start again."),
        call("read_artifact", name="step-1", start=200),
        call("read_artifact", name="step-9"),
    )
    result = rig.go(*script, "Done.", policy=Policy(result_chars=100))
    assert (
        "🙂" * 100
        + '\n[Cut: 108 more characters. Read on with read_artifact(name="step-1", start=100)'
        in rig.news(2)
    )
    assert "é" * 100 + "\n[Cut: 8 more" in rig.news(3)
    assert rig.news(5).endswith("\nThe end.")
    assert result.steps[4].outcome == "failure"


@pytest.mark.slow
def test_a_long_run_compacts_without_losing_notes_or_flags(rig):
    with rig.ledger.run("job") as run:
        run.append({"role": "user", "content": "A house rule."})
    opening = (
        call("notify", order="A"),
        call("note", text="Never use the back door."),
        call("backtrack", reason="Wrong order."),
    )
    looks = [call("look", at=f"{number} " + "x" * 200) for number in range(496)]
    result = rig.go(
        *opening, *looks, "Done.", policy=Policy(context_tokens=8000).replace(turns=500)
    )
    assert (result.status, result.spent.turns) == ("done", 500)
    assert sum(each.kind == "rewritten" for each in rig.ledger.events("job")) > 5
    for prompt in rig.model.prompts[3:]:
        text = sight(prompt)
        assert len(text) < 8000 * 3
        assert all(e in text for e in ("Sort out order 7.", "Never use the back door.", "notify("))
        assert "A house rule." in text
        if prompt.turn > 4:
            assert f"the {prompt.turn - 5} x" in text  # The result that it has not yet read.


def test_a_fork_at_any_offset_leaves_a_valid_transcript(rig):
    turn = [call("look"), call("book", order="7"), call("note", text="A note.")]
    rig.go(turn, call("charge", order="7"), call("ask_human", question="Go on?"))
    offsets = [each.offset for each in rig.ledger.events("job") if each.on_branch]
    assert len(offsets) > 10
    for offset in offsets:
        with rig.ledger.run("job") as run:
            run.backtrack(offset, reason="A person rewound it.")
        result = rig.go(*[call("ask_human", question="And now?")] * 30, task=None)
        assert result.reason == "And now?"
        assert "Sort out order 7." in sight(rig.model.prompts[0])
    assert rig.shop.saw == ["book 7", "charge 7", "uncharge 7", "unbook 7"]


def test_a_cancelled_call_is_answered_and_not_made_again(rig):
    rig.shop.is_async = True
    rig.ledger.register(rig.shop.tool("pay", check=True))
    gate = rig.shop.gate("pay")
    model = ScriptedModel([call("pay", order="7"), call("look")], "Done.")

    async def cancel_once_paid():
        async with rig.ledger.run("job") as run:
            working = asyncio.create_task(Agent(model).arun(run, "Pay."))
            await asyncio.to_thread(gate.wait)
            working.cancel()
            with pytest.raises(asyncio.CancelledError):
                await working
            gate.open()

    asyncio.run(cancel_once_paid())
    with rig.ledger.run("job") as run:
        assert Agent(model).run(run).status == "done"
    assert ([each.turn for each in model.prompts], rig.shop.saw) == ([1, 2], ["pay 7"])
    check_transcript(model.prompts[1].messages)
