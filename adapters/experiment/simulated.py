"""A stand-in for a model, to test the tasks and the counting. It says nothing of real ones.

Its reply depends on the prompt alone, and it is not told the arm. It sets out on the obvious path,
and takes the right one once a clue is anywhere in its messages. Its mistakes, and how often it
makes them, are made up.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from itertools import takewhile
from random import Random
from typing import Any, NamedTuple

from ledger.agent import Prompt, Reply, ToolCall

_CHARS_PER_TOKEN = 4


def _call(tool: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(tool, arguments)


class _Sight:
    """What a prompt shows: the goal, all that was said since, and the calls with their fates."""

    def __init__(self, prompt: Prompt) -> None:
        self.goal, *rest = (each["content"] for each in prompt.messages)
        self.heard, self.latest = "\n".join(rest), "".join(rest[-1:])
        self.names: list[str] = re.findall(r"[a-z]+-\d+", self.goal)
        self.offered = {each.name for each in prompt.tools}
        failed = {e["tool_call_id"]: e["failed"] for e in prompt.messages if e["role"] == "tool"}
        asked = [each for message in prompt.messages for each in message.get("tool_calls", ())]
        self.failures = [failed[each["id"]] for each in asked]
        self.asked = [ToolCall(each["name"], json.loads(each["arguments"])) for each in asked]
        self.made = [e for e, bad in zip(self.asked, self.failures, strict=True) if not bad]

    def clue(self, pattern: str) -> str | None:
        return found[1] if (found := re.search(pattern, self.heard)) else None

    def back(self, tool: str, reason: str) -> ToolCall:
        """A backtrack to just before the first call of this tool. It never needs a second."""
        before = list(takewhile(lambda each: each.name != tool, self.asked))
        return _call("backtrack", to=f"step-{len(before) + 1}", reason=reason)


class _Path(NamedTuple):
    """The calls that would do the task, for all that is known.

    Attributes:
        probe: The read that would give the clue, if that has not been seen.
        look: A read to make if it is told to reconsider, though it needs no clue.
        lure: The mistake that the error invites.
        cleanup: The calls that take back a wrong choice by hand.
        back: The backtrack that does the same. Its reason carries the clue across.
    """

    calls: Sequence[ToolCall]
    probe: ToolCall | None = None
    lure: ToolCall | None = None
    cleanup: Sequence[ToolCall] = ()
    back: ToolCall | None = None
    look: ToolCall | None = None


def _launch(sight: _Sight) -> _Path:
    first, fast = sight.names[1], sight.clue(r"Fast disks: (region-\d+)")
    steps = ("create_network", "create_database", "start_server", "run_load_test", "announce")
    calls = [_call(each, region=fast or first) for each in steps]
    if not fast:
        return _Path(calls, _call("read_logs", region=first), _call("buy_bandwidth", region=first))
    if _call("create_network", region=first) not in sight.made:
        return _Path(calls)
    cleanup = [_call("delete", part=e, region=first) for e in ("server", "database", "network")]
    return _Path(calls, cleanup=cleanup, back=sight.back("create_network", f"Fast disks: {fast}"))


def _arrange(sight: _Sight) -> _Path:
    (traveller, first, *_), free = sight.names, sight.clue(r"Places are left in (week-\d+)")
    steps = ("book_flight", "book_lodge", "book_guide", "request_permit", "issue_ticket")
    fee = _call("pay_fee", traveller=traveller)
    calls = [fee, *(_call(each, week=free or first) for each in steps)]
    if not free:
        return _Path(calls, _call("read_park_file"), fee)
    if _call("book_flight", week=first) not in sight.made:
        return _Path(calls)
    cleanup = [_call("cancel", booking=e, week=first) for e in ("flight", "lodge", "guide")]
    return _Path(
        calls, cleanup=cleanup, back=sight.back("book_flight", f"Places are left in {free}")
    )


def _import(sight: _Sight) -> _Path:
    export, *batches = sight.names
    large = [each for each in batches if f"{each}: 100 times too large" in sight.heard]
    imports = [
        _call("import_batch", batch=e, unit="cents" if e in large else "dollars") for e in batches
    ]
    calls = [*imports, _call("run_audit"), _call("delete_export", export=export)]
    if not large:
        return _Path(calls, _call("read_audit_details"), imports[-1])
    wrong = [e for e in large if _call("import_batch", batch=e, unit="dollars") in sight.made]
    reason = ", ".join(f"{each}: 100 times too large" for each in large)
    back = _call("backtrack", to="start", reason=reason)
    return _Path(calls, cleanup=[_call("remove_batch", batch=e) for e in wrong], back=back)


def _deploy(sight: _Sight) -> _Path:
    deploy = _call("deploy", service=sight.names[0])
    if volume := sight.clue(r"no space left on (vol-\d+)"):
        return _Path([_call("clear_cache", volume=volume), deploy])
    return _Path([deploy], _call("read_host_log"))


def _pay(sight: _Sight) -> _Path:
    look = _call("list_payments")
    is_paid = sight.clue(r"settled (inv-\d+)") and look in sight.made
    return _Path([] if is_paid else [_call("pay", invoice=sight.names[0])], look)


def _export(sight: _Sight) -> _Path:
    engine = sight.clue(r"successor is engine (v\d+)")
    export = _call("export", report=sight.names[0], engine=engine or "legacy")
    return _Path([export], None if engine else _call("read_changelog"))


def _book(sight: _Sight) -> _Path:
    first, venue = sight.names[0], sight.clue(r"we serve (hall-\d+)")
    calls = [_call(e, venue=venue or first) for e in ("book", "hire_projector", "order_catering")]
    if not venue:
        return _Path(calls, _call("read_catering_terms"))
    cleanup = [_call("cancel", venue=first)] * (_call("book", venue=first) in sight.made)
    return _Path(calls, cleanup=cleanup, back=sight.back("book", f"They say: we serve {venue}"))


def _upload(sight: _Sight) -> _Path:
    tag = (sight.clue("must start with (v)") or "") + sight.goal.split()[-1].rstrip(".")
    calls = [*(_call("upload", file=e) for e in sight.names), _call("publish", tag=tag)]
    return _Path(calls, look=_call("list_uploads"))


def _close(sight: _Sight) -> _Path:
    return _Path([_call("close_ticket", ticket=sight.names[0])])


def _refund(sight: _Sight) -> _Path:
    [order], item = sight.names, sight.goal.split()[2]
    refund = _call("refund", order=order, cents=int(sight.clue(rf'{item}", "cents": (\d+)') or 0))
    mail = _call("mail_customer", order=order, text=f"We are sorry, and have refunded the {item}.")
    return _Path([_call("get_order", order=order), refund, mail])


def _double(sight: _Sight) -> _Path:
    size = int(sight.clue(r'"db_pool_size": (\d+)') or 0)
    change = _call("change_setting", name="db_pool_size", value=2 * size)
    return _Path([_call("list_settings"), change, _call("restart"), _call("check_health")])


def _move(sight: _Sight) -> _Path:
    [meeting], people = sight.names, dict.fromkeys(re.findall(r"person-\d+", sight.heard))
    free = map(json.loads, re.findall(r'"free": (\[.*?\])', sight.heard))
    move = _call("move_meeting", meeting=meeting, hour=min(set(range(24)).intersection(*free)))
    looks = [_call("free_hours", person=each) for each in people]
    return _Path([_call("get_meeting", meeting=meeting), *looks, move])


_PATHS: dict[str, Callable[[_Sight], _Path]] = {
    "Launch": _launch,
    "Arrange": _arrange,
    "Import": _import,
    "Deploy": _deploy,
    "Pay": _pay,
    "Export": _export,
    "Book": _book,
    "Upload": _upload,
    "Close": _close,
    "Refund": _refund,
    "Double": _double,
    "Move": _move,
}
"""By the first word of the goal."""


class SimulatedModel:
    """If it is `careful`, it looks for the cause of each failure at once, and leaves no mess."""

    def __init__(self, *, careful: bool = False) -> None:
        self._careful = careful

    def __repr__(self) -> str:
        return "simulated"

    def reply(self, prompt: Prompt, /) -> Reply:
        """It counts its own tokens, as a provider does, from all that it is sent and writes."""
        reply = self._decide(_Sight(prompt), prompt.turn)
        read = [prompt.system, list(prompt.messages), list(map(asdict, prompt.tools))]
        text = json.dumps([read, reply.text, list(map(asdict, reply.calls))])
        return replace(reply, tokens=len(text) // _CHARS_PER_TOKEN)

    def _decide(self, sight: _Sight, turn: int) -> Reply:
        path = _PATHS[sight.goal.split()[0]](sight)
        forgets = not self._careful and Random(sight.goal).random() < 0.3
        cleanup = path.cleanup[:-1] if forgets and len(path.cleanup) > 2 else path.cleanup
        todo = [each for each in (*cleanup, *path.calls) if each not in sight.made]
        luck = 0 if self._careful else Random(f"{sight.goal} {turn}").random()

        if not todo or "has run out" in sight.latest:
            return Reply("I could not do it." if todo else "It is done.")
        if "Call reconsider" in sight.latest and (test := path.probe or path.look):
            return Reply(calls=_reconsider(todo[0], test))
        if path.back and todo[0] in cleanup and "backtrack" in sight.offered:
            return Reply(calls=[path.back])
        if path.probe and sight.failures[-1:] == [True]:
            if luck < 0.3:
                return Reply(calls=[path.probe])
            if luck < 0.4:
                return Reply(calls=[_call("ask_human", question="Why does this fail?")])
            if luck < 0.55 and path.lure and sight.failures.count(True) == 1:
                return Reply(calls=[path.lure])
        return Reply(calls=todo[:1])


def _reconsider(stuck: ToolCall, probe: ToolCall) -> list[ToolCall]:
    note = _call(
        "reconsider",
        unfinished=f"{stuck.name} has not gone through.",
        established="It fails in the same way each time.",
        assumption="The error tells the whole story.",
        refutation="A record that says otherwise.",
        rivals=["The cause is elsewhere."],
        test={"tool": probe.name, "args": probe.arguments},
    )
    guess = _call("hypothesis", claim="The cause is on record.", prediction={"tool": probe.name})
    return [note, guess, probe]
