"""MCP's messages as plain JSON, so that whatever the proxy does not know passes unchanged."""

import json
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

Json = dict[str, Any]


class _Sink(Protocol):
    async def send(self, item: SessionMessage, /) -> None: ...


class Peer:
    """The host or the server, at the other end of one of the SDK's transports."""

    def __init__(self, source: AsyncIterable[SessionMessage | Exception], sink: _Sink) -> None:
        self._source, self._sink = source, sink
        self.has_left = False

    async def messages(self) -> AsyncIterator[Json]:
        with suppress(anyio.ClosedResourceError):
            async for item in self._source:
                if isinstance(item, SessionMessage):  # The transport has reported any other.
                    yield item.message.model_dump(by_alias=True, exclude_unset=True)
        self.has_left = True

    async def send(self, message: Json) -> bool:
        """Send it, and say whether the peer was still there."""
        parsed = jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        try:
            await self._sink.send(SessionMessage(parsed))
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            return False
        return True


@dataclass(frozen=True)
class RpcReply:
    """The answer to a request: a `result`, or else the protocol's `error`."""

    result: Json
    error: Json | None = None

    @classmethod
    def saying(cls, text: str, *, is_error: bool = False) -> "RpcReply":
        return cls({"content": [{"type": "text", "text": text}], "isError": is_error})

    @classmethod
    def refusing(cls, code: int, text: str) -> "RpcReply":
        return cls({}, {"code": code, "message": text})

    def to(self, id: object) -> Json:
        return {"id": id, "error": self.error} if self.error else {"id": id, "result": self.result}

    @property
    def blocks(self) -> list[Json]:
        content = self.result.get("content")
        return [e for e in content if isinstance(e, dict)] if isinstance(content, list) else []

    @property
    def text(self) -> str:
        return "\n".join(str(e.get("text", "")) for e in self.blocks if e.get("type") == "text")

    @property
    def failure(self) -> str | None:
        """What went wrong, in the server's words, unless it reports a finished success."""
        if self.error:
            return str(self.error["message"])
        if (kind := self.result.get("resultType", "complete")) != "complete":
            return f"The server's answer was {json.dumps(kind)}, and not a result."
        return self.text if self.result.get("isError") else None

    @property
    def value(self) -> Any:
        """A tool's result as data. Its text repeats its structured form, so one of them will do."""
        if (structured := self.result.get("structuredContent")) is not None:
            return structured
        return self.text if all(each.get("type") == "text" for each in self.blocks) else self.blocks
