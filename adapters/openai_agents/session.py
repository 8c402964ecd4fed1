"""The session: the SDK's interface to a run."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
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
from ledger.adapters.bridge.conversation import conversation_for
from ledger.adapters.bridge.options import (
    USUAL_CONTROLS,
    check_arguments,
    choose_controls,
    register_own,
)
from ledger.adapters.bridge.waiting import WAIT_SECONDS
from ledger.adapters.openai_agents.guardrails import watched
from ledger.adapters.openai_agents.history import SessionHistory, without_old_notices
from ledger.adapters.openai_agents.running import CheckingHooks, Items, RunnerOptions, filtering
from ledger.adapters.openai_agents.tools import is_nested
from ledger.adapters.openai_agents.wrapping import AgentWrapper

Context = TypeVar("Context")

_USAGE = "Use Runner.run(session.wrap(agent), ..., **session.options())."


@dataclass
class _Progress:
    """How far the runner has got. A session shares this with the copies that it gives runners."""

    is_new_turn: bool = False
    """It has started on new input, and the model has not yet replied."""


class LedgerSession:
    """A `Session` that keeps its items in a ledger's run, and lets the model backtrack.

        async with LedgerSession(ledger, "trip") as session:
            await Runner.run(session.wrap(agent), prompt, **session.options())
            await session.run.acommit()

    Args:
        run: A run's name, or an open `Run`, which then stays open when the session closes.
        controls: Which of "checkpoint", "backtrack" and "commit" the model is offered.
        wait: Seconds to wait for another session on that run to close, before `RunBusy`.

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
        wait: float = WAIT_SECONDS,
    ) -> None:
        check_arguments(ledger, run)
        chosen = choose_controls(controls)
        self._conversation, self._is_inside = conversation_for(ledger, run, chosen, wait)
        self.run = self._conversation.run
        self.session_id, self.session_settings = self.run.name, session_settings
        self._history = SessionHistory(self._conversation)
        self._wrapper = AgentWrapper(
            self._conversation, self._history, self._on_reply, self._on_block
        )
        self._has_aligned = self._is_for_runner = False
        self._progress = _Progress()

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
        self._begin_run(is_new_turn=False)  # So it stays for a `RunState`, which goes on with one.
        config = filtering(run_config, self._align)
        config = replace(
            config,
            input_guardrails=watched(config.input_guardrails, self._on_block),
            output_guardrails=watched(config.output_guardrails, self._on_block),
        )
        # Under a limit, any callback would stop the runner from mending the cut.
        settings = (self.session_settings or SessionSettings()).resolve(config.session_settings)
        if config.session_input_callback is None and settings.limit is None:
            config.session_input_callback = self._history.without_echo
        hooks = CheckingHooks(hooks, self._check_wrapped, self._log_handoff)
        return {"session": session, "run_config": config, "hooks": hooks}

    def _begin_run(self, *, is_new_turn: bool) -> None:
        if not is_nested(self._conversation):
            self._conversation.is_blocked, self._progress.is_new_turn = False, is_new_turn

    async def _log_handoff(self, source: Agent[Any], target: Agent[Any]) -> None:
        if not is_nested(self._conversation):
            await self._wrapper.handoffs.log(source, target)

    async def _on_block(self, guardrail: str) -> None:
        conversation = self._conversation
        # Until the model replies, a turn has staged nothing, and its message may not be logged.
        if is_nested(conversation) or not self._progress.is_new_turn:
            reason = f"The guardrail {guardrail!r} blocked its turn."
            await conversation.block(reason, since=self._history.answered_at())
        else:
            conversation.is_blocked = True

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
        items = response.to_input_items()
        if not is_nested(self._conversation):
            has_aligned, self._has_aligned = self._has_aligned, False
            if not has_aligned:
                raise NotAllowed(f"The conversation would not be logged. {_USAGE}")
            self._progress.is_new_turn = False
            await self._history.replied(items)
        await self._history.observe(items)

    # The `Session` protocol.

    def _check_caller(self, wrapper: object) -> None:
        """Only a runner passes a `wrapper`, and it must use the copy that `options()` gives."""
        if wrapper is not None and not self._is_for_runner:
            raise NotAllowed(
                f"With session= alone, the agent's calls would not be logged. {_USAGE}"
            )

    def _is_for_subagent(self, wrapper: object) -> bool:
        """The messages of an agent inside one of the run's tools are not the run's history."""
        return wrapper is not None and is_nested(self._conversation)

    async def get_items(self, limit: int | None = None, *, wrapper: object = None) -> Items:
        """The branch's items with the notices so far, or the last `limit` of them."""
        self._check_caller(wrapper)
        if self._is_for_subagent(wrapper):
            return []
        if wrapper is not None:  # A runner reads the session once, as it starts on new input.
            self._begin_run(is_new_turn=True)
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        return await self._history.read(None if limit is None or limit < 0 else limit)

    async def add_items(self, items: Items, *, wrapper: object = None) -> None:
        self._check_caller(wrapper)
        if not self._is_for_subagent(wrapper):
            await self._history.add(items)

    async def pop_item(self, *, wrapper: object = None) -> TResponseInputItem | None:
        """Take the last item out of the model's sight. It undoes nothing, and stays in the log."""
        self._check_caller(wrapper)
        items: Items = [] if self._is_for_subagent(wrapper) else await self._history.read()
        if not items:
            return None
        await self.run.arewrite(without_old_notices(items[:-1]))
        return items[-1]

    async def clear_session(self, *, wrapper: object = None) -> None:
        """Take every item out of the model's sight. It undoes nothing, and they stay in the log."""
        self._check_caller(wrapper)
        await self._conversation.open()
        if not self._is_for_subagent(wrapper):
            await self._history.clear()

    # Closing.

    def close(self) -> None:
        """Stop being the run's writer. This does not commit the outbox."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not self._is_inside:
            self._conversation.close(error)

    async def __aenter__(self) -> Self:
        await self._conversation.open()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not self._is_inside:
            await self._conversation.aclose(error)
