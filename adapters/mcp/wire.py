"""MCP's messages as plain JSON, so that whatever the proxy does not know passes unchanged."""

import json
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


def object_at(data: Json, key: str) -> Json:
    """The object under that key. Whatever else a peer has put there counts as an empty one."""
    return value if isinstance(value := data.get(key), dict) else {}


def params_of(message: Json) -> Json:
    return object_at(message, "params")


def without(data: Json, *keys: str) -> Json:
    return {name: each for name, each in data.items() if name not in keys}


def key_of(id: object) -> str:
    """An id or a token as a key, whatever its type."""
    return json.dumps(id)


@dataclass(frozen=True)
class RpcReply:
    """The answer to a request. `body` is all of it but the id, with a `result` or an `error`."""

    body: Json

    @classmethod
    def saying(cls, text: str, *, is_error: bool = False) -> "RpcReply":
        return cls({"result": {"content": [{"type": "text", "text": text}], "isError": is_error}})

    @classmethod
    def refusing(cls, code: int, text: str) -> "RpcReply":
        return cls({"error": {"code": code, "message": text}})

    def to(self, id: object) -> Json:
        return {"id": id, **self.body}

    def with_result(self, changes: Json) -> "RpcReply":
        return RpcReply(self.body | {"result": self.result | changes})

    @property
    def result(self) -> Json:
        return object_at(self.body, "result")

    @property
    def is_refusal(self) -> bool:
        """It is the protocol's error, or at any rate no result."""
        return bool(self.body.get("error")) or "result" not in self.body

    @property
    def error(self) -> Json:
        return object_at(self.body, "error")

    @property
    def content(self) -> list[Any]:
        return content if isinstance(content := self.result.get("content"), list) else []

    @property
    def tools(self) -> list[Any]:
        return tools if isinstance(tools := self.result.get("tools"), list) else []

    @property
    def blocks(self) -> list[Json]:
        return [each for each in self.content if isinstance(each, dict)]

    @property
    def text(self) -> str:
        return "\n".join(str(e.get("text", "")) for e in self.blocks if e.get("type") == "text")

    @property
    def failure(self) -> str | None:
        """What went wrong, in the server's words, unless it reports a finished success."""
        if self.is_refusal:
            return str(self.error.get("message") or self.body.get("error") or "")
        if (kind := self.result.get("resultType") or "complete") != "complete":
            return f"The server's answer was {json.dumps(kind)}, and not a result."
        return self.text if self.result.get("isError") else None

    @property
    def value(self) -> Any:
        """A tool's result as data. Its text repeats its structured form, so one of them will do."""
        if (structured := self.result.get("structuredContent")) is not None:
            return structured
        if "content" not in self.result and "toolResult" in self.result:  # The first servers'.
            return self.result["toolResult"]
        return self.text if all(each.get("type") == "text" for each in self.blocks) else self.blocks
