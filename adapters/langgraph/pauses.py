"""A tool whose subgraph is interrupted after some of its nodes have finished.

LangGraph does not run those nodes again, so what they did stands, and the call has not failed.
It is logged as partial, and the resume is a further call.

That would not do for a tool with an undo, which would run for both calls, or with `once`, which
would refuse the second. Such a call is tried again, and a partial effect beside it stands for the
finished nodes. That has no undo, since nobody knows whether the nodes did what the undo reverses.
"""

from ledger import Effect, Ledger, PartlyApplied, Run, Status, Tool
from ledger.adapters import bridge
from ledger.adapters.bridge.calls import CallResult
from ledger.adapters.langgraph.ids import CallId
from ledger.adapters.langgraph.internals import HOOK

_FINISHED = "paused_after"
_SUFFIX = "_before_pause"


def may_act(node: str) -> bool:
    """An agent's model and its middleware's hooks only talk."""
    return node not in ("model", "__start__") and not HOOK.search(node)


def can_split(tool: Tool) -> bool:
    return not (tool.undoable or tool.once or tool.read_only)


def verdict(nodes: list[str]) -> PartlyApplied:
    return PartlyApplied({_FINISHED: nodes}, "It was interrupted after these steps.")


def earlier_pause(answer: CallResult) -> Effect | None:
    """The effect, if the answer is from the log, and says that the call was paused part way."""
    outcome = answer.outcome
    is_ours = isinstance(outcome.result, dict) and _FINISHED in outcome.result
    is_earlier = outcome.status == Status.PARTIAL and not answer.raised
    return outcome.effect if is_ours and is_earlier else None


def log_beside(ledger: Ledger, run: Run, effect: Effect, nodes: list[str]) -> None:
    def report() -> None:
        raise verdict(nodes)

    tool, id = bridge.adopt(ledger, effect.tool + _SUFFIX), CallId.parse(effect.call_id)
    id = id._replace(maker=f"{id.maker}_{effect.offset}", edits=len(effect.history))
    run.call(tool, effect.args, call_id=str(id), again=True, handler=report)


def clear_flags(ledger: Ledger, run: Run) -> None:
    """The undo of a call that went on to finish covers its steps before the pause."""
    effects = run.effects
    undone = {str(each.offset) for each in effects if each.status == Status.UNDONE}
    for each in effects:
        if each.flagged and CallId.parse(each.call_id).maker.partition("_")[2] in undone:
            ledger.acknowledge(each, evidence="The whole call has been undone.", by="ledger")
