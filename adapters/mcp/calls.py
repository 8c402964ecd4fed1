"""The host's calls and reads, through the run and back."""

import asyncio
from contextlib import suppress
from functools import partial

from mcp.types import INTERNAL_ERROR, INVALID_PARAMS

from ledger import Effect, Ledger, NotApplied, Outcome, Run, Status, Tool
from ledger.adapters.mcp.catalog import NOTICE_FIELD, Catalog
from ledger.adapters.mcp.controls import ProxyControls, names_beside
from ledger.adapters.mcp.exchange import Exchange
from ledger.adapters.mcp.refusals import schema_errors
from ledger.adapters.mcp.server import NoListing
from ledger.adapters.mcp.wire import Json, RpcReply, without
from ledger.adapters.views.words import brief
from ledger.log.lifecycle import GOING_WELL
from ledger.messages import NOTICE_PREFIX

READS = {
    method: Tool.from_schema(method.replace("/", ":"), {}, read_only=True, attempts=1)
    for method in ("resources/read", "prompts/get")
}


class Calls:
    def __init__(self, ledger: Ledger, run: Run, catalog: Catalog, controls: ProxyControls) -> None:
        self._ledger, self._run, self._catalog, self._controls = ledger, run, catalog, controls
        self._handing_over = asyncio.Lock()
        """A notice is worked out only once the log knows what the last answer told."""
        self._undelivered: list[str] = []
        """Notices that were taken for an answer which the host did not wait for."""

    async def read(self, exchange: Exchange, seconds: float) -> None:
        async def handler() -> Json:
            reply = await exchange.ask({}, seconds)
            if reply.failure is not None:
                raise NotApplied(reply.failure)
            return reply.result

        args = without(exchange.params, "_meta")
        outcome = await self._run.acall(READS[exchange.method], args, handler=handler)
        reply = exchange.reply or RpcReply.refusing(INTERNAL_ERROR, str(outcome.error))
        exchange.answer(reply)

    async def call(self, exchange: Exchange) -> None:
        catalog, name = self._catalog, exchange.params.get("name")
        if not isinstance(name, str):
            exchange.answer(RpcReply.refusing(INVALID_PARAMS, "A call needs its tool's name."))
            return
        given = exchange.params.get("arguments") or {}
        if catalog.is_stale or name not in catalog.entries | names_beside(catalog.entries):
            with suppress(NoListing):
                await catalog.refresh()
        effect, offered = None, {}
        if control := names_beside(catalog.entries).get(name):
            exchange.must_finish = True  # A control must not be cancelled halfway.
            reply = exchange.complete(await self._controls.use(control, given))
        elif entry := catalog.find(name):

            async def send(name: str, args: Json) -> RpcReply:
                changes = {} if args == given else {"arguments": args}
                return await exchange.ask(changes, entry.rule.timeout)

            handler = partial(entry.hooks.call, send=send)
            outcome = await self._run.acall(entry.tool, given, handler=handler)
            effect, offered = outcome.effect, entry.offered
            reply = _servers_reply(outcome, exchange.reply, offered) or exchange.complete(
                _own_reply(outcome, offered)
            )
        else:
            # The ledger still knows a tool that the server has withdrawn, and would stage it.
            if name not in self._run.tools:
                await self._run.acall(name, given)
            unlisted = f"The server lists no tool {name!r}, and the policy allows no other."
            reply = exchange.complete(RpcReply.saying(unlisted, is_error=True))
        exchange.must_finish = True
        async with self._handing_over:
            await self._hand_over(exchange, reply, effect, offered)

    async def _hand_over(
        self, exchange: Exchange, reply: RpcReply, effect: Effect | None, offered: Json
    ) -> None:
        notices: list[str] = []
        # The protocol's errors have no room for a notice, so it waits for a result.
        if exchange.is_awaited and not reply.is_refusal:
            notices, self._undelivered = self._undelivered, []
            notices += filter(None, [await self._run.atake_notice()])
            notices += filter(None, [await self._controls.earlier_work_notice()])
        if notices:
            reply = _with_notice(reply, "\n\n".join(notices), offered)
        if not (heard := exchange.answer(reply)):
            self._undelivered += notices
        if effect is not None:
            await self._run.ahand_over(effect, lost=not heard)
            # A check or a person may have settled it meanwhile, and the host has not heard that.
            if heard and effect.status != Status.APPLIED and await self._has_moved_on(effect):
                await self._run.ahand_over(effect, lost=True)

    async def _has_moved_on(self, effect: Effect) -> bool:
        return (await self._ledger.aeffect(effect.id)).status != effect.status


def _servers_reply(outcome: Outcome, reply: RpcReply | None, offered: Json) -> RpcReply | None:
    """What the server said, with whatever more the ledger knows. None if it no longer holds."""
    effect, status = outcome.effect, outcome.status
    if reply is None or effect is None:
        return reply
    if reply.failure is None:
        return reply if status == Status.APPLIED else None
    if status in GOING_WELL:  # A check has found that it happened after all.
        return None
    if status == Status.FAILED and outcome.error == reply.failure:
        return reply
    notice = f"{NOTICE_PREFIX} {Outcome(status)} (Effect {effect.id})"
    if not reply.is_refusal:
        return _with_notice(reply, notice, offered)
    error = {"code": INTERNAL_ERROR, **reply.error, "message": f"{reply.failure}\n\n{notice}"}
    return RpcReply(reply.body | {"error": error})


def _own_reply(outcome: Outcome, offered: Json) -> RpcReply:
    effect, status = outcome.effect, outcome.status
    text = str(outcome) if status != Status.APPLIED else str(Outcome(status, outcome.result, ""))
    if effect is not None and status != Status.REFUSED:
        text += f" (Effect {effect.id})"
    if effect is not None and status in (Status.STAGED, Status.AWAITING_APPROVAL):
        for error in schema_errors(effect.args, offered.get("inputSchema"))[:1]:
            text += f" The server may refuse it. {error.json_path}: {brief(error.message, 500)}."
    is_error = status not in GOING_WELL
    if is_error or not (schema := offered.get("outputSchema")):
        return RpcReply.saying(text, is_error=is_error)
    if schema_errors(outcome.result, schema):  # As a success, the client would drop it unread.
        return RpcReply.saying(text, is_error=True)
    return RpcReply.saying(text).with_result({"structuredContent": outcome.result})


def _with_notice(reply: RpcReply, notice: str, offered: Json) -> RpcReply:
    changes: Json = {"content": [*reply.content, {"type": "text", "text": notice}]}
    # A host may show its model the structured form in place of the text.
    if isinstance(structured := reply.result.get("structuredContent"), dict):
        earlier = [str(structured[NOTICE_FIELD])] if NOTICE_FIELD in structured else []
        both = structured | {NOTICE_FIELD: "\n\n".join([*earlier, notice])}
        if reply.failure is not None or not schema_errors(both, offered.get("outputSchema")):
            changes["structuredContent"] = both
    return reply.with_result(changes)
