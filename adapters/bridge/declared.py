"""A framework's tool as the ledger knows it.

The framework keeps the code, and a declaration holds only what the ledger must know about it.
So a declaration can be registered before any agent exists, and a worker or a resumed run can
check and undo with it alone.
"""

import difflib
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Self

from ledger import (
    BadArguments,
    Effect,
    InvalidTool,
    Ledger,
    NotAllowed,
    NotApplied,
    Run,
    Snapshot,
    Tool,
)
from ledger.adapters.bridge.senders import ContextGone, Sender, Senders, may_be_sent, run_off_loop
from ledger.controls import Args
from ledger.flow import is_async

logger = logging.getLogger("ledger")

Errors = tuple[type[Exception], ...]
Hook = Callable[..., Any]

OBSERVED = "observed:"
"""Begins the name of a tool that the model's provider calls by itself."""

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
def entered(effect: Effect, not_applied: Errors = ()) -> Iterator[None]:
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


class Declared(Tool):
    """The ledger's side of a tool whose code is a framework's. Make one with `declare`."""

    waits: bool
    """Whether a call may be sent later, from its logged arguments."""
    adopted = False
    """Whether an agent with a tool of this name has been seen."""
    senders: Senders

    def replace(self, *, name: str | None = None, **options: Any) -> Self:
        copy = super().replace(name=name, **options)
        copy.senders = self.senders
        copy.waits = self.waits or copy.outbox or bool(options.get("approval"))
        return copy

    def with_defaults(self, args: Args, schema: Mapping[str, Any]) -> Args:
        """A hook may name an argument that the model left to its default in this schema."""
        try:
            given = self.validate(args or {}).values
        except BadArguments:
            return args  # The ledger will say what is wrong with them.
        used, has = self.schema["properties"], schema.get("properties", {})
        left_out = [name for name in used if name not in given and "default" in has.get(name, ())]
        return given | {name: has[name]["default"] for name in left_out} if left_out else args

    def _deliver(self, effect: Effect, declared: Callable[[], Any] | None) -> Any:
        """Send it outside its call: as that call would have, or else by the `declared` hook."""
        if (sender := self.senders.find(effect)) is None:
            if declared is None:
                raise ContextGone(
                    f"The turn that called {self.name} is not in this process's memory, and "
                    "another turn's tool could act for someone else."
                )
            with entered(effect):
                return declared()
        return self._deliver_by(sender, effect, declared)

    async def _deliver_by(
        self, sender: Sender, effect: Effect, declared: Callable[[], Any] | None
    ) -> Any:
        try:
            result = await sender.run(effect, entered(effect))
        except ContextGone:
            if declared is None:
                raise
            with entered(effect):
                result = await run_off_loop(declared)
        self.senders.drop(effect)
        return result


def _delivering(tool: Callable[[], Declared], send: Hook | None) -> Hook:
    """The tool's function. It asks the ledger for the effect, and for whatever `send` takes."""

    def deliver(*, _effect: Effect, **given: Any) -> Any:
        return tool()._deliver(_effect, send and partial(send, **given))

    async def adeliver(*, _effect: Effect, **given: Any) -> Any:
        with entered(_effect):
            return await deliver(_effect=_effect, **given)

    # A plain `send` stays in its caller's thread, to which its deps may be bound.
    function: Hook = adeliver if send is None or is_async(send) else deliver
    theirs = inspect.signature(send).parameters.values() if send else ()
    ours = inspect.signature(deliver).parameters["_effect"]
    vars(function)["__signature__"] = inspect.Signature(
        sorted([*theirs, ours], key=lambda e: e.kind)
    )
    return function


def declare(
    name: str,
    /,
    *,
    undo: Hook | None = None,
    check: Hook | None = None,
    check_undo: Hook | None = None,
    prepare: Hook | None = None,
    send: Hook | None = None,
    **options: Any,
) -> Declared:
    """Say what the framework's tool of this name does. Give the result to `Ledger(tools=...)`.

    Args:
        undo, check, check_undo, prepare: Hooks, as for `@tool`. Each takes whichever of the
            tool's arguments it names, as JSON data, and `effect`.
        send: A hook that does the tool's work once the turn that called it is gone, as it is in
            a worker or after a restart.
        options: Those of `@tool`, such as `read_only`, `outbox`, `not_applied` and `snapshot`.
    """
    if not isinstance(name, str):
        raise InvalidTool(f"declare() takes the name that the model calls a tool by, not {name!r}.")
    if name.startswith(OBSERVED):
        options = _for_observed(name, options | {"prepare": prepare, "send": send})
    hooks = {"prepare": prepare, "check": check, "undo": undo, "check_undo": check_undo}

    # The real schema comes with the agent. Until then, the tool has the arguments that are used.
    users = [*hooks.values(), send, options.get("target"), options.get("approval")]
    used = [name for each in users for name in _used_by(each)]
    if isinstance(snapshot := options.get("snapshot"), Snapshot):
        given_a_value = (
            name for each in (snapshot.write, snapshot.shows) for name in _used_by(each)
        )
        used += [*_used_by(snapshot.read), *(name for name in given_a_value if name != "value")]
    schema = {"type": "object", "properties": {name: {} for name in used}}

    if send is not None:
        Tool.from_schema(name, schema, send)  # This checks it as any hook is checked.
    made: Declared = Declared.from_schema(name, schema, _delivering(lambda: made, send), **options)
    made.senders = Senders()
    made.waits = made.outbox or bool(options.get("approval"))
    for role, hook in hooks.items():
        if hook is not None:
            getattr(made, role)(hook)
    return made


def _for_observed(name: str, options: dict[str, Any]) -> dict[str, Any]:
    for each in ("outbox", "approval", "once", "idempotent", "snapshot", "prepare", "send"):
        if options.pop(each, None):
            raise InvalidTool(
                f"The provider calls {name} before Ledger hears of it, so {each}= cannot work. "
                "Drop it, or connect the agent to that server itself."
            )
    return options | {"repeatable": True}  # To refuse it would only keep it out of the audit.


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


def adopt(ledger: Ledger, name: str, schema: Mapping[str, Any] | None = None) -> Declared:
    """The ledger's tool for a framework's: as it was declared, or else irreversible.

    The declaration is checked against `schema`, the JSON schema of the tool's arguments.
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


def release(run: Run, since: int) -> None:
    """Let go of the context of the run's effects that will not be sent any more.

    Of those that had failed or were in doubt, only what has changed `since` an offset is looked at.
    """
    kept = [each.senders for each in run.tools.values() if isinstance(each, Declared)]
    changed = cache(lambda: {each.effect for each in run.view.events(since)})
    for senders in kept:
        for id, offset, is_unsent in senders.of_run(run.name):
            outcome = run.view.outcome(offset) if is_unsent or id in changed() else None
            if outcome and outcome.effect and not may_be_sent(outcome.effect):
                senders.drop(outcome.effect)
