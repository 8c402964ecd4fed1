"""Copies of agents whose tools go through the ledger. The originals may serve other sessions."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from agents import Agent, AgentHooks, FunctionTool, Handoff, ModelResponse, RunContextWrapper
from agents import Tool as AgentTool

from ledger import Tool
from ledger.adapters.bridge.conversation import Conversation
from ledger.adapters.bridge.options import name_clash
from ledger.adapters.openai_agents import internals, local, tools
from ledger.adapters.openai_agents.history import SessionHistory
from ledger.adapters.openai_agents.running import forward_hooks

OnReply = Callable[[ModelResponse], Awaitable[None]]


class _ReplyHooks(AgentHooks[Any]):
    """The agent's own hooks, and then a callback for each reply, before its calls are made."""

    def __init__(self, theirs: AgentHooks[Any] | None, on_reply: OnReply) -> None:
        self._theirs, self._on_reply = theirs or AgentHooks(), on_reply
        forward_hooks(self, self._theirs)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        await self._theirs.on_llm_end(context, agent, response)
        await self._on_reply(response)


class AgentWrapper:
    def __init__(
        self, conversation: Conversation, history: SessionHistory, on_reply: OnReply
    ) -> None:
        self._conversation, self._on_reply = conversation, on_reply
        self._controls = [
            tools.control(each, history.steer) for each in conversation.controls.values()
        ]
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        """Each original by its identity, with its copy. Handoffs may go round in a circle."""
        self._own: dict[int, list[FunctionTool]] = {}

    def made(self, agent: Agent[Any]) -> bool:
        return any(agent is wrapped for _, wrapped in self._copies.values())

    def wrap(self, agent: Agent[Any], own: Sequence[Tool] = ()) -> Agent[Any]:
        if not self.made(agent):
            agent = self._copies[id(agent)][1] if id(agent) in self._copies else self._copy(agent)
        if own:
            self._own[id(agent)] = [tools.offered(self._conversation, each) for each in own]
        return agent

    def _copy(self, agent: Agent[Any]) -> Agent[Any]:
        theirs = agent.hooks
        while isinstance(theirs, _ReplyHooks):  # An earlier session's copy, as `last_agent` is.
            theirs = theirs._theirs
        wrapped = type(agent).clone(agent, hooks=_ReplyHooks(theirs, self._on_reply))
        self._copies[id(agent)] = (agent, wrapped)
        wrapped.handoffs = [self._handoff(each) for each in agent.handoffs]
        return self._route(wrapped, id(wrapped))

    def _route(self, agent: Agent[Any], key: int) -> Agent[Any]:
        """Wrap the tools as each turn begins, since an MCP server's are known only then.

        Its clones are routed too: a sandbox runs a clone that has the sandbox's tools added.
        """

        def clone(**changes: Any) -> Agent[Any]:
            return self._route(type(agent).clone(agent, **changes), key)

        vars(agent).update(clone=clone, get_all_tools=partial(self._all_tools, agent, key))
        return agent

    def _handoff(self, handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(handoff, Agent):
            return self.wrap(handoff)

        async def on_invoke_handoff(ctx: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.wrap(await handoff.on_invoke_handoff(ctx, arguments))

        wrapped = copy.copy(handoff)
        wrapped.on_invoke_handoff = on_invoke_handoff
        # A saved RunState finds its agent by this, and must not find the original.
        if isinstance(target := internals.target_of(handoff), Agent):
            internals.set_target(wrapped, self.wrap(target))
        return wrapped

    async def _all_tools(
        self, agent: Agent[Any], key: int, ctx: RunContextWrapper[Any]
    ) -> list[AgentTool]:
        conversation = self._conversation
        theirs = await type(agent).get_all_tools(agent, ctx)
        # A control's answer would become the output of an agent that stops at its first tool.
        can_steer = agent.tool_use_behavior != "stop_on_first_tool"
        controls = self._controls if can_steer and not tools.is_nested(conversation) else []
        ours = [*self._own.get(key, ()), *controls]
        names = {each.qualified_name for each in theirs if isinstance(each, FunctionTool)}
        for name in names & {each.name for each in ours}:
            raise name_clash(name)
        logged = [
            tools.logged(conversation, each, ctx)
            if isinstance(each, FunctionTool)
            else local.logged(conversation, each)
            for each in theirs
        ]
        await conversation.tools_are_ready()
        return [*logged, *ours]
