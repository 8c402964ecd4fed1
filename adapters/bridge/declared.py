"""A framework's tool as the ledger knows it.

The framework keeps the code, and a declaration holds only what the ledger must know about it.
So a declaration can be registered before any agent exists, and a worker or a resumed run can
check and undo with it alone.
"""

import asyncio
import difflib
import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from ledger import BadArguments, Effect, InvalidTool, Ledger, NotAllowed, NotApplied, Tool
from ledger.controls import Args

logger = logging.getLogger("ledger")

Errors = tuple[type[Exception], ...]
Hook = Callable[..., Any]
Send = Callable[[Effect], Any]


_CURRENT = ContextVar[Effect]("ledger_current_effect")


def current_effect() -> Effect:
    """Inside a framework's tool: its effect, whose `key` a check can later look for."""
    try:
        return _CURRENT.get()
    except LookupError:
        raise NotAllowed(
            "current_effect() works only inside a tool that a ledger adapter is calling."
        ) from None


@contextmanager
def entered(effect: Effect, not_applied: Errors) -> Iterator[None]:
    """Surrounds a framework's tool. It sets `current_effect`, and maps errors to `NotApplied`."""
    token = _CURRENT.set(effect)
    try:
        yield
    except NotApplied:
        raise
    except not_applied as error:
        raise NotApplied(": ".join(filter(None, [type(error).__name__, str(error)]))) from error
    finally:
        _CURRENT.reset(token)


@dataclass
class _Sender:
    send: Send
    owes: set[str] = field(default_factory=set)
    """The ids of the unsent effects for which it is kept after its agent has finished."""


class Declared(Tool):
    """The ledger's side of a tool whose code is a framework's. Make one with `declare`."""

    not_applied: Errors
    waits: bool
    """Whether a call may be sent later, from its logged arguments."""
    adopted = False
    """Whether an agent with a tool of this name has been seen."""
    _senders: dict[str | None, _Sender]

    def replace(self, *, name: str | None = None, **options: Any) -> Self:
        copy = super().replace(name=name, **options)
        copy.not_applied, copy._senders = self.not_applied, self._senders
        copy.waits = self.waits or copy.outbox or bool(options.get("approval"))
        return copy

    def has_agent_for(self, run: str) -> bool:
        """Whether an agent in this process can still send the tool's calls for that run."""
        return run in self._senders

    def with_defaults(self, args: Args, schema: Mapping[str, Any]) -> Args:
        """A hook may name an argument that the model left to its default in this schema."""
        try:
            given = self.validate(args or {}).values
        except BadArguments:
            return args  # The ledger will say what is wrong with them.
        used, has = self.schema["properties"], schema.get("properties", {})
        left_out = [name for name in used if name not in given and "default" in has.get(name, ())]
        return given | {name: has[name]["default"] for name in left_out} if left_out else args

    async def _send(self, effect: Effect) -> Any:
        """Send it outside its call: from the outbox, after an approval, or again by its key."""
        sender = self._senders.get(effect.run) or self._senders.get(None)
        if sender is None:
            raise NotApplied(
                f"No agent with the tool {self.name} is at work on this run here. It waits for "
                "one. To let a worker send it, declare it with send=.",
                retry=True,
            )
        with entered(effect, self.not_applied):
            if inspect.iscoroutinefunction(sender.send):
                result = await sender.send(effect)
            else:
                result = await asyncio.to_thread(sender.send, effect)
        if sender.owes == {effect.id} and self._senders.get(effect.run) is sender:
            self._senders.pop(effect.run, None)
        sender.owes.discard(effect.id)
        return result


