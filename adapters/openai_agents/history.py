"""The SDK's items in a run's context, and the model's input brought into line with them.

Items that are added together are logged as one message, a list. A kill between a call and its
output would otherwise leave an effect that the ledger takes for told, and the model never sees.
"""

import asyncio
import json
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from typing import Any

from pydantic_core import to_jsonable_python

from ledger import InvalidValue
from ledger.adapters.bridge import recent
from ledger.adapters.bridge.calls import provider_id
from ledger.adapters.bridge.conversation import AskedCall, Conversation
from ledger.adapters.bridge.gaps import GAP, reminder, with_gaps
from ledger.adapters.bridge.observed import ObservedCall, log_observed
from ledger.adapters.bridge.text import mended
from ledger.messages import is_notice, is_restated_notice, is_tool_output, parts_of, user_text

Item = Any


class SessionHistory:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._run = conversation, conversation.run
        self._reply: list[Item] = []
        self._backtracked_by: str | None = None
        self._cleared: set[tuple[bool, str]] = set()
        self._logged: set[str] = set()
        self._logged_up_to = 0

    async def read(self, last: int | None = None) -> list[Item]:
        """The branch's items, or the `last` of them."""
        await self._conversation.open()
        items, _ = await asyncio.to_thread(self._read_end, last)
        return items if last is None else items[max(len(items) - last, 0) :]

    def _read_end(self, count: int | None) -> tuple[list[Item], int]:
        """At least that many items beside the notices, and the offset from which that is all.

        The offset is 0 if nothing is left out. Gaps can only be found in the whole branch.
        """

        def is_enough(context: recent.Context) -> bool:
            items = self._items(message for _, message in context)
            return sum(not _is_notice(each) for each in items) >= (count or 0)

        run = self._run
        if count is None or self._conversation.was_erased or run.view.in_fork:
            context = run.context(notify=False)
            if not self._conversation.was_erased:
                return self._items(context), 0
            left = (each for each in with_gaps(run, context) if each is not GAP)
            return _without_orphan_results(self._items(left)), 0
        end, is_all = recent.end_of_context(run, is_enough, count + 1)
        return self._items(message for _, message in end), 0 if is_all else end[0][0]

    def _items(self, messages: Iterable[Any]) -> list[Item]:
        items = _flatten(messages)
        if not all(isinstance(each, dict) and ("role" in each or "type" in each) for each in items):
            raise InvalidValue(
                f"Run {self._run.name!r} holds a message that is not an item of the Agents SDK. "
                "Give this agent a run of its own, or replace the context with run.rewrite()."
            )
        return items

    async def add(self, items: Sequence[Item]) -> None:
        conversation = self._conversation
        await conversation.open()
        items = without_old_notices(items)  # A compaction clears the session, and adds them back.
        answered = [each["call_id"] for each in items if is_tool_output(each)]
        if self._backtracked_by in answered:  # This turn belongs to the branch that it left.
            self._backtracked_by = None
            return
        if any(each.get("role") == "user" for each in items):
            await asyncio.to_thread(conversation.give_up_on_results)
            await conversation.prompted()
        cleared, self._cleared = self._cleared, set()
        # A window or a compaction adds back what it keeps, which a rewrite does not store again.
        if len(items) > 1 and not cleared.isdisjoint(map(_key, items)):
            await self._run.arewrite([*await self.read(), *_as_data(items)])
        else:
            await self._append(items)
        conversation.saved(answered)

    async def clear(self) -> None:
        await self._conversation.open()
        items = _flatten(await self._run.acontext(notify=False))
        await self._run.arewrite([])
        self._cleared = {_key(each) for each in items if isinstance(each, dict)}

    async def _append(self, items: Sequence[Item]) -> None:
        if items:
            data = _as_data(items)
            await self._run.aappend(data if len(data) > 1 else data[0])

    def _was_logged(self, item: Item) -> bool:
        """On any branch. An ordinary turn never asks, so it does not read them all."""
        for event in self._run.view.events(self._logged_up_to, kinds=["appended"]):
            items = (each for each in _flatten([event.content]) if isinstance(each, dict))
            self._logged.update(map(_identity, items))
            self._logged_up_to = event.offset + 1
        return _identity(item) in self._logged

    async def replied(self, items: list[Item]) -> None:
        self._reply = items
        await self._conversation.take_over_turn()
        await self._conversation.replied(self._asked())

    def _asked(self) -> list[AskedCall]:
        calls = (each for each in self._reply if "call_id" in each and not is_tool_output(each))
        return [AskedCall(e["call_id"] or "", _tool_of(e), e.get("arguments")) for e in calls]

    def asked_for(self, tool: str) -> AskedCall:
        """The latest reply's first call of a tool."""
        return next(
            (each for each in self._asked() if each.tool == tool), AskedCall("", tool, None)
        )

    async def observe(self, items: list[Item]) -> None:
        """Log the calls of hosted MCP servers that a reply shows."""
        for item in items:
            if item.get("type") == "mcp_call":
                is_done = item.get("status") in (None, "completed")
                error = item.get("error") or (None if is_done else f"It is {item['status']}.")
                call = ObservedCall(
                    item["server_label"],
                    item["name"],
                    item.get("arguments"),
                    item.get("output"),
                    error and str(error),
                )
                await log_observed(self._conversation.ledger, self._run, call, None)

    def answered_at(self) -> int:
        """The offset of the branch's last final answer. The runner saves no blocked one."""

        def answers(context: recent.Context) -> list[int]:
            lasts = ((offset, _flatten([message])[-1:]) for offset, message in context)
            dicts = ((offset, e) for offset, last in lasts for e in last if isinstance(e, dict))
            return [offset for offset, item in dicts if item.get("role") == "assistant"]

        end, _ = recent.end_of_context(self._run, lambda context: bool(answers(context)), 16)
        return max(answers(end), default=0)

    def without_echo(self, history: list[Item], given: list[Item]) -> list[Item]:
        """The runner's input, for a caller that may have sent the conversation back with its own.

        A client keeps only what it shows, so the log stays the history. Only what follows the
        client's last reply is new.
        """
        end = max((n for n, each in enumerate(given, 1) if _is_the_models(each)), default=0)
        echoed, logged = _prompts(given[:end]), _prompts(history)
        if not echoed or not {echoed[-1], self._run.redact(echoed[-1])} & set(logged):
            return history + given
        answered = {each["call_id"] for each in history if is_tool_output(each)}
        new = [e for e in given[end:] if not (is_tool_output(e) and e["call_id"] in answered)]
        new = [each for each in new if not _is_notice(each)]
        # After a disconnect, the client sends again a message that is logged and still unanswered.
        last = max((n for n, e in enumerate(history, 1) if e.get("role") == "assistant"), default=0)
        for pending in _prompts(history[last:])[::-1][: max(len(logged) - len(echoed), 0)][::-1]:
            if self._run.redact(_prompts(new[:1])) == [pending]:
                new.pop(0)
        return history + new

    async def steer(self, call: AskedCall) -> str:
        # The runner adds a turn once it is over. By then, a backtrack has left this one behind.
        result = await self._conversation.steer(call, leaving=lambda: self._append(self._reply))
        if result.report is not None:
            self._backtracked_by = call.id
        return result.text

    async def align(self, given: list[Item]) -> list[Item]:
        """The runner's input for the model, less abandoned branches and with the notices.

        The runner reads the session once, and from then on keeps its own list, which handoff
        filters, limits and callbacks may have changed. So this edits that list and does not
        replace it. It needs only the log, so it holds for a `RunState` in another process too.
        """
        conversation = self._conversation
        await conversation.calls_ended()
        await conversation.open()
        await asyncio.to_thread(conversation.give_up_on_results)
        # A user's message may be yet to be logged. If so, or in doubt, this waits for the reply.
        if conversation.has_offers:
            branch, start = await asyncio.to_thread(self._read_end, len(given) + 1)
            if not start and _prompts(given) == _prompts(branch):
                await conversation.take_over_turn()
        await self._run.atake_notice()
        return await asyncio.to_thread(self._aligned, given)

    def _branch_for(self, given: list[Item]) -> tuple[list[Item], int]:
        """`_read_end`, after the earlier notices, if that end has all the items that were given."""
        branch, start = self._read_end(len(given))
        if not start:
            return branch, 0
        has_notices = self._conversation.has_had_notice
        notices = recent.notices_before(self._run, start) if has_notices else []
        # A user's message may be yet to be logged.
        older = (each for each in given if each.get("role") != "user")
        if notices is None or not set(map(_key, branch)).issuperset(map(_key, older)):
            return self._read_end(None)
        return notices + branch, start

    def _aligned(self, given: list[Item]) -> list[Item]:
        def is_abandoned(item: Item) -> bool:
            # A user's message may be yet to be logged, and the model cannot go back past one.
            return _is_notice(item) or (item.get("role") != "user" and self._was_logged(item))

        keys = [_key(each) for each in given]
        branch, read_from = self._branch_for(given)
        live = [_key(each) for each in branch]
        on_branch, aligned = set(live), []
        matcher = SequenceMatcher(None, keys, live, autojunk=False)
        for change, start, end, live_start, live_end in matcher.get_opcodes():
            if change == "equal":
                aligned += given[start:end]
                continue
            aligned += filter(_is_notice, branch[live_start:live_end])
            for item, key in zip(given[start:end], keys[start:end], strict=True):
                was_moved = "call_id" in item and key in on_branch
                if was_moved or not is_abandoned(item):
                    aligned.append(item)
        # A limit on the session, or a callback, leaves out the start of the conversation.
        start = next((each.b for each in matcher.get_matching_blocks() if each.size), len(branch))
        cut = {each["call_id"] for each in branch[:start] if "call_id" in each}
        if cut or read_from:
            in_sight = {key for _, key in keys}
            said = reminder(
                effect
                for effect in self._conversation.ledger.effects(self._run.name)
                if (id := provider_id(effect)) and id not in in_sight
                if id in cut or effect.offset < read_from
            )
            aligned[:0] = [said] if said else []
        return aligned


