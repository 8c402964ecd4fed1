"""`Snapshot`: a tool's prepare, checks and undo, derived from reading and writing one value."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ledger.errors import InDoubt, NotApplied, UndoConflict
from ledger.flow import Flow, Invoke, Returned, run_async, run_blocking
from ledger.log import codec
from ledger.log.effect import Effect
from ledger.log.lifecycle import Status
from ledger.tool.hooks import Hook

Arguments = dict[str, Any]
Step = Callable[[Arguments, Effect], Flow[Any]]


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Gives a tool an undo that puts one value back, unless it has changed since.

    Each function may be async, and takes any of the tool's arguments by name, as a hook does.

    Attributes:
        read: Returns all that the tool may change, as JSON data.
        write: Also takes `value`, which `read` once returned, and puts that in place.
        shows: Also takes `value`, and says whether that is the tool's work. It is asked when a
            reply was lost. Without it, a change counts if it holds one of the arguments.
    """

    read: Callable[..., Any]
    write: Callable[..., Any]
    shows: Callable[..., Any] | None = None


class DerivedHooks:
    """They keep `{"before": ..., "after": ...}` as `effect.saved`."""

    def __init__(self, snapshot: Snapshot, tool: str, names: Collection[str]) -> None:
        def hook(role: str, *more: str) -> Hook:
            return Hook(getattr(snapshot, role), f"The {role} of {tool}", [*names, *more])

        self._read, self._write = hook("read"), hook("write", "value")
        self._shows = hook("shows", "value") if snapshot.shows else None
        self._is_async = any(e and e.is_async for e in (self._read, self._write, self._shows))
        self.keys = self._read.named
        """The arguments that say which value it is."""
        steps: dict[str, Step] = {
            "prepare": self._prepare,
            "check": self._check,
            "undo": self._undo,
            "check_undo": self._check_undo,
            "preview_undo": self._must_write,
        }
        self.by_role = {role: _as_hook(step, self._is_async) for role, step in steps.items()}

    def around(self, call: Hook) -> Hook:
        """The tool, followed by a read of what it left."""

        def step(args: Arguments, effect: Effect) -> Flow[Any]:
            result = yield from _run(call, args, effect)
            try:
                after = yield from self._now(args, effect)
            except Exception:  # The tool has succeeded all the same. Its undo will say why not.
                return result
            _save_after(effect, after)
            return result

        return _as_hook(step, self._is_async or call.is_async)

    def _now(self, args: Arguments, effect: Effect) -> Flow[Any]:
        return codec.loads(
            codec.encode((yield from _run(self._read, args, effect)), "What it read")
        )

    def _prepare(self, args: Arguments, effect: Effect) -> Flow[Any]:
        return {"before": (yield from self._now(args, effect))}

    def _check(self, args: Arguments, effect: Effect) -> Flow[Any]:
        saved, now = effect.saved, (yield from self._now(args, effect))
        if "after" in saved:  # A reconciliation is asking.
            if now != saved["after"]:
                raise UndoConflict("Its target has changed since.")
            return effect.result
        if now == saved["before"]:
            raise NotApplied("Its target is as it was before.")
        if self._shows:
            own = [bool((yield from _run(self._shows, args | {"value": now}, effect)))]
        else:
            given = [value for name, value in effect.args.items() if name not in self.keys]
            own = [_holds(given, old, new) for old, new in _changes(saved["before"], now)]
        if not any(own):
            raise InDoubt(
                "Its target has changed, and nothing shows that this call did that. "
                "Snapshot(shows=...) can tell."
            )
        if all(own):  # Or else an undo would take someone else's change with it.
            _save_after(effect, now)
        return None

    def _must_write(self, args: Arguments, effect: Effect) -> Flow[bool]:
        before, now = effect.saved["before"], (yield from self._now(args, effect))
        # A balance that is back where it was has been spent, and not put right.
        moved = _changes(before, effect.saved.get("after", before))
        was_tried = any(each.status == Status.UNDO_IN_DOUBT for each in effect.history)
        if now == before and (was_tried or not any(_are_numbers(*each) for each in moved)):
            return False
        if "after" not in effect.saved:
            raise UndoConflict("What it left is not known, so nothing was touched.")
        if now != effect.saved["after"]:
            raise UndoConflict("Its target has changed since, so nothing was touched.")
        return True

    def _undo(self, args: Arguments, effect: Effect) -> Flow[None]:
        try:
            must_write = yield from self._must_write(args, effect)
        except NotApplied:
            raise
        except Exception as error:
            raise NotApplied(f"Its target could not be read: {error!r}", retry=True) from error
        if must_write:
            yield from _run(self._write, args | {"value": effect.saved["before"]}, effect)

    def _check_undo(self, args: Arguments, effect: Effect) -> Flow[None]:
        if (now := (yield from self._now(args, effect))) == effect.saved["before"]:
            return
        if "after" in effect.saved and now == effect.saved["after"]:
            raise NotApplied("Its target is as the call left it.")
        raise InDoubt("Its target is neither as the call found it nor as the call left it.")


def _run(hook: Hook, args: Arguments, effect: Effect) -> Flow[Any]:
    returned: Returned = yield Invoke(hook.bind(lambda: args, lambda: effect), hook.is_async)
    if returned.error is not None:
        raise returned.error
    return returned.value


def _as_hook(step: Step, is_async: bool) -> Hook:
    def plain(ledger_effect: Effect, **args: Any) -> Any:
        return run_blocking(step(args, ledger_effect))

    async def awaited(ledger_effect: Effect, **args: Any) -> Any:
        return await run_async(step(args, ledger_effect))

    return Hook(awaited if is_async else plain, "A snapshot's hook", ())


def _save_after(effect: Effect, after: Any) -> None:
    resources = effect._hook_resources("saved")
    resources.resaved = resources.store(effect.saved | {"after": after}, "saved", exact=True)


def _changes(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    """The smallest parts that differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() | new.keys():
            yield from _changes(old.get(key), new.get(key))
    elif old != new:
        yield old, new


def _holds(given: list[Any], old: Any, new: Any) -> bool:
    """Whether an argument is newly in the value, or is the amount by which a number moved."""
    had, has = list(_leaves(old)), list(_leaves(new))
    is_number = _are_numbers(old, new)
    return any(
        has.count(each) != had.count(each) or (is_number and each in (new - old, old - new))
        for each in _leaves(given)
        if each is not None and (each in has or isinstance(old, list) or is_number)
    )


def _are_numbers(*values: Any) -> bool:
    return all(type(each) in (int, float) for each in values)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value
