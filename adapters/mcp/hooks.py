"""A rule at work: the call, prepare, check and undo of one tool, made through the server."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ledger import Effect, InDoubt, NotApplied, PartlyApplied, Tool, UndoConflict
from ledger.adapters.mcp.expressions import Names, Unanswerable
from ledger.adapters.mcp.refusals import schema_errors, was_turned_away
from ledger.adapters.mcp.rules import Check, Look, Rule, Undo
from ledger.adapters.mcp.wire import Json, RpcReply

Send = Callable[[str, Json], Awaitable[RpcReply]]
"""Calls one of the server's tools, by name and arguments."""

_AFTER = "ledger.after"
_NO_AFTER = "What it left was not seen at the time, so an undo might overwrite later work."


class Hooks:
    def __init__(
        self,
        name: str,
        rule: Rule,
        send: Send,
        rule_of: Callable[[str], Rule],
        spec_of: Callable[[str], Json | None],
    ) -> None:
        self._name, self._rule, self._send = name, rule, send
        self._rule_of, self._spec_of = rule_of, spec_of

    def tool(self, name: str, destination: str) -> Tool:
        rule = self._rule

        def target(args: Json) -> list[str]:
            found = [each({"args": args}) for each in rule.target]
            return [str(n) for each in found for n in (each if isinstance(each, list) else [each])]

        def approval(args: Json) -> bool:
            if not (test := rule.approval):
                return False
            # The server may take "true" for true, where the policy would see only some text.
            schema = (self._spec_of(self._name) or {}).get("inputSchema")
            odd = {each.path[0] for each in schema_errors(args, schema) if each.path}
            return bool(odd & (test.arguments or odd) or test({"args": args}))

        async def deliver(effect: Effect) -> Any:
            return await self.call(effect, self._send)

        if rule.read_only:
            return Tool.from_schema(
                name, {}, deliver, destination=destination, read_only=True, attempts=1
            )
        tool = Tool.from_schema(
            name,
            {},
            deliver,
            destination=destination,
            outbox=rule.staged,
            approval=rule.may_need_approval and approval,  # Any function rules out redaction.
            target=target,
            lock="mcp-server" if rule.serial else None,
            once=rule.once,
            repeatable=rule.repeatable,
            idempotent=rule.idempotent,
            lag=rule.lag,
            not_applied=(),
        )
        if rule.prepare:
            tool.prepare(self._prepare)
        if rule.check:
            tool.check(partial(self._check, rule.check))
        if rule.undo:
            tool.undo(partial(self._undo, rule.undo))
        if rule.check_undo:
            tool.check_undo(partial(self._check, rule.check_undo))
        return tool

    async def call(self, effect: Effect, send: Send) -> Any:
        """Send the call, and return what the log keeps of its result."""
        rule, names = self._rule, _known(effect)
        try:
            args = effect.args | rule.add_args(names)
        except Unanswerable as error:
            raise NotApplied(str(error)) from error
        result = await self._result_of(send, self._name, args, rule)
        if rule.undo and rule.undo.after:
            # It has happened, whatever goes wrong now. An undo that lacks `after` will say so.
            with suppress(Unanswerable, NotApplied):
                names = await self._with_now(rule.undo.look, {**names, "result": result})
                return {"result": result, _AFTER: rule.undo.after(names)}
        return result

    async def _result_of(self, send: Send, name: str, args: Json, rule: Rule) -> Any:
        """A write's error is a doubt, unless it is one that is known to mean "not applied"."""
        reply = await send(name, args)
        if (failure := reply.failure) is None:
            return reply.value
        certain = (
            rule.read_only
            or _is_named(failure, rule.not_applied)
            or was_turned_away(reply, name, args, self._spec_of(name))
        )
        raise (NotApplied if certain else InDoubt)(failure or "The server reported an error.")

    async def _prepare(self, effect: Effect) -> Json:
        try:
            return {"before": await self._look(self._rule.prepare, _known(effect))}
        except Unanswerable as error:
            raise NotApplied(str(error)) from error

    async def _check(self, check: Check, effect: Effect) -> Any:
        names = await self._with_now(check.look, _known(effect))
        if check.applied and check.applied(names):
            return check.result and check.result(names)
        if check.not_applied and check.not_applied(names):
            raise NotApplied("A look at the server showed that it did not happen.")
        raise InDoubt("What the server shows proves neither that it happened nor that it did not.")

    async def _undo(self, undo: Undo, effect: Effect) -> None:
        try:
            names = await self._with_now(undo.look, _known(effect))
            for obstacle in undo.cannot:
                if obstacle.when(names):
                    raise NotApplied(obstacle.reason)
            if undo.needless and undo.needless(names):
                return
            if not undo.unchanged(names):
                raise UndoConflict("What it changed has been changed again, so it was left alone.")
            writes = [(each.tool, each.args(names)) for each in (undo, *undo.then)]
        except Unanswerable as error:
            # `after` is not read again now, since it might then include someone else's work.
            lost = isinstance(cause := error.__cause__, NameError) and cause.name == "after"
            raise NotApplied(_NO_AFTER if lost else str(error)) from error
        for done, (tool, args) in enumerate(writes):
            try:
                await self._result_of(self._send, tool, args, self._rule_of(tool))
            except NotApplied as error:
                if done:
                    raise PartlyApplied(reason=f"Its undo stopped at {tool}: {error}") from error
                raise

    async def _with_now(self, own: Sequence[Look], names: Names) -> Names:
        looks = own or self._rule.prepare
        return {**names, "now": await self._look(looks, names)} if looks else names

    async def _look(self, looks: Sequence[Look], names: Names) -> Any:
        values = [await self._look_once(each, names) for each in looks]
        return values[0] if len(values) == 1 else values

    async def _look_once(self, look: Look, names: Names) -> Any:
        try:
            reply = await self._send(look.tool, look.args(names))
        except (InDoubt, NotApplied) as error:
            # A look changes nothing, and from a check `retry` means "could not look".
            raise NotApplied(f"The look with {look.tool} failed. {error}", retry=True) from error
        if reply.failure is None:
            return look.value({**names, "reply": reply.value}) if look.value else reply.value
        if _is_named(reply.failure, look.absent):
            return None
        raise Unanswerable(f"The look with {look.tool} failed: {reply.failure}")


def _is_named(failure: str, patterns: Iterable[re.Pattern[str]]) -> bool:
    return any(each.search(failure) for each in patterns)


def _known(effect: Effect) -> Names:
    """What was erased or never learnt is left out, so an expression that needs it fails."""
    names = {"args": effect.args, "key": effect.key, "undo_key": effect.undo_key}
    if isinstance(effect.saved, dict) and "before" in effect.saved:
        names["before"] = effect.saved["before"]
    if isinstance(effect.result, dict) and effect.result.keys() == {"result", _AFTER}:
        names |= {"result": effect.result["result"], "after": effect.result[_AFTER]}
    elif effect.result is not None:
        names["result"] = effect.result
    return names