def _without_orphan_results(items: list[Item]) -> list[Item]:
    """A rewrite holds each item on its own, so an erasure can take a call and leave its result."""
    asked = {each.get("call_id") for each in items if not is_tool_output(each)}
    return [each for each in items if not is_tool_output(each) or each["call_id"] in asked]


def _is_the_models(item: Item) -> bool:
    return item.get("role") == "assistant" or ("call_id" in item and not is_tool_output(item))


def _prompts(items: Sequence[Item]) -> list[str]:
    """The text of each message of the user's, whether it is given whole or in blocks."""
    said = (each for each in items if each.get("role") == "user" and not _is_notice(each))
    return ["\n".join(str(part.content) for part in parts_of(each)) for each in said]


def without_old_notices(items: Sequence[Item]) -> list[Item]:
    return [each for each in items if not is_restated_notice(user_text(each))]


def _as_data(items: Sequence[Item]) -> list[Item]:
    data: list[Item] = to_jsonable_python(mended(list(items), "surrogatepass"))
    return data


def _flatten(messages: Iterable[Any]) -> list[Item]:
    return [item for each in messages for item in (each if isinstance(each, list) else [each])]


def _is_notice(item: Item) -> bool:
    return item.get("role") == "user" and is_notice(item.get("content"))


def _tool_of(call: Item) -> str:
    return ".".join(filter(None, [call.get("namespace"), call.get("name") or call["type"]]))


def _identity(item: Item) -> str:
    """Equal for a call and its output. It leaves out `id`, which the runner may strip."""
    said = [item.get(field) for field in ("type", "role", "content", "summary")]
    return item.get("call_id") or json.dumps(said, sort_keys=True, default=str)


def _key(item: Item) -> tuple[bool, str]:
    return is_tool_output(item), _identity(item)
