"""What the model is sent."""

import asyncio
import itertools
import json

import pytest

from ledger import ContextOverflow, Ledger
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
@pytest.mark.usefixtures("no_collections")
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


# A lean context.


def offered(prompt):
    return {each.name for each in prompt.tools}


def test_controls_appear_when_they_are_needed_and_stay(rig):
    rig.decline("charge", 2)
    charge = call("charge", order="7")
    rig.go(call("look"), charge, charge, charge, reconsider(), call("book", order="7"), "Done.")
    first, *_ = shown = [offered(each) for each in rig.model.prompts]
    controls = [vars(e) for e in rig.model.prompts[0].tools if e.name not in rig.ledger.tools]
    assert len(json.dumps(controls)) < 2000
    later = {"wait", "checkpoint", "plan", "fact", "hypothesis", "reconsider"}
    assert [each - first for each in shown] == [*[set()] * 3, {"wait"}, *[later] * 3]


@pytest.mark.parametrize(
    ("options", "control"),
    [
        ({"policy": "strict"}, "plan"),
        ({"policy": "minimal"}, "checkpoint"),
        ({"instructions": "Call plan first."}, "plan"),
    ],
)
def test_a_control_that_is_asked_for_is_there_from_the_start(rig, options, control):
    rig.go("Done.", **options)
    assert control in offered(rig.model.prompts[0])


def test_failures_on_dropped_branches_are_told_once_and_within_their_share(rig):
    rig.views["shelf"] = ["." * 8000]
    script = [call("look")]
    for branch in range(3):
        places = [f"{branch}-{number}" for number in range(6)]
        rig.views |= {
            at: [LookupError(f"{'Traceback. ' * 50}\nfault {at} {'!' * 150}")] for at in places
        }
        script += [
            [call("look", at=at) for at in places],
            call("backtrack", to=f"step-{2 + 7 * branch}", reason="No."),
        ]
    rig.go(*script, "Done.", policy=Policy().replace(tries_per_tool=None))
    told = rig.sight(8)
    recaps = [each for each in told.split("\n\n") if each.startswith("## Failed attempts")]
    assert told.count("fault 2-5") == 1
    assert 0 < len("".join(recaps)) < 0.15 * len(told)


# Thinking.


def thought(number, text="Hm."):
    return Reply(calls=[call("look", at=str(number))], native={"signed": f"{text} {number}"})


def thinking(prompt):
    return [each["native"]["signed"] for each in prompt.messages if "native" in each]


def test_thinking_is_dropped_when_the_tools_change(rig):
    rig.go(thought(1), thought(1), thought(3), "Done.")
    assert [thinking(each) for each in rig.model.prompts] == [[], ["Hm. 1"], [], ["Hm. 3"]]


def test_thinking_with_a_secret_goes_back_whole_and_is_never_logged(tmp_path):
    ask = call("ask_human", question="Go on?")
    model = ScriptedModel(thought(1, "sk-1"), thought(2), ask, thought(4), "Done.")
    with Ledger(tmp_path / "agent.db", redact=lambda text: text.replace("sk-1", "…")) as ledger:
        with ledger.run("job") as run:
            Agent(model).run(run, "Think.")
            Agent(model).run(run, answer="Yes.")
        assert "sk-1" not in str([each.content for each in ledger.events("job")])
    # Once the first is lost, the second no longer has what it was bound to.
    assert [thinking(each) for each in model.prompts[2:]] == [["sk-1 1", "Hm. 2"], [], ["Hm. 4"]]


# Overflows.


def within(most, line):
    def reply(prompt):
        if len(sight(prompt)) > most:
            raise ContextOverflow("It is too long.")
        return line

    return reply


@pytest.mark.parametrize("at_once", [1, 8], ids=["page by page", "in one reply"])
def test_an_overflow_compacts_and_goes_on(every_rig, at_once):
    rig = every_rig
    rig.views |= {str(page): [f"{'.' * 3000} End of {page}."] for page in range(24)}
    looks = [call("look", at=str(page)) for page in range(24)]
    replies = [looks[at : at + at_once] for at in range(0, 24, at_once)]
    result = rig.go(*(within(20_000, each) for each in (*replies, "Read.")))
    assert (result.status, len(rig.looks)) == ("done", 24)
    taken = [text for text in map(sight, rig.model.prompts) if len(text) <= 20_000]
    assert len(rig.model.prompts) == len(taken) + 1  # It has learnt the limit.
    assert all(f"End of {page}." in "".join(taken) for page in range(24))


def test_a_task_that_cannot_fit_says_so_and_a_shorter_one_can_follow(rig):
    with pytest.raises(ContextOverflow, match="shorter task"):
        rig.go(within(2000, "Done."), task="Read this: " + "." * 5000)
    assert rig.send("Never mind.", within(2000, "Done.")).status == "done"


def test_a_long_task_leaves_less_room_for_results(rig):
    rig.views |= {str(page): ["." * 5000] for page in range(3)}
    looks = [call("look", at=str(page)) for page in range(3)]
    result = rig.go(*(within(12_000, each) for each in (*looks, "Read.")), task="Read. " * 1300)
    assert result.status == "done"
