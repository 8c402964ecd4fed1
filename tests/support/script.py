"""Words for scripting a model, and for reading what it was sent."""

from ledger.agent import ToolCall


def call(tool, /, **arguments):
    return ToolCall(tool, arguments)


DONE = call("finish", answer="Done.")


def reconsider(test="look", **args):
    return call(
        "reconsider",
        unfinished="The order is unpaid.",
        established="The charge fails.",
        assumption="The card is at fault.",
        refutation="Another card fails too.",
        rivals=["The order is closed."],
        test={"tool": test, "args": args},
    )


def sight(prompt):
    return "\n".join(each["content"] for each in prompt.messages)


def news(prompt):
    """What has been said to the model since it last spoke."""
    said = []
    for each in reversed(prompt.messages):
        if each["role"] == "assistant":
            break
        said.insert(0, each["content"])
    return "\n".join(said)


def check_transcript(messages):
    """Each call is followed at once by its result, and no id is used twice."""
    assert messages[0]["role"] == "user"
    seen, due = set(), []
    for each in messages:
        if each["role"] == "tool":
            due.remove(each["tool_call_id"])
            continue
        assert not due
        due = [made["id"] for made in each.get("tool_calls", ())]
        assert len(set(due)) == len(due)
        assert seen.isdisjoint(due)
        seen.update(due)
    assert not due
