"""How the content of an event is declared: its fields, and what may be done to each.

A field with a plain default holds only the ledger's own ids, numbers and words. Any other says
what it holds, and redaction, search and erasure all go by that.
"""

from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields
from enum import Flag, auto
from typing import Any, ClassVar, Self, dataclass_transform


class Handling(Flag):
    SEARCHED = auto()
    """An erasure of a text looks for it here."""
    ERASED = auto()
    """An erasure of the event's call or run takes the event, for this field's sake."""
    REDACTED = auto()
    """It passes through the redact hook as it is logged."""


def _marked(handling: Handling, default: Any) -> Any:
    metadata = {"handling": handling}
    if isinstance(default, list | dict):
        return field(default_factory=type(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def redacted(*, default: Any) -> Any:
    """Users' text that no hook needs, so it can be redacted as well as erased."""
    return _marked(Handling.SEARCHED | Handling.ERASED | Handling.REDACTED, default)


def erased(*, default: Any) -> Any:
    """Users' text that is erased on request, but is not redacted as it is stored.

    An undo or a check may need it exactly. Where none does, the caller redacts it first.
    """
    return _marked(Handling.SEARCHED | Handling.ERASED, default)


def revealing(*, default: Any) -> Any:
    """A digest or a key. It is not users' text, but it could reveal some, so it is erased too."""
    return _marked(Handling.ERASED, default)


def public(*, default: Any) -> Any:
    """A name that holds no secret. It outlives an erasure, unless it is the very text to erase."""
    return _marked(Handling.SEARCHED, default)


@dataclass_transform(
    kw_only_default=True, field_specifiers=(field, redacted, erased, revealing, public)
)
class StoredModel:
    """A dataclass that pydantic validates when it is read from the store.

    The ledger builds these from values that it has checked already, on the path of every call,
    so they are not validated again on the way in.
    """

    _defaults: ClassVar[dict[str, Any]]
    _handling: ClassVar[dict[str, Handling]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` is slow to make one up.
        declared: Any = dataclass(kw_only=True, eq=False, repr=False)(cls)
        cls._defaults = {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(declared)
        }
        cls._handling = {
            each.name: each.metadata["handling"] for each in fields(declared) if each.metadata
        }

    # Written once, since generating these for each kind of event would slow every import.

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(self) is type(other) else NotImplemented

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self.given().items())
        return f"{type(self).__name__}({', '.join(given)})"

    def but(self, **changes: Any) -> Self:
        """`dataclasses.replace`, without its cost."""
        changed = object.__new__(type(self))
        changed.__dict__ = {**self.__dict__, **changes}
        return changed

    def given(self) -> dict[str, Any]:
        defaults = self._defaults
        return {name: value for name, value in vars(self).items() if value != defaults[name]}

    def marked(self, handling: Handling) -> Iterator[tuple[str, Any]]:
        """The fields that are given and need that handling, here or in a model within."""
        for name, value in self.given().items():
            if name in self._handling:
                if handling in self._handling[name]:
                    yield name, value
            elif isinstance(value, StoredModel):
                yield from value.marked(handling)
