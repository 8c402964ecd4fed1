"""Applications' own events: typed, versioned, and folded with their own reducers."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ledger.errors import InvalidValue, UnknownEvent
from ledger.log import codec
from ledger.log.events import Entry, unknown
from ledger.log.replay import Replay

T = TypeVar("T")
E = TypeVar("E", bound="TypedEvent")


class TypedEvent(BaseModel):
    """The base of an application's events, which `run.log` writes and `run.fold` reads.

        class Spent(TypedEvent, kind="shop.spent", version=2, rewinds=False):
            cents: int

            @classmethod
            def upcast(cls, version, data):
                return {"cents": round(data["dollars"] * 100)}

    `kind` needs a dot and may not start with `ledger.`, which keeps it apart from the ledger's own.
    An event that `rewinds` (the default) belongs to its branch; any other counts for the whole run.
    """

    model_config = ConfigDict(frozen=True)

    __kind__: ClassVar[str | None] = None
    __version__: ClassVar[int] = 1
    __rewinds__: ClassVar[bool] = True

    def __init_subclass__(
        cls, *, kind: str | None = None, version: int = 1, rewinds: bool = True
    ) -> None:
        super().__init_subclass__()
        if kind is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+)+", kind, re.ASCII):
            raise InvalidValue(
                f"The kind of {cls.__name__} must be a dotted name such as 'myapp.scored', "
                f"not {kind!r}."
            )
        if kind and kind.startswith("ledger.") and not cls.__module__.startswith("ledger."):
            raise InvalidValue(
                f"Kinds that start with 'ledger.' are the ledger's own. Give {cls.__name__} one "
                "such as 'myapp.scored'."
            )
        if type(version) is not int or not 0 < version < 2**15:
            raise InvalidValue(f"The version of {cls.__name__} must be a whole number from 1.")
        cls.__kind__, cls.__version__, cls.__rewinds__ = kind, version, rewinds

    @classmethod
    def upcast(cls, version: int, data: dict[str, Any]) -> dict[str, Any]:
        """Turn the data of `version` into that of the next. It is called once for each step."""
        return data


def kind_of(event_type: object) -> str:
    if isinstance(event_type, type) and issubclass(event_type, TypedEvent) and event_type.__kind__:
        return event_type.__kind__
    raise InvalidValue(
        f"{event_type!r} is not a type of event. Declare one as "
        "`class Scored(TypedEvent, kind='myapp.scored')`."
    )


def encode(event: TypedEvent) -> str:
    name = type(event).__name__
    kind_of(type(event))
    try:
        text = codec.encode(event.model_dump(mode="json", round_trip=True), name)
        loaded = _validate(type(event), json.loads(text))
    except InvalidValue:
        raise
    except ValueError as error:
        raise InvalidValue(f"{name} cannot be stored as JSON: {error}") from error
    for field in type(event).model_fields:
        if getattr(loaded, field) != getattr(event, field):
            raise InvalidValue(
                f"{name}.{field} would not come back equal from JSON. Give it a more exact type."
            )
    return text


def fold(
    replay: Replay,
    types: type[E] | Iterable[type[E]],
    reducer: Callable[[T, E], T],
    initial: T,
    at: str | int | None,
) -> T:
    """Reduce the events of these types: those on the path to `at`, and all that never rewind."""
    listed: Sequence[type[E]] = [types] if isinstance(types, type) else list(types)
    by_kind = {kind_of(each): each for each in listed}
    head = replay.head if at is None else replay.locate(at)
    path = {entry.offset for entry in replay.tree.only_on(head, 0)}
    for entry in replay.entries.copy():
        if (
            entry.kind in by_kind
            and entry.content
            and (entry.offset in path or not entry.on_branch)
        ):
            initial = reducer(initial, decode(by_kind[entry.kind], entry))
    return initial


def decode(event_type: type[E], entry: Entry) -> E:
    if entry.version > event_type.__version__:
        raise unknown(entry)
    data = json.loads(entry.content or "{}")
    for version in range(entry.version, event_type.__version__):
        data = event_type.upcast(version, data)
    try:
        return _validate(event_type, data)
    except ValidationError as error:
        raise UnknownEvent(
            f"The event at offset {entry.offset} ({entry.kind!r}, version {entry.version}) does "
            f"not fit {event_type.__name__}. Raise that class's version, and convert the old "
            f"data in its upcast(). {error}"
        ) from error


def _validate(event_type: type[E], data: Any) -> E:
    return event_type.model_validate(data, strict=False, by_name=True)
