"""The host or the server, at the other end of a stream of JSON lines.

The SDK's transports are not used, since they drop whatever their models do not describe.
"""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import anyio

from ledger.adapters.mcp.wire import Json, key_of, params_of

_CLOSED = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)
_plain = json.JSONEncoder(ensure_ascii=False).encode


class _Decimal(float):
    """A number that keeps its spelling, for a float would round a long amount."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def _dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join([f"{_plain(k)}:{_dumps(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_dumps, value)) + "]"
    return value.text if isinstance(value, _Decimal) else _plain(value)


@dataclass
class _Batch:
    """Requests that came in one list, as protocol 2025-03-26 allows. So must their replies."""

    awaited: set[str]
    replies: list[Json] = field(default_factory=list)


class Peer:
    def __init__(
        self, source: AsyncIterable[bytes], write: Callable[[bytes], Awaitable[object]]
    ) -> None:
        self._source = source
        self._batches: dict[str, _Batch] = {}
        # With a queue, messages keep their order, and a peer that is not reading stops nobody.
        self._outgoing = asyncio.Queue[bytes]()
        self._writing = asyncio.create_task(self._write_all(write))
        self._is_closed = False
        self.has_left = False

    async def messages(self) -> AsyncIterator[Json | str]:
        """Each message, with batches taken apart. What is no message comes as text."""
        async for line in self._lines():
            if not (text := line.decode("utf-8-sig", "replace").strip()):
                continue
            try:
                parsed = json.loads(text, parse_float=_Decimal, strict=False)
            except (ValueError, RecursionError):
                parsed = None
            if parsed and isinstance(parsed, list) and all(isinstance(e, dict) for e in parsed):
                batch = _Batch({key_of(e["id"]) for e in parsed if {"id", "method"} <= e.keys()})
                self._batches |= dict.fromkeys(batch.awaited, batch)
            elif isinstance(parsed, dict):
                parsed = [parsed]
            else:
                yield text
                continue
            for message in parsed:
                if message.get("method") == "notifications/cancelled":
                    self._settle(params_of(message).get("requestId"))
                yield message
        self.has_left = True

    async def _lines(self) -> AsyncIterator[bytes]:
        parts: list[bytes] = []
        with suppress(*_CLOSED):
            async for chunk in self._source:
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield b"".join([*parts, end])
                    parts = []
                parts.append(rest)
        yield b"".join(parts)

    def send(self, message: Json) -> bool:
        """Queue it, and say whether the peer was still there."""
        if self._is_closed or self._writing.done():
            return False
        message = {"jsonrpc": "2.0", **message}
        if "method" in message or not self._settle(message.get("id"), message):
            self._put(message)
        return True

    def _settle(self, id: object, *reply: Json) -> bool:
        """Say whether the request was part of a batch."""
        if (batch := self._batches.pop(key_of(id), None)) is None:
            return False
        batch.awaited.remove(key_of(id))
        batch.replies += reply
        if batch.replies and not batch.awaited:
            self._put(batch.replies)
        return True

    def _put(self, value: Json | list[Json]) -> None:
        try:
            text = _dumps(value)
        except RecursionError:  # The parser goes deeper than a Python function can.
            text = _plain(value)
        # UTF-8 has no lone surrogates, and Python's escape for one is also JSON's.
        self._outgoing.put_nowait(text.encode("utf-8", "backslashreplace") + b"\n")

    async def _write_all(self, write: Callable[[bytes], Awaitable[object]]) -> None:
        with suppress(*_CLOSED):
            while line := await self._outgoing.get():
                await write(line)

    async def close(self, seconds: float) -> None:
        """Send what is queued, if the peer takes it in that time."""
        self._is_closed = True
        self._outgoing.put_nowait(b"")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._writing, seconds)
