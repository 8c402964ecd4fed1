"""Who is in charge. A backtrack past a handoff gives the conversation back to its source.

Only a handoff can change the runner's agent. So once a turn has had one, `backtrack` is offered
as a handoff, which the model cannot tell from a tool.
"""

from collections.abc import Callable
from typing import Any

from agents import Agent, Handoff, RunContextWrapper

from ledger import Run, TypedEvent
from ledger.adapters.bridge import recent
from ledger.adapters.bridge.conversation import Prompted
from ledger.adapters.openai_agents.history import SessionHistory
from ledger.controls import BacktrackCall


class HandedOff(TypedEvent, kind="ledger.conversation.handed_off"):
    """The agent named `source` has put the one named `target` in charge."""

    source: str
    target: str


class Backtracking(Handoff[Any, Any]):
    answer = ""

    def get_transfer_message(self, agent: object) -> str:
        return self.answer


class Handoffs:
    def __init__(
        self, run: Run, history: SessionHistory, find: Callable[[str], Agent[Any] | None]
    ) -> None:
        """`find` gives the wrapped agent of a name, for a handoff that another process made."""
        self._run, self._history, self._find = run, history, find
        self._sources: dict[int, Agent[Any]] = {}
        self._is_backtracking = False

    def _of_turn(self) -> list[str]:
        """The source of each handoff on the branch since the user's last message."""
        path = recent.back_to(self._run, [str(Prompted.__kind__)])
        handoffs = [e for e in path if e.kind == HandedOff.__kind__ and not e.erased]
        return [HandedOff.from_event(each).source for each in reversed(handoffs)]

    async def log(self, source: Agent[Any], target: Agent[Any]) -> None:
        was_backtrack, self._is_backtracking = self._is_backtracking, False
        if not was_backtrack:
            self._sources[len(self._of_turn())] = source  # Two agents may have one name.
            await self._run.alog(HandedOff(source=source.name, target=target.name))

    def replaces_tool(self, agent: Agent[Any]) -> bool:
        has_it = any(isinstance(each, Backtracking) for each in agent.handoffs)
        return has_it and bool(self._of_turn())

    def offer(self, agent: Agent[Any], may_steer: Callable[[], bool]) -> None:
        """Give the target of a handoff the way back."""
        if any(isinstance(each, Backtracking) for each in agent.handoffs):
            return

        async def backtrack(ctx: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            before = self._of_turn()
            handoff.answer = await self._history.steer(self._history.asked_for(BacktrackCall.name))
            self._is_backtracking = True
            if (kept := len(self._of_turn())) == len(before):
                return agent
            source = self._sources.get(kept)
            is_known = source is not None and source.name == before[kept]
            return (source if is_known else self._find(before[kept])) or agent

        handoff = Backtracking(
            BacktrackCall.name,
            BacktrackCall.description(),
            BacktrackCall.parameters(),
            backtrack,
            agent.name,
            input_filter=lambda data: data,  # In place of the run's own filter.
            nest_handoff_history=False,
            is_enabled=lambda ctx, _: may_steer() and bool(self._of_turn()),
        )
        agent.handoffs.append(handoff)
