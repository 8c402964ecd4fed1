"""Serialising values, without doing the work again for each message of a long thread.

Nodes edit messages in place. So no message object is kept here, only a copy of its fields.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger.adapters.langgraph.packing import Blob

MAX_LOADED_BYTES = 8 * 2**20
"""For each saver, as serialised. The objects take several times as much."""

_MESSAGES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})
_SCALARS = frozenset({type(None), str, int, float, bool, bytes})
_EMPTY: dict[type, Any] = {dict: {}, list: []}
_set = object.__setattr__


class _NotPlain(Exception):
    """Anything but plain data could change unseen."""


class _Copy(NamedTuple):
    compared: tuple[type[BaseMessage], dict[str, Any], Any]
    """The message's class, its fields and its extra ones."""
    containers: tuple[str, ...]
    fields_set: frozenset[str]
    blob: Blob
    serde: SerializerProtocol

    @classmethod
    def of(cls, value: Any, blob: Blob, serde: SerializerProtocol) -> "_Copy | None":
        if type(value) not in _MESSAGES or value.id is None:
            return None
        fields = value.__dict__.copy()
        containers = tuple([name for name, each in fields.items() if type(each) not in _SCALARS])
        try:
            for name in containers:
                fields[name] = _kept(fields[name])
            compared = type(value), fields, _kept(value.__pydantic_extra__)
        except _NotPlain:
            return None
        return cls(compared, *_shared(containers, *value.__pydantic_fields_set__), blob, serde)

    def message(self) -> BaseMessage:
        """A deep copy, made as unpickling would. Its fields have been validated already."""
        kind, fields, extra = self.compared
        fields = fields.copy()
        for name in self.containers:
            fields[name] = _copied(each) if (each := fields[name]) else each.copy()
        message = kind.__new__(kind)
        _set(message, "__dict__", fields)
        _set(message, "__pydantic_fields_set__", set(self.fields_set))
        _set(message, "__pydantic_extra__", _copied(extra))
        _set(message, "__pydantic_private__", None)
        return message


class Loaded:
    """The messages that a saver has loaded lately, in any thread.

    They are found by their bytes, so one that was erased or changed can never be served.
    """

    def __init__(self) -> None:
        self.by_blob: dict[Blob, _Copy] = {}
        self._size = 0

    def add(self, copy: _Copy) -> None:
        self._size += len(copy.blob[1])
        if self._size > MAX_LOADED_BYTES:
            self.by_blob, self._size = {}, len(copy.blob[1])
        self.by_blob[copy.blob] = copy


class Serialiser:
    """For one thread."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._by_id: dict[str | None, _Copy] = {}

    def dump(self, value: Any, serde: SerializerProtocol) -> Blob:
        """A message is dumped again only if it differs from its copy, which is quicker to check."""
        if type(value) in _MESSAGES and (copy := self._by_id.get(value.id)):
            try:
                if copy.compared == (type(value), value.__dict__, value.__pydantic_extra__):
                    return copy.blob
            except ValueError:  # An array that was put in it since cannot be compared.
                pass
        kind, data = serde.dumps_typed(value)
        blob = kind, bytes(data)  # A bytearray comes back as it is.
        if copy := _Copy.of(value, blob, serde):
            self._by_id[value.id] = copy
        return blob

    def load(self, blob: Blob, serde: SerializerProtocol) -> Any:
        if (copy := self._loaded.by_blob.get(blob)) and copy.serde is serde:
            value = copy.message()
        elif copy := _Copy.of(value := serde.loads_typed(blob), blob, serde):
            self._loaded.add(copy)
        if copy:
            self._by_id[value.id] = copy
        return value


# Copies are never changed, so they share what they can. Each object that they add would bring the
# next full garbage collection nearer, which costs more than a turn.


@lru_cache
def _shared(containers: tuple[str, ...], *names: str) -> tuple[tuple[str, ...], frozenset[str]]:
    return containers, frozenset(names)


def _kept(value: Any) -> Any:
    return _EMPTY[type(value)] if type(value) in _EMPTY and not value else _copied(value)


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()} if value else {}
    if type(value) is list:
        return [_copied(each) for each in value] if value else []
    if type(value) in _SCALARS:
        return value
    raise _NotPlain