def declare(
    name: str,
    /,
    *,
    undo: Hook | None = None,
    check: Hook | None = None,
    check_undo: Hook | None = None,
    prepare: Hook | None = None,
    send: Hook | None = None,
    not_applied: type[Exception] | Sequence[type[Exception]] = (),
    **options: Any,
) -> Declared:
    """Say what the framework's tool of this name does. Give the result to `Ledger(tools=...)`.

    Args:
        undo, check, check_undo, prepare: Hooks, as for `@tool`. Each takes whichever of the
            tool's arguments it names, as JSON data, and `effect`.
        send: A hook that does the tool's work where there is no agent, as in a worker.
        not_applied: Exceptions that the tool raises only when it has done nothing.
        options: Those of `@tool`, such as `read_only`, `outbox`, `target` and `approval`.
    """
    if not isinstance(name, str):
        raise InvalidTool(f"declare() takes the name that the model calls a tool by, not {name!r}.")
    errors = tuple(not_applied) if isinstance(not_applied, list | tuple) else (not_applied,)
    kinds = tuple(e for e in errors if isinstance(e, type) and issubclass(e, Exception))
    if kinds != errors:
        raise InvalidTool(f"not_applied= of {name} takes exception classes, not {not_applied!r}.")
    hooks = {"prepare": prepare, "check": check, "undo": undo, "check_undo": check_undo}

    # The real schema comes with the agent. Until then, the tool has the arguments that are used.
    users = [*hooks.values(), send, options.get("target"), options.get("approval")]
    schema = {"type": "object", "properties": {n: {} for each in users for n in _used_by(each)}}

    async def by_the_agent(effect: Effect) -> Any:
        return await made._send(effect)

    made = Declared.from_schema(name, schema, send or by_the_agent, **options)
    made.not_applied, made._senders = kinds, {}
    made.waits = made.outbox or bool(options.get("approval"))
    for role, hook in hooks.items():
        if hook is not None:
            getattr(made, role)(hook)
    return made


def _used_by(user: object) -> list[str]:
    """The arguments that a hook or a `target` names."""
    if not callable(user):
        names = user if isinstance(user, list | tuple) else [user]
        return [each for each in names if isinstance(each, str)]
    return [
        each.name
        for each in inspect.signature(user).parameters.values()
        if each.name not in ("args", "effect")
        and each.kind != each.VAR_KEYWORD
        and each.annotation not in (Effect, "Effect")
    ]


def adopt(
    ledger: Ledger,
    name: str,
    schema: Mapping[str, Any] | None = None,
    *,
    send: Send | None = None,
    run: str | None = None,
) -> Declared:
    """The ledger's tool for a framework's: as it was declared, or else irreversible.

    Args:
        schema: The JSON schema of its arguments, to check the declaration against.
        send: Runs the tool on `effect.args` when there is no call to run it in, and returns JSON
            data. It is a plain function or a coroutine function.
        run: The one run that `send` is for, if it holds anything of that run's. See `detach`.
    """
    if name not in ledger.tools:
        _warn_of_near_misses(ledger, name)
        blank = declare(name)
        with suppress(InvalidTool):  # Another thread has just done the same.
            ledger.register(blank)
    tool = ledger.tools[name]
    if not isinstance(tool, Declared):
        raise InvalidTool(
            f"The agent and the ledger each have a tool of their own named {name!r}. Rename one, "
            f"or describe the agent's with declare({name!r}, ...)."
        )
    if schema is not None and not schema.get("additionalProperties"):
        has = schema.get("properties", {})
        for each in tool.schema["properties"].keys() - has.keys():
            raise InvalidTool(
                f"The declaration of {name} uses {each!r}, which is not one of its arguments "
                f"({', '.join(has) or 'it has none'})."
            )
    if send is not None:
        tool._senders[run] = _Sender(send)
    tool.adopted = True
    return tool


def _warn_of_near_misses(ledger: Ledger, name: str) -> None:
    """Warn of a likely typo. It is no error, since the declaration may be for another agent."""
    for each in list(ledger.tools.values()):
        if isinstance(each, Declared) and not each.adopted:
            is_near = difflib.SequenceMatcher(None, name.lower(), each.name.lower()).ratio() > 0.85
            if is_near or name.endswith(each.name):
                logger.warning(
                    "The tool %r is not declared, so it runs at once and cannot be undone. If "
                    "declare(%r) is meant for it, correct that name.",
                    name,
                    each.name,
                )


def detach(ledger: Ledger, run: str, effects: Iterable[Effect] = ()) -> None:
    """Forget each `send` that was given for this run, once it has sent what it has to.

    So the application can commit, or a person approve, after the agent has left.

    Args:
        effects: The run's effects.
    """
    unsent = [each for each in effects if each.status.is_unsent]
    for tool in list(ledger.tools.values()):
        if isinstance(tool, Declared) and (sender := tool._senders.get(run)):
            sender.owes = {each.id for each in unsent if each.tool == tool.name}
            if not sender.owes:
                tool._senders.pop(run, None)
