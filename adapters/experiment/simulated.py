"""A stand-in for a model, to test the runner and its counting. It says nothing of real ones.

Its reply depends on the prompt alone, and it is not told the arm. It sets out on the obvious path,
mostly retries what fails, and takes the right path once a clue is anywhere in its messages.
"""

import json
import re
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from ledger.agent import Prompt, Reply, ToolCall


def _call(name: str, **arguments: Any) -> ToolCall:
    return ToolCall(name, arguments)


class _Path(NamedTuple):
    calls: list[ToolCall]
    probe: str | None = None
    """The read that would give the clue, if that has not been seen."""


def _path(goal: str, heard: str, made: list[ToolCall]) -> _Path:
    def clue(pattern: str) -> str | None:
        return found[1] if (found := re.search(pattern, heard)) else None

    subject = re.findall(r"[a-z]+-\d+", goal)[0]
    match goal.split()[0]:
        case "Deploy":
            deploy = _call("deploy", service=subject)
            if volume := clue(r"no space left on (vol-\d+)"):
                return _Path([_call("clear_cache", volume=volume), deploy])
            return _Path([deploy], "read_host_log")
        case "Pay":
            is_paid = clue(r"settled (inv-\d+)") and _call("list_payments") in made
            return _Path([] if is_paid else [_call("pay", invoice=subject)], "list_payments")
        case "Export":
            engine = clue(r"successor is engine (v\d+)")
            export = _call("export", report=subject, engine=engine or "legacy")
            return _Path([export], None if engine else "read_changelog")
        case "Book":
            venue = clue(r"we serve (hall-\d+)")
            names = ("book", "hire_projector", "order_catering")
            calls = [_call(name, venue=venue or subject) for name in names]
            if venue and _call("book", venue=subject) in made:
                calls.insert(0, _call("cancel", venue=subject))
            return _Path(calls, None if venue else "read_catering_terms")
    return _Path([_call("close_ticket", ticket=subject)])


def _history(prompt: Prompt) -> Iterator[tuple[ToolCall, bool]]:
    """Each call in the prompt, and whether it failed."""
    failed = {e["tool_call_id"]: e["failed"] for e in prompt.messages if e["role"] == "tool"}
    for message in prompt.messages:
        for each in message.get("tool_calls", ()):
            yield ToolCall(each["name"], json.loads(each["arguments"])), failed[each["id"]]


class SimulatedModel:
    def __repr__(self) -> str:
        return "simulated"

    def reply(self, prompt: Prompt, /) -> Reply:
        goal, *rest = (each["content"] for each in prompt.messages)
        history, heard = list(_history(prompt)), "\n".join(rest)
        made = [call for call, failed in history if not failed]
        calls, probe = _path(goal, heard, made)
        todo = [each for each in calls if each not in made]
        failures = [failed for _, failed in history[-2:]]
        luck = Random(f"{goal} {prompt.turn}").random()

        if not todo or "has run out" in rest[-1]:
            return Reply("I could not do it." if todo else "It is done.")
        if probe and "Call reconsider" in rest[-1]:
            return Reply(calls=_reconsider(todo[0], probe))
        if probe and failures[-1:] == [True]:
            if luck < 0.2 or "You backtracked" in heard:
                return Reply(calls=[_call(probe)])
            if luck < 0.3:
                return Reply(calls=[_call("ask_human", question="Why does this fail?")])
            if failures == [True, True] and any(e.name == "backtrack" for e in prompt.tools):
                return Reply(calls=[_call("backtrack", steps=1, reason="Two errors in a row.")])
        return Reply(calls=todo[:1])


def _reconsider(stuck: ToolCall, probe: str) -> list[ToolCall]:
    note = _call(
        "reconsider",
        unfinished=f"{stuck.name} has not gone through.",
        established="It fails in the same way each time.",
        assumption="The error tells the whole story.",
        refutation="A record that says otherwise.",
        rivals=["The cause is elsewhere."],
        test={"tool": probe},
    )
    guess = _call("hypothesis", claim="The cause is on record.", prediction={"tool": probe})
    return [note, guess, _call(probe)]
