"""LangGraph's serialised bytes as JSON, and back to the same bytes. Nothing is constructed here.

As base64 they would be closed to a reader of the log, to an erasure by text and to redaction.
So msgpack is opened up, extensions included, and each string in it is logged as a string.
Scalars, and maps whose keys are strings, stand for themselves. A list starts with its `Tag`.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import ormsgpack

from ledger.adapters.views.packed import Tag

Blob = tuple[str, bytes]

_LONG_TEXT = 64


class _Extension(NamedTuple):
    code: int
    data: bytes


def unpack(blob: Blob, place: Callable[[str], tuple[int, int]]) -> Any:
    """`place` is given each long text, and says where that is kept."""

    def parse(data: bytes) -> Any:
        value = ormsgpack.unpackb(data, ext_hook=_Extension, option=ormsgpack.OPT_NON_STR_KEYS)
        return convert(value)

    def convert(value: Any) -> Any:
        match value:
            case str():
                return value if len(value) < _LONG_TEXT else [Tag.TEXT.value, *place(value)]
            case dict() if all(type(key) is str for key in value):
                return {key: convert(each) for key, each in value.items()}
            case dict():
                return [Tag.MAP.value, *([convert(k), convert(v)] for k, v in value.items())]
            case _Extension():
                return [Tag.EXTENSION.value, value.code, parse(value.data)]
            case list() | tuple():
                return [Tag.LIST.value, *map(convert, value)]
            case bytes():
                return [Tag.BYTES.value, b64encode(value).decode()]
            case float() if not math.isfinite(value):
                return [Tag.FLOAT.value, repr(value)]
        return value

    kind, data = blob
    if kind == "msgpack":
        with suppress(ValueError):  # Another serialiser's extensions need not be msgpack.
            return parse(data)
    try:
        return [Tag.RAW.value, convert(data.decode())]
    except UnicodeDecodeError:
        return [Tag.RAW.value, convert(data)]


def pack(tree: Any, text_at: Callable[[int, int], str]) -> bytes:
    def dump(node: Any) -> bytes:
        return ormsgpack.packb(convert(node), option=ormsgpack.OPT_NON_STR_KEYS)

    def convert(node: Any) -> Any:
        if type(node) is dict:
            return {key: convert(each) for key, each in node.items()}
        if type(node) is not list:
            return node
        tag, *rest = node
        match tag:
            case Tag.LIST:
                return tuple(map(convert, rest))  # Which can be a key, and is packed the same.
            case Tag.MAP:
                return {convert(key): convert(each) for key, each in rest}
            case Tag.BYTES:
                return b64decode(rest[0], validate=True)
            case Tag.EXTENSION:
                return ormsgpack.Ext(rest[0], dump(rest[1]))
            case Tag.FLOAT:
                return float(rest[0])
            case Tag.TEXT:
                return text_at(*rest)
            case Tag.RAW:
                return raw.encode() if isinstance(raw := convert(rest[0]), str) else raw

    is_raw = type(tree) is list and tree[0] == Tag.RAW
    return bytes(convert(tree)) if is_raw else dump(tree)
