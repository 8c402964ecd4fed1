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
from ledger.adapters.openai_agents.guardrails import OnBlock, watched
from ledger.adapters.openai_agents.handoffs import Backtracking, Handoffs
from ledger.adapters.openai_agents.history import SessionHistory
from ledger.adapters.openai_agents.running import forward_hooks
from ledger.controls import BacktrackCall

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
        self,
        conversation: Conversation,
        history: SessionHistory,
        on_reply: OnReply,
        on_block: OnBlock,
    ) -> None:
        self._conversation, self._on_reply, self._on_block = conversation, on_reply, on_block
        self.handoffs = Handoffs(conversation.run, history, self._named)
        self._controls = [
            tools.control(each, history.steer) for each in conversation.controls.values()
        ]
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        """Each original by its identity, with its copy. Handoffs may go round in a circle."""
        self._own: dict[int, list[FunctionTool]] = {}

    def made(self, agent: Agent[Any]) -> bool:
        return any(agent is wrapped for _, wrapped in self._copies.values())

    def _named(self, name: str) -> Agent[Any] | None:
        return next((each for _, each in self._copies.values() if each.name == name), None)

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
        wrapped = type(agent).clone(
            agent,
            hooks=_ReplyHooks(theirs, self._on_reply),
            input_guardrails=watched(agent.input_guardrails, self._on_block),
            output_guardrails=watched(agent.output_guardrails, self._on_block),
            handoffs=[],
        )
        self._copies[id(agent)] = (agent, wrapped)
        handoffs = [self._handoff(e) for e in agent.handoffs if not isinstance(e, Backtracking)]
        wrapped.handoffs[:0] = handoffs  # In a circle of handoffs, it has been a target meanwhile.
        return self._route(wrapped, id(wrapped))

    def _route(self, agent: Agent[Any], key: int) -> Agent[Any]:
        """Wrap the tools as each turn begins, since an MCP server's are known only then.

        Its clones are routed too: a sandbox runs a clone that has the sandbox's tools added.
        """

        def clone(**changes: Any) -> Agent[Any]:
            return self._route(type(agent).clone(agent, **changes), key)

        vars(agent).update(clone=clone, get_all_tools=partial(self._all_tools, agent, key))
        return agent

    def _may_steer(self, agent: Agent[Any]) -> bool:
        # A control's answer would become the output of an agent that stops at its first tool.
        stops = agent.tool_use_behavior == "stop_on_first_tool"
        return not (stops or tools.is_nested(self._conversation))

    def _target(self, agent: Agent[Any]) -> Agent[Any]:
        wrapped = self.wrap(agent)
        if BacktrackCall.name in self._conversation.controls:
            self.handoffs.offer(wrapped, partial(self._may_steer, wrapped))
        return wrapped

    def _handoff(self, handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(handoff, Agent):
            return self._target(handoff)

        async def on_invoke_handoff(ctx: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self._target(await handoff.on_invoke_handoff(ctx, arguments))

        wrapped = copy.copy(handoff)
        wrapped.on_invoke_handoff = on_invoke_handoff
        # A saved RunState finds its agent by this, and must not find the original.
        if isinstance(target := internals.target_of(handoff), Agent):
            internals.set_target(wrapped, self._target(target))
        return wrapped

    async def _all_tools(
        self, agent: Agent[Any], key: int, ctx: RunContextWrapper[Any]
    ) -> list[AgentTool]:
        conversation = self._conversation
        theirs = await type(agent).get_all_tools(agent, ctx)
        controls = self._controls if self._may_steer(agent) else []
        ours = [*self._own.get(key, ()), *controls]
        names = {each.qualified_name for each in theirs if isinstance(each, FunctionTool)}
        for name in names & {each.name for each in ours}:
            raise name_clash(name)
        if controls and self.handoffs.replaces_tool(agent):
            ours = [each for each in ours if each.name != BacktrackCall.name]
        logged = [
            tools.logged(conversation, each, ctx, self._on_block)
            if isinstance(each, FunctionTool)
            else local.logged(conversation, each)
            for each in theirs
        ]
        await conversation.tools_are_ready()
        return [*logged, *ours]
