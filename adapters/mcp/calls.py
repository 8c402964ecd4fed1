"""The host's calls and reads, through the run and back."""

from functools import partial

from mcp.types import INTERNAL_ERROR

from ledger import Effect, Ledger, NotApplied, Outcome, Run, Status, Tool
from ledger.adapters.mcp.catalog import NOTICE_FIELD, Catalog, schema_error
from ledger.adapters.mcp.controls import ProxyControls, names_beside
from ledger.adapters.mcp.exchange import Exchange
from ledger.adapters.mcp.wire import Json, RpcReply
from ledger.log.lifecycle import GOING_WELL

READS = {
    method: Tool.from_schema(method.replace("/", ":"), {}, read_only=True, attempts=1)
    for method in ("resources/read", "prompts/get")
}


class Calls:
    def __init__(self, ledger: Ledger, run: Run, catalog: Catalog, controls: ProxyControls) -> None:
        self._ledger, self._run, self._catalog, self._controls = ledger, run, catalog, controls
        self._undelivered: list[str] = []
        """Notices that were taken for an answer which the host did not wait for."""

    async def read(self, exchange: Exchange, seconds: float) -> None:
        async def handler() -> Json:
            reply = await exchange.ask({}, seconds)
            if reply.failure is not None:
                raise NotApplied(reply.failure)
            return reply.result

        args = {key: each for key, each in exchange.params.items() if key != "_meta"}
        outcome = await self._run.acall(READS[exchange.method], args, handler=handler)
        reply = exchange.reply or RpcReply.refusing(INTERNAL_ERROR, str(outcome.error))
        await exchange.answer(reply)

    async def call(self, exchange: Exchange) -> None:
        catalog, name = self._catalog, str(exchange.params.get("name"))
        args = exchange.params.get("arguments") or {}
        if catalog.is_stale or name not in catalog.entries | names_beside(catalog.entries):
            await catalog.refresh()
        effect, offered = None, {}
        if control := names_beside(catalog.entries).get(name):
            exchange.must_finish = True  # A control must not be cancelled halfway.
            reply = await self._controls.use(control, args)
        elif entry := catalog.entries.get(name):

            async def send(name: str, args: Json) -> RpcReply:
                return await exchange.ask({"arguments": args}, entry.rule.timeout)

            handler = partial(entry.hooks.call, send=send)
            outcome = await self._run.acall(entry.tool, args, handler=handler)
            effect, offered = outcome.effect, entry.offered
            reply = _reply_for(outcome, exchange.reply, offered)
        else:
            # The ledger still knows a tool that the server has withdrawn, and would stage it.
            if name not in self._ledger.tools:
                await self._run.acall(name, args)
            reply = RpcReply.saying(f"There is no tool {name!r}.", is_error=True)
        await self._hand_over(exchange, reply, effect, offered)

    async def _hand_over(
        self, exchange: Exchange, reply: RpcReply, effect: Effect | None, offered: Json
    ) -> None:
        exchange.must_finish = True
        notices: list[str] = []
        # The protocol's errors have no room for a notice, so it waits for a result.
        if exchange.is_awaited and not reply.error:
            notices, self._undelivered = self._undelivered, []
            notices += filter(None, [await self._run.atake_notice()])
            notices += filter(None, [await self._controls.earlier_work_notice()])
        if notices:
            reply = _with_notice(reply, "\n\n".join(notices), offered)
        if not (heard := await exchange.answer(reply)):
            self._undelivered += notices
        if effect is not None:
            await self._run.ahand_over(effect, lost=not heard)


def _reply_for(outcome: Outcome, reply: RpcReply | None, offered: Json) -> RpcReply:
    """The server's own reply where that is the whole truth, and otherwise the ledger's words."""
    effect, status = outcome.effect, outcome.status
    if reply and (effect is None or (status == Status.APPLIED and reply.failure is None)):
        return reply
    text = str(outcome) if status != Status.APPLIED else str(Outcome(status, outcome.result, ""))
    if effect is not None and status != Status.REFUSED:
        text += f" (Effect {effect.id})"
    is_error = status not in GOING_WELL
    if is_error or not (schema := offered.get("outputSchema")):
        return RpcReply.saying(text, is_error=is_error)
    if schema_error(outcome.result, schema):  # As a success, the client would drop it unread.
        return RpcReply.saying(text, is_error=True)
    return RpcReply(RpcReply.saying(text).result | {"structuredContent": outcome.result})


def _with_notice(reply: RpcReply, notice: str, offered: Json) -> RpcReply:
    result = reply.result | {"content": [*reply.blocks, {"type": "text", "text": notice}]}
    # A host may show its model the structured form in place of the text.
    if isinstance(structured := result.get("structuredContent"), dict):
        both = structured | {NOTICE_FIELD: notice}
        if not schema_error(both, offered.get("outputSchema") or {}):
            result["structuredContent"] = both
    return RpcReply(result)
