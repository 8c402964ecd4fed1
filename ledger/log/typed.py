"""Applications' own events: typed, versioned, and folded with their own reducers."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ledger.errors import InvalidValue, UnknownEvent
from ledger.log import codec
from ledger.log.events import Event, unknown
from ledger.log.replay import Replay

T = TypeVar("T")
E = TypeVar("E", bound="TypedEvent")


class TypedEvent(BaseModel):
    """The base of an application's events, which `run.log` writes and `run.fold` reads.

        class Paid(TypedEvent, kind="shop.paid", version=2, rewinds=False):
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

    def to_content(self) -> dict[str, Any]:
        """The JSON data to log. Override it to store less, such as only what is not a default."""
        name, data = type(self).__name__, self.model_dump(mode="json", round_trip=True)
        loaded = _validate(type(self), json.loads(codec.encode(data, name)))
        for field in type(self).model_fields:
            if getattr(loaded, field) != getattr(self, field):
                raise InvalidValue(
                    f"{name}.{field} would not come back equal from JSON. "
                    "Give it a more exact type."
                )
        return data

    @classmethod
    def from_event(cls, event: Event) -> Self:
        """Read a logged event of this kind, and upcast it if it is of an older version."""
        if not isinstance(event, Event) or event.kind != kind_of(cls) or event.erased:
            raise InvalidValue(
                f"{cls.__name__} is read from an Event of the kind {cls.__kind__!r} that is not "
                f"erased, not from {event!r:.200}."
            )
        if event.version > cls.__version__:
            raise unknown(event)
        data = event.content if event.version == cls.__version__ else codec.clone(event.content)
        for version in range(event.version, cls.__version__):
            data = cls.upcast(version, data)
        try:
            return _validate(cls, data)
        except ValidationError as error:
            raise UnknownEvent(
                f"The event at offset {event.offset} ({event.kind!r}, version {event.version}) "
                f"does not fit {cls.__name__}. Raise that class's version, and convert the old "
                f"data in its upcast(). {error}"
            ) from error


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
        return codec.encode(event.to_content(), name)
    except InvalidValue:
        raise
    except ValueError as error:
        raise InvalidValue(f"{name} cannot be stored as JSON: {error}") from error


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
    if origin := replay.forked_from():
        initial = fold(origin[0], listed, reducer, initial, origin[1])
    head = replay.head if at is None else replay.locate(at)
    path = {entry.offset for entry in replay.tree.only_on(head, 0)}
    for entry in replay.entries[:]:
        counts = entry.offset in path or not entry.on_branch
        if counts and entry.kind in by_kind and entry.content:
            initial = reducer(initial, by_kind[entry.kind].from_event(Event._of(entry)))
    return initial


def _validate(event_type: type[E], data: Any) -> E:
    return event_type.model_validate(data, strict=False, by_name=True)
