"""One call of a model's, through the ledger and into the framework's tool."""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ledger import Effect, InDoubt, NotApplied, Outcome, PartlyApplied, Run, Status, Tool
from ledger.adapters.bridge.declared import Declared, Errors, entered
from ledger.log.lifecycle import CLEAR_CUT, GOING_WELL

VERDICT_ERRORS = (NotApplied, PartlyApplied, InDoubt)
"""A tool raises these to tell the ledger what it did, so they never reach the framework."""


def call_id(turn: int | str, id: str) -> str:
    """Name a call on its branch.

    Providers reuse their ids from turn to turn, so `turn` must tell the model's replies apart
    and be the same after a resume: the reply's place in the history, or an id stored with it.
    """
    return f"{turn}:{id}"


def provider_id(effect: Effect) -> str:
    """The provider's id for an effect's call, which `call_id` was given."""
    return (effect.call_id or "").partition(":")[2]


@dataclass(frozen=True)
class CallResult:
    """What to give the framework for a call: `value` if it is `fresh`, and otherwise `text`.

    Attributes:
        fresh: The tool ran just now and returned `value`, which is the framework's own object.
        raised: What the tool raised just now, unless it then turned out to have worked.
    """

    outcome: Outcome
    fresh: bool = False
    value: Any = None
    raised: Exception | None = None

    @property
    def text(self) -> str:
        """The outcome in words for the model."""
        return str(self.outcome)

    @property
    def is_error(self) -> bool:
        return self.outcome.status not in GOING_WELL


class _ToolCapture:
    """Keeps what the tool itself returned or raised, since the log holds only JSON."""

    def __init__(self, tool: Tool, keep: Callable[[Any], Any] | None, not_applied: Errors) -> None:
        self._keep = keep
        self._not_applied = not_applied + (tool.not_applied if isinstance(tool, Declared) else ())
        self._returned: list[Any] = []
        self._raised: Exception | None = None

    @contextmanager
    def inside(self, effect: Effect) -> Iterator[None]:
        self._returned, self._raised = [], None
        with entered(effect, self._not_applied):
            try:
                yield
            except Exception as error:
                self._raised = error
                raise

    def returned(self, value: Any) -> Any:
        kept = self._keep(value) if self._keep else value
        self._returned = [value]
        return kept

    def answer(self, outcome: Outcome) -> CallResult:
        # A read whose result the log cannot hold counts as failed, but the agent can still use it.
        if self._returned and outcome.status in CLEAR_CUT:
            return CallResult(outcome, fresh=True, value=self._returned[0])
        return CallResult(
            outcome, raised=None if outcome.status == Status.APPLIED else self._raised
        )


def _with_defaults(tool: Tool, args: Any, schema: Mapping[str, Any] | None) -> Any:
    """A hook may name an argument that the model left to its default."""
    if not (schema and isinstance(tool, Declared)):
        return args
    try:
        given = json.loads(args) if args and isinstance(args, str) else args or {}
    except (ValueError, RecursionError):
        return args  # The ledger will say what is wrong with them.
    if not isinstance(given, Mapping):
        return args
    used, has = tool.schema["properties"], schema.get("properties", {})
    left_out = [name for name in used if name not in given and "default" in has.get(name, ())]
    return {**given, **{name: has[name]["default"] for name in left_out}} if left_out else args


def call(
    run: Run,
    tool: Tool,
    args: Mapping[str, Any] | str | None,
    *,
    call_id: str | None,
    invoke: Callable[[], Any] | None = None,
    schema: Mapping[str, Any] | None = None,
    keep: Callable[[Any], Any] | None = None,
    not_applied: Errors = (),
) -> CallResult:
    """Make a call, or get its logged outcome if it was made before.

    Args:
        invoke: Runs the framework's tool. A ledger's own tool needs none.
        schema: The framework's schema for the tool, which knows the defaults of its arguments.
        keep: Turns what `invoke` returns into the JSON data for the log. If that stands for an
            error, it raises as a tool would.
        not_applied: The framework's exceptions that mean that the tool did nothing.
    """
    capture = _ToolCapture(tool, keep, not_applied)

    def handler(effect: Effect) -> Any:
        assert invoke is not None
        with capture.inside(effect):
            return capture.returned(invoke())

    args = _with_defaults(tool, args, schema)
    return capture.answer(run.call(tool, args, call_id=call_id, handler=invoke and handler))


async def acall(
    run: Run,
    tool: Tool,
    args: Mapping[str, Any] | str | None,
    *,
    call_id: str | None,
    invoke: Callable[[], Awaitable[Any]] | None = None,
    schema: Mapping[str, Any] | None = None,
    keep: Callable[[Any], Any] | None = None,
    not_applied: Errors = (),
) -> CallResult:
    """`call`, for an async framework."""
    capture = _ToolCapture(tool, keep, not_applied)

    async def handler(effect: Effect) -> Any:
        assert invoke is not None
        with capture.inside(effect):
            return capture.returned(await invoke())

    args = _with_defaults(tool, args, schema)
    return capture.answer(await run.acall(tool, args, call_id=call_id, handler=invoke and handler))
