"""What the ready-made tools share."""

import functools
import inspect
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from ledger import BlobMissing, Effect, InDoubt, InvalidTool, NotApplied, Tool, UndoConflict

COPY_MISSING = "The saved copy is missing from the ledger, so nothing was touched."


class Kit:
    """Some tools that belong together. Give `.tools` to the ledger, or pick one by name."""

    tools: list[Tool]

    def __getitem__(self, name: str) -> Tool:
        for each in self.tools:
            if each.name == name:
                return each
        names = ", ".join(each.name for each in self.tools)
        raise InvalidTool(f"This {type(self).__name__} has no tool {name!r}. It has: {names}.")


def is_settled(effect: Effect) -> bool:
    """If a check gets a settled effect, a reconciliation is asking, and nothing may be changed."""
    return not effect.status.is_doubtful


def check_positive(most: float = math.inf, /, **settings: object) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not (isinstance(value, int | float) and 0 < value <= most):
            limit = "" if most == math.inf else f" and at most {most:,}"
            raise InvalidTool(f"{name}= must be a number above 0{limit}, not {value!r}.")


def given_destination(destination: str | os.PathLike[str] | None) -> str | None:
    """A kit's `destination=`, checked. A path is normalised to match the one in the log."""
    if isinstance(destination, os.PathLike):
        return os.path.abspath(os.path.expanduser(destination))  # noqa: PTH100, PTH111
    if not (destination is None or (isinstance(destination, str) and destination)):
        raise InvalidTool("destination= takes a name, such as the one that `ledger show` prints.")
    return os.path.normpath(destination) if destination and destination[0] == "/" else destination


@contextmanager
def failure_is_doubt() -> Iterator[None]:
    """For a check's own set-up, where `NotApplied` would be taken for its verdict on the effect."""
    try:
        yield
    except NotApplied as error:
        raise InDoubt(str(error)) from None


def read_copy(digest: str, effect: Effect) -> bytes:
    """A blob that an undo is about to restore from."""
    try:
        data = effect.get_blob(digest)
    except BlobMissing:
        raise UndoConflict(COPY_MISSING) from None
    if sha256(data).hexdigest() != digest:
        raise UndoConflict("The saved copy in the ledger is damaged, so nothing was touched.")
    return data


def read_capture(effect: Effect) -> Any:
    """What a tool kept for its undo as it ran: JSON in the blob that its result names."""
    if not (isinstance(effect.result, dict) and "capture" in effect.result):
        raise UndoConflict("What it changed was never captured. Reverse it by hand.")
    return json.loads(read_copy(effect.result["capture"], effect))


def wrap_function(
    function: Callable[..., Any], body: Callable[[Callable[..., Any], Effect], Any], *supplied: str
) -> Callable[..., Any]:
    """A tool or hook with the signature of a user's function, that runs `body(call, effect)`.

    `call` is the function with its arguments in place, apart from those that `body` supplies.
    """
    if not callable(function) or isinstance(function, Tool):
        raise InvalidTool(f"Expected a function, not {function!r}. Options are keywords.")
    name = getattr(function, "__name__", repr(function))
    if inspect.iscoroutinefunction(function):
        raise InvalidTool(f"{name} cannot be async. Async runs call a plain function in a thread.")
    signature = inspect.signature(function)
    for each in supplied:
        if each not in signature.parameters:
            raise InvalidTool(f"{name} must take a parameter named `{each}`.")

    @functools.wraps(function)
    def wrapper(*, ledger_effect: Effect, **arguments: Any) -> Any:
        return body(functools.partial(function, **arguments), ledger_effect)

    own = inspect.Parameter("ledger_effect", inspect.Parameter.KEYWORD_ONLY, annotation=Effect)
    kept = [each for each in signature.parameters.values() if each.name not in supplied]
    parameters = sorted([*kept, own], key=lambda each: each.kind)
    vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
    return wrapper
