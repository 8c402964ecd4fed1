"""What the runner is given beside the agent. These go together, so that none can be forgotten."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypedDict

from agents import (
    Agent,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Session,
    Tool,
    TResponseInputItem,
)
from agents.run_config import CallModelData, ModelInputData

Items = list[TResponseInputItem]


class RunnerOptions(TypedDict):
    session: Session
    run_config: RunConfig
    hooks: RunHooks[Any]


def forward_hooks(ours: object, theirs: object) -> None:
    """Send each hook that our class does not define straight to the user's hooks."""
    for name in dir(ours):
        if name.startswith("on_") and name not in vars(type(ours)):
            setattr(ours, name, getattr(theirs, name))


class CheckingHooks(RunHooks[Any]):
    """The user's hooks, after a check that each tool's agent is wrapped, or a handoff's logging.

    A `RunState` brings its own agent, and its approved calls run before anything else is asked.
    """

    def __init__(
        self,
        theirs: RunHooks[Any] | None,
        check: Callable[[Agent[Any]], None],
        log_handoff: Callable[[Agent[Any], Agent[Any]], Awaitable[None]],
    ) -> None:
        self._theirs, self._check, self._log_handoff = theirs or RunHooks(), check, log_handoff
        forward_hooks(self, self._theirs)

    async def on_tool_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool
    ) -> None:
        self._check(agent)
        await self._theirs.on_tool_start(context, agent, tool)

    async def on_handoff(
        self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]
    ) -> None:
        await self._log_handoff(from_agent, to_agent)
        await self._theirs.on_handoff(context, from_agent, to_agent)


def filtering(
    base: RunConfig | None, ours: Callable[[Agent[Any], Items], Awaitable[Items]]
) -> RunConfig:
    """A copy whose own input filter, if any, runs after ours."""
    theirs = base.call_model_input_filter if base else None

    async def both(data: CallModelData[Any]) -> ModelInputData:
        given = replace(data.model_data, input=await ours(data.agent, data.model_data.input))
        filtered = theirs(replace(data, model_data=given)) if theirs else given
        return await filtered if inspect.isawaitable(filtered) else filtered

    return replace(base or RunConfig(), call_model_input_filter=both)
