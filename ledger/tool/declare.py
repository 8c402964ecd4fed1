"""Declaring tools. A mistake in a declaration is an error here, long before any call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack, overload

from ledger.errors import InvalidTool
from ledger.flow import is_async
from ledger.log import codec
from ledger.log.effect import Effect
from ledger.tool.arguments import (
    BadArguments,
    Json,
    SchemaArguments,
    SignatureArguments,
    ValidArguments,
    as_json,
)
from ledger.tool.hooks import Hook
from ledger.tool.options import ToolOptions, check_destination, check_options
from ledger.tool.snapshot import DerivedHooks

F = TypeVar("F", bound=Callable[..., Any])


class Tool:
    """A function that agents call through `run.call`. Make one with `@tool`.

    `name`, `description` and `schema` are what a model needs to know of it.
    """

    def __init__(
        self,
        name: str,
        arguments: SchemaArguments,
        function: Callable[..., Any] | None,
        options: ToolOptions,
    ) -> None:
        check_options(name, options)
        self.name = self._first_name = name
        self.description = options.get("description", "")
        self.read_only = options.get("read_only", False)
        self.outbox = options.get("outbox", False)
        self.ordered = options.get("ordered", True)
        self.destination = options.get("destination")
        if isinstance(self.destination, str):
            check_destination(self.destination, name)
        self.lock = options.get("lock")
        self.once = options.get("once", False)
        self.repeatable = options.get("repeatable", False)
        self.idempotent = options.get("idempotent", False)
        self.lag = options.get("lag", 30)
        self.attempts = options.get("attempts", 3)
        self.decision = options.get("decision", False)
        self.poll = options.get("poll")
        self.failure, self.as_text = options.get("failure"), options.get("as_text")
        self.not_applied = options.get("not_applied")
        self.not_applied_if = options.get("not_applied_if")
        self.copies = options.get("copies")
        self.undo_within = options.get("undo_within")
        for option in ("failure", "as_text", "not_applied_if"):
            if (given := getattr(self, option)) and is_async(given):
                raise InvalidTool(
                    f"{option}= of {name} must be a plain function, not an async one."
                )

        self._arguments, self._options = arguments, options
        self._hooks: dict[str, Hook] = {}
        if function is not None:
            self._hooks["call"] = Hook(function, name, arguments.names)
        elif self.outbox or options.get("approval"):
            raise InvalidTool(f"{name} is delivered after its call, so it needs its own handler.")

        snapshot = options.get("snapshot")
        self._derived = DerivedHooks(snapshot, name, arguments.names) if snapshot else None
        self._hooks |= self._derived.by_role if self._derived else {}

        target = options.get("target") or (self._derived.keys if self._derived else ())
        approval = options.get("approval", False)
        self._approval = self._plain("approval", approval) if callable(approval) else approval
        self.may_need_approval = bool(approval)
        self._target = self._plain("target", target) if callable(target) else self._named(target)

    @classmethod
    def from_schema(
        cls,
        name: str,
        schema: Mapping[str, Any],
        handler: Callable[..., Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> Self:
        """Wrap a framework's tool. The handler takes `args`, or arguments by name, like a hook.

        Without one, each `run.call` must bring a `handler=`. Unless a `target` is given, the
        repeat guard takes calls with equal arguments for calls on one target.
        """
        if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
            raise InvalidTool(f"The schema of {name} must be the JSON schema of an object.")
        return cls(name, SchemaArguments(codec.clone(dict(schema))), handler, options)

    def replace(self, *, name: str | None = None, **options: Unpack[ToolOptions]) -> Self:
        """A copy with the same hooks, and another name or other options, such as `approval`."""
        function = self._hooks["call"].function if "call" in self._hooks else None
        copy = type(self)(name or self.name, self._arguments, function, self._options | options)
        copy._first_name = self._first_name
        for role, hook in self._hooks.items():
            if role != "call" and not (self._derived and role in self._derived.by_role):
                copy._attach(role, hook.function)
        return copy

    def _wrap(self, role: str, decorator: Callable[[Any], Callable[..., Any]]) -> Self:
        """A copy in which the function ("call") or one hook, such as "undo", is decorated.

        Arguments are passed by name, so the decorator should use `functools.wraps`.
        """
        if role not in self._hooks:
            known = ", ".join(self._hooks) or "none"
            raise InvalidTool(f"{self.name} has no {role!r} to wrap. It has: {known}.")
        copy, function = self.replace(), decorator(self._hooks[role].function)
        copy._hooks[role] = Hook(function, f"The {role} of {self.name}", self._arguments.names)
        return copy

    def validate(self, args: Mapping[str, Any] | str | ValidArguments) -> ValidArguments:
        """Check a call's arguments, or their JSON text, and fill in the defaults.

        Nothing is called or logged. `BadArguments` says what is wrong, in words for a model.
        """
        if not isinstance(args, ValidArguments):
            return ValidArguments(self._arguments.normalise(given := as_json(args)), given, self)
        if args._tool is not self:
            raise BadArguments(f"They were validated for {args._tool!r}, not for {self!r}.")
        return args

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments."""
        schema: Json = codec.clone(self._arguments.schema)
        return schema

    @property
    def undoable(self) -> bool:
        return "undo" in self._hooks

    def prepare(self, function: F) -> F:
        """Runs just before the first attempt. What it returns is kept as `effect.saved`."""
        return self._attach("prepare", function)

    def check(self, function: F) -> F:
        """Asks the destination about a doubt. Returns the result, or raises `NotApplied`."""
        return self._attach("check", function)

    def undo(self, function: F) -> F:
        """Reverses the effect. Raises `UndoConflict` if the target has changed since."""
        return self._attach("undo", function)

    def check_undo(self, function: F) -> F:
        """Asks the destination about a doubtful undo. Returns, or raises `NotApplied`."""
        return self._attach("check_undo", function)

    def preview_undo(self, function: F) -> F:
        """Ends as the undo would, and writes nothing. It may return what the undo would restore."""
        return self._attach("preview_undo", function)

    def redo(self, function: F) -> F:
        """Runs in place of the tool when an undone effect, `effect.original`, is redone."""
        return self._attach("redo", function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.read_only and "call" in self._hooks:
            return self._hooks["call"].function(*args, **kwargs)
        raise InvalidTool(
            f"Calling {self.name} directly would leave no record. "
            f"Use run.call({self.name}, {{...}}) instead."
        )

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _attach(self, role: str, function: F) -> F:
        if self.read_only:
            raise InvalidTool(f"{self.name} is read-only, so it has no use for .{role}. Drop one.")
        if role in ("check_undo", "preview_undo", "redo") and not self.undoable:
            raise InvalidTool(
                f"{self.name} has no undo for .{role}. Declare @{self.name}.undo first."
            )
        if role in self._hooks:
            source = ", from its snapshot=" if self._derived and role != "redo" else ""
            raise InvalidTool(f"{self.name} has a .{role} already{source}. Keep one of the two.")
        self._hooks[role] = Hook(function, f"The {role} of {self.name}", self._arguments.names)
        return function

    def _plain(self, option: str, function: Callable[..., Any]) -> Hook:
        hook = Hook(function, f"The {option} function of {self.name}", self._arguments.names)
        if hook.is_async:
            raise InvalidTool(f"The {option} function of {self.name} cannot be async.")
        return hook

    def _named(self, target: str | Sequence[str]) -> list[str]:
        names: list[str] = codec.one_or_several(target)
        for name in names:
            if name not in self._arguments.names:
                raise InvalidTool(
                    f"The target of {self.name}, {name!r}, is not one of its arguments "
                    f"({', '.join(self._arguments.names) or 'it has none'})."
                )
        return names

    # What the engine asks of a tool about one call.

    def _in_fork(self, fork: str) -> "Tool":
        """The kit's tool for the fork's copy, with the name and options that this one was given."""
        assert self.copies is not None
        own = self.copies.tool_in(fork, self._first_name)
        keeps = ("approval", "outbox", "once", "description", "attempts", "undo_within")
        options: Any = {key: value for key, value in self._options.items() if key in keeps}
        return own.replace(name=self.name, **options | {"copies": self.copies})

    def _hook_to_send(self, *, is_redo: bool) -> Hook | None:
        return self._hooks.get("redo" if is_redo and "redo" in self._hooks else "call")

    def _ask(self, hook: Hook, args: Json, effect: Callable[[], Effect]) -> Any:
        try:
            answer = hook.bind(lambda: self._arguments.load(args), effect)()
            return list(answer) if inspect.isgenerator(answer) else answer
        except Exception as error:
            raise BadArguments(str(error) or type(error).__name__) from error

    def _needs_approval(self, args: Json, effect: Callable[[], Effect]) -> bool:
        rule = self._approval
        return bool(self._ask(rule, args, effect)) if isinstance(rule, Hook) else rule

    def _targets(self, args: Json, effect: Callable[[], Effect]) -> tuple[str, ...]:
        if not isinstance(self._target, Hook):
            values = ((name, args.get(name)) for name in self._target)
            return tuple(
                f"{k}:{v if isinstance(v, str) else codec.canonical(v)}" for k, v in values
            )
        found = self._ask(self._target, args, effect)
        names = codec.one_or_several(found)
        if found is None or not all(isinstance(name, str) for name in names):
            raise InvalidTool(
                f"The target function of {self.name} must return a string or several, "
                f"not {found!r}."
            )
        return tuple(dict.fromkeys(names))

    @property
    def _rereads_arguments(self) -> bool:
        """A delivery, resend, check or undo may have to take them from the log."""
        waits = self.outbox or self._approval or self.idempotent
        return bool(waits or self.undoable or "check" in self._hooks) and not self.read_only

    def _undone_by(self, args: Json, unique: str) -> str | None:
        """What its undo finds a call by: the effect itself, or else the arguments that it takes."""
        if (undo := self._hooks.get("undo")) is None or undo.takes_effect:
            return unique if undo else None
        return codec.digest_of(
            {name: args.get(name) for name in undo.named} if undo.named else args
        )

    def _scope(self, args: Json) -> str | None:
        """The repeat guard's target for a call that declares none."""
        if self.repeatable:
            return None
        if isinstance(self._arguments, SignatureArguments):
            return f"tool {self.name}"
        return f"tool {self.name} {codec.digest_of(args)}"


def register(tools: dict[str, Tool], tool: Tool) -> None:
    if not isinstance(tool, Tool):
        raise InvalidTool(f"{tool!r} is not a tool. Decorate it with @tool.")
    if tools.setdefault(tool.name, tool) is not tool:
        raise InvalidTool(
            f"Two different tools are named {tool.name!r}, and the log knows a tool by its name. "
            "Give one of them another name=."
        )


@overload
def tool(
    function: Callable[..., Any], /, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a function, plain or async, into a tool. Its signature gives the arguments' schema.

    Args:
        name: Defaults to the function's name.
        description: Defaults to its docstring.
        read_only: It changes nothing, so it is logged but is not an effect.
        outbox: Stage it until `run.commit()`.
        ordered: False lets it be delivered without waiting for earlier writes.
        destination: The system that it acts on, or a function of `deps` that names it. Its
            effects are delivered, checked and undone only there. It must hold no secret.
        target: What it touches: argument names, or a function that returns canonical names.
        lock: A target that it keeps to itself while it runs, without claiming to change it.
        once: Allow one effect for each target in a run, or with "ledger" in all runs.
        repeatable: Skip the repeat guard.
        idempotent: The destination honours `effect.key`, always or for this long.
        lag: Seconds for which a lost request may still land.
        attempts: The most tries in one call or recovery.
        approval: Wait for a person: always, or when this function returns true.
        not_applied: Exception types, or a function of the exception, that mean "did nothing".
            They add to the ledger's. `()` takes none, not even those.
        not_applied_if: A function that says when a result means the same.
        snapshot: How to read and write what it changes. Its checks and undo are derived from that.
        undo_within: How long after it happened its undo may be tried.
        copies: Gives each fork a private copy of what it acts on.
        decision: An `Agent` sets a checkpoint before it.
        poll: It watches a real process. An `Agent` lets it repeat, this many seconds apart.
        as_text: Puts a result into words for the model, in place of its JSON.
        failure: Tells an `Agent` that a result, such as a non-zero exit, is a failure.
    """

    def declare(function: Callable[..., Any]) -> Tool:
        if not callable(function) or isinstance(function, Tool):
            raise InvalidTool(f"@tool goes on a function, not {function!r}. Options are keywords.")
        title = name or getattr(function, "__name__", repr(function))
        described: ToolOptions = {"description": inspect.getdoc(function) or ""}
        made = Tool(title, SignatureArguments(function, title), function, described | options)
        made.__doc__, made.__module__ = made.description, function.__module__
        return made

    return declare if function is None else declare(function)
