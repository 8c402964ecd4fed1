"""The session: the SDK's interface to a run."""

import asyncio
import inspect
from collections.abc import Iterable
from dataclasses import replace
from types import TracebackType
from typing import Any, Self, TypeVar

from agents import Agent, ModelResponse, RunConfig, SessionSettings, TResponseInputItem
from agents.run_config import CallModelData, ModelInputData

from ledger import InvalidValue, Ledger, NotAllowed, Run, Tool
from ledger.adapters.bridge.conversation import Conversation, check_arguments, register_own
from ledger.adapters.openai_agents.history import History
from ledger.adapters.openai_agents.tools import is_nested
from ledger.adapters.openai_agents.wrapping import Wrapper

Context = TypeVar("Context")

_USAGE = "Use Runner.run(session.wrap(agent), ..., session=session, run_config=session.config())."


class LedgerSession:
    """A `Session` that keeps its items in a ledger's run, and lets the model backtrack.

        async with LedgerSession(ledger, "trip") as session:
            agent = session.wrap(agent)
            await Runner.run(agent, prompt, session=session, run_config=session.config())
            await session.run.acommit()

    Args:
        run: A run's name, or an open `Run`, which then stays open when the session closes.

    Attributes:
        run: The `Run`, to commit, backtrack or audit between runs of the agent.
    """

    def __init__(
        self, ledger: Ledger, run: str | Run, *, session_settings: SessionSettings | None = None
    ) -> None:
        check_arguments(ledger, run)
        self._conversation = Conversation(ledger, run)
        self.run = self._conversation.run
        self.session_id, self.session_settings = self.run.name, session_settings
        self._history = History(self._conversation)
        self._wrapper = Wrapper(self._conversation, self._history, self._on_reply)
        self._has_items = self._has_aligned = False

    # What the runner is given.

    def wrap(self, agent: Agent[Context], *, tools: Iterable[Tool] = ()) -> Agent[Context]:
        """A copy of the agent, and of those that it hands off to, whose calls are logged.

        Args:
            tools: A ledger's own tools to offer beside this agent's, such as a `Workspace`'s.
        """
        if not isinstance(agent, Agent):
            raise InvalidValue(f"wrap() takes an Agent, and wraps all its tools, not {agent!r}.")
        return self._wrapper.wrap(agent, register_own(self._conversation.ledger, tools))

    def config(self, base: RunConfig | None = None) -> RunConfig:
        """A `RunConfig` that keeps abandoned branches from the model, and gives it the notices.

        The rest comes from `base`, whose own input filter runs after the ledger's.
        """
        theirs = base.call_model_input_filter if base else None

        async def align(data: CallModelData[Any]) -> ModelInputData:
            if not is_nested():  # An agent inside a tool inherits this configuration.
                if not self._wrapper.made(data.agent):
                    raise NotAllowed(
                        f"The calls of the agent {data.agent.name!r} would not be logged. {_USAGE}"
                    )
                aligned = await self._history.align(data.model_data.input)
                data = replace(data, model_data=replace(data.model_data, input=aligned))
                self._has_aligned = True
            filtered = theirs(data) if theirs else data.model_data
            return await filtered if inspect.isawaitable(filtered) else filtered

        return replace(base or RunConfig(), call_model_input_filter=align)

    async def _on_reply(self, response: ModelResponse) -> None:
        has_aligned, self._has_aligned = self._has_aligned, False
        if not has_aligned:
            raise NotAllowed(f"The model would get no notices, and could not go back. {_USAGE}")
        if not self._has_items:
            raise NotAllowed(f"The conversation would not be logged. {_USAGE}")
        await self._history.replied(response.to_input_items())

    # The `Session` protocol.

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The branch's items with the notices so far, or the last `limit` of them."""
        self._has_items = True
        items = await self._history.read()
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        return items if limit is None or limit < 0 else items[max(len(items) - limit, 0) :]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        self._has_items = True
        await self._history.add(items)

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the last item out of the model's sight. It undoes nothing, and stays in the log."""
        items: list[TResponseInputItem] = await self._history.read()
        if not items:
            return None
        await self.run.arewrite(items[:-1])
        return items[-1]

    async def clear_session(self) -> None:
        """Take every item out of the model's sight. It undoes nothing, and they stay in the log."""
        await self._conversation.open()
        await self.run.arewrite([])

    # Closing.

    def close(self) -> None:
        """Stop being the run's writer. This does not commit the outbox."""
        self._conversation.close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._conversation.close(error)

    async def __aenter__(self) -> Self:
        await self._conversation.open()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await asyncio.to_thread(self._conversation.close, error)
