"""The session: the SDK's interface to a run."""

import asyncio
import copy
from collections.abc import Iterable
from typing import Any, Self, TypeVar

from agents import (
    Agent,
    ModelResponse,
    RunConfig,
    RunHooks,
    SessionSettings,
    TResponseInputItem,
)

from ledger import InvalidValue, Ledger, NotAllowed, Run, Tool
from ledger.adapters.bridge.conversation import Conversation
from ledger.adapters.bridge.options import (
    USUAL_CONTROLS,
    check_arguments,
    choose_controls,
    register_own,
)
from ledger.adapters.openai_agents.history import SessionHistory, without_old_notices
from ledger.adapters.openai_agents.running import CheckingHooks, Items, RunnerOptions, filtering
from ledger.adapters.openai_agents.tools import is_nested
from ledger.adapters.openai_agents.wrapping import AgentWrapper

Context = TypeVar("Context")

_USAGE = "Use Runner.run(session.wrap(agent), ..., **session.options())."


class LedgerSession:
    """A `Session` that keeps its items in a ledger's run, and lets the model backtrack.

        async with LedgerSession(ledger, "trip") as session:
            await Runner.run(session.wrap(agent), prompt, **session.options())
            await session.run.acommit()

    Args:
        run: A run's name, or an open `Run`, which then stays open when the session closes.
        controls: Which of "checkpoint", "backtrack" and "commit" the model is offered.

    Attributes:
        run: The `Run`, to commit, backtrack or audit between runs of the agent.
    """

    def __init__(
        self,
        ledger: Ledger,
        run: str | Run,
        *,
        controls: Iterable[str] = USUAL_CONTROLS,
        session_settings: SessionSettings | None = None,
    ) -> None:
        check_arguments(ledger, run)
        self._conversation = Conversation(ledger, run, choose_controls(controls))
        self.run = self._conversation.run
        self.session_id, self.session_settings = self.run.name, session_settings
        self._history = SessionHistory(self._conversation)
        self._wrapper = AgentWrapper(self._conversation, self._history, self._on_reply)
        self._has_aligned = self._is_for_runner = False

    # What the runner is given.

    def wrap(self, agent: Agent[Context], *, tools: Iterable[Tool] = ()) -> Agent[Context]:
        """A copy of the agent, and of those that it hands off to, whose calls are logged.

        Args:
            tools: A ledger's own tools to offer beside this agent's, such as a `Workspace`'s.
        """
        if not isinstance(agent, Agent):
            raise InvalidValue(f"wrap() takes an Agent, and wraps all its tools, not {agent!r}.")
        return self._wrapper.wrap(agent, register_own(self._conversation.ledger, tools))

    def options(
        self, *, run_config: RunConfig | None = None, hooks: RunHooks[Any] | None = None
    ) -> RunnerOptions:
        """The runner's `session`, `run_config` and `hooks`, to be passed with `**`.

        They keep abandoned branches from the model, give it the notices, and stop an agent that
        is not wrapped. Your own configuration and hooks go in here, and still apply.
        """
        session = copy.copy(self)
        session._is_for_runner = True
        return {
            "session": session,
            "run_config": filtering(run_config, self._align),
            "hooks": CheckingHooks(hooks, self._check_wrapped),
        }

    def _check_wrapped(self, agent: Agent[Any]) -> None:
        if not self._wrapper.made(agent):
            raise NotAllowed(
                f"The calls of the agent {agent.name!r} would not be logged. {_USAGE} Restore a "
                "RunState with the wrapped agent too."
            )

    async def _align(self, agent: Agent[Any], items: Items) -> Items:
        if is_nested(self._conversation):  # An agent inside a tool inherits the configuration.
            return items
        self._check_wrapped(agent)
        aligned = await self._history.align(items)
        self._has_aligned = True
        return aligned

    async def _on_reply(self, response: ModelResponse) -> None:
        if is_nested(self._conversation):
            return
        has_aligned, self._has_aligned = self._has_aligned, False
        if not has_aligned:
            raise NotAllowed(f"The conversation would not be logged. {_USAGE}")
        await self._history.replied(response.to_input_items())

    # The `Session` protocol.

    def _check_caller(self, wrapper: object) -> None:
        """Only a runner passes a `wrapper`, and it must use the copy that `options()` gives."""
        if wrapper is not None and not self._is_for_runner:
            raise NotAllowed(
                f"With session= alone, the agent's calls would not be logged. {_USAGE}"
            )

    async def get_items(self, limit: int | None = None, *, wrapper: object = None) -> Items:
        """The branch's items with the notices so far, or the last `limit` of them."""
        self._check_caller(wrapper)
        items = await self._history.read()
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        return items if limit is None or limit < 0 else items[max(len(items) - limit, 0) :]

    async def add_items(self, items: Items, *, wrapper: object = None) -> None:
        self._check_caller(wrapper)
        await self._history.add(items)

    async def pop_item(self, *, wrapper: object = None) -> TResponseInputItem | None:
        """Take the last item out of the model's sight. It undoes nothing, and stays in the log."""
        self._check_caller(wrapper)
        items: Items = await self._history.read()
        if not items:
            return None
        await self.run.arewrite(without_old_notices(items[:-1]))
        return items[-1]

    async def clear_session(self, *, wrapper: object = None) -> None:
        """Take every item out of the model's sight. It undoes nothing, and they stay in the log."""
        self._check_caller(wrapper)
        await self._conversation.open()
        await self.run.arewrite([])

    # Closing.

    def close(self) -> None:
        """Stop being the run's writer. This does not commit the outbox."""
        self._conversation.close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._conversation.close(error)

    async def __aenter__(self) -> Self:
        await self._conversation.open()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await asyncio.to_thread(self._conversation.close, error)
