"""The first phase of a call: finding its tool, and checking and redacting its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ledger.engine.session import Session
from ledger.errors import InvalidTool
from ledger.log import codec
from ledger.tool.arguments import BadArguments, ValidArguments, as_json
from ledger.tool.declare import Tool, register
from ledger.tool.hooks import Hook


@dataclass(frozen=True)
class Call:
    """What a caller asked for, once it is validated.

    Attributes:
        tool: None if no tool has that name.
        hook: The function to enter: the caller's handler, or else the tool's own.
        problem: Why the call cannot be made, in words for the model.
        args: The validated arguments, with their defaults.
        logged: The same, as the log will keep them.
        given: The arguments as the caller wrote them, redacted as `logged` is.
        asked: A digest of `given`, if a replay could not be recognised by `logged` alone.
        sources: The events that the arguments were copied from.
        redoes: The effect that it makes again.
    """

    name: str
    tool: Tool | None
    hook: Hook | None
    problem: str | None
    args: Any
    logged: Any
    given: Any
    asked: str | None
    call_id: str | None
    again: bool
    sources: tuple[tuple[int, int], ...]
    redoes: str | None = None
    origin: int | None = None
    after: tuple[str, ...] | None = None
    decided_at: int | None = None


def validate(
    session: Session,
    tool: Tool | str,
    args: object,
    *,
    call_id: str | None = None,
    again: bool = False,
    handler: Callable[..., Any] | None = None,
    sources: tuple[tuple[int, int], ...] = (),
) -> Call:
    """A programmer's mistake raises. A model's becomes the call's `problem`."""
    services = session.services
    call_id = call_id if call_id is None else codec.check_text(call_id, "call_id")
    if not isinstance(tool, str):
        register(services.tools, tool)
    name = tool[: codec.MAX_NAME_CHARS] if isinstance(tool, str) else tool.name
    known, redactor = services.tools.get(name), services.store.redactor
    acting = session.tool(name)
    hook = _hook_for(acting, handler) if acting else None

    valid = raw = problem = None
    try:
        if known and isinstance(args, ValidArguments):
            valid, raw = known.validate(args).values, args._given
        else:
            valid = raw = as_json({} if args is None else args)
            valid = known._arguments.normalise(raw) if known else raw
    except BadArguments as error:
        problem = f"Bad arguments for {name}. {error}"
    if known is None:
        name = redactor.text(name) if redactor else name
        names = ", ".join(sorted(services.tools)) or "none"
        problem = f"There is no tool {codec.quote(name)}. The tools are: {names}."

    logged, given = valid, raw
    is_held = known and session.replay.profile.forks and not known.read_only
    if redactor and not (known and (known._rereads_arguments or is_held) and not problem):
        logged, given = redactor.value(valid), redactor.value(raw)

    # A default may differ each time, so a replay is also recognised by what was given. But
    # `redact` may recognise a secret only once it is validated, and a digest would give it away.
    may_hold_secret = logged != valid and given == raw
    asked = codec.digest_of(given) if call_id and given != logged and not may_hold_secret else None
    return Call(name, acting, hook, problem, valid, logged, given, asked, call_id, again, sources)


def _hook_for(tool: Tool, handler: Callable[..., Any] | None) -> Hook:
    if handler is not None:
        return Hook(handler, f"The handler of {tool.name}", tool._arguments.names)
    if "call" not in tool._hooks:
        raise InvalidTool(f"{tool.name} has no handler of its own. Pass run.call a handler=.")
    return tool._hooks["call"]
