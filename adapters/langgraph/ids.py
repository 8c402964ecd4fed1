"""The ids of calls. They outlive redaction and erasure, so nothing in them comes from arguments."""

import json
import re
from hashlib import sha256
from typing import NamedTuple

from langchain_core.messages import AnyMessage, ToolCall

_FORM = re.compile(r"([^/]*)/(?:(\w*)\.(\w+)\.(\d+)|\w+):(.*)", re.DOTALL)


class CallId(NamedTuple):
    """The parts of an id.

    Attributes:
        step: Leads back to the checkpoint under which the call was made.
        reply: Stands for the reply that asked for it, if that is in the checkpoint's messages.
        maker: Stands for the node and the tool. It is empty in an id of format 1.
        edits: How many calls had this id before, with other arguments.
        asked: The provider's id.
    """

    step: str
    reply: str
    maker: str
    edits: int
    asked: str

    def __str__(self) -> str:
        return f"{self.step}/{self.reply}.{self.maker}.{self.edits}:{self.asked}"

    @classmethod
    def parse(cls, id: str | None) -> "CallId":
        """The id of a call that the application made itself has no parts."""
        found = _FORM.fullmatch(id or "")
        step, reply, maker, edits, asked = found.groups("") if found else [""] * 5
        return cls(step, reply, maker, int(edits or 0), asked)


def of(step: str, node: str, reply: AnyMessage | None, call: ToolCall, *, own: bool) -> CallId:
    """Where a subgraph has no checkpoints of its `own`, all its replies share one step."""
    maker = _digest([node, call["name"], None if own else reply and reply.id])
    return CallId(step, of_reply(reply) if own and reply else "", maker, 0, call["id"] or "")


def of_reply(reply: AnyMessage) -> str:
    return _digest(reply.id) if reply.id else ""


def of_format_1(step: str, node: str, reply: AnyMessage | None, call: ToolCall) -> str:
    """Only for finding the calls that were logged so. It is a digest of the arguments."""
    digest = _digest([node, reply and reply.id, call["name"], call["args"]])
    return f"{step}/{digest}:{call['id'] or ''}"


def _digest(traits: object) -> str:
    return sha256(json.dumps(traits, sort_keys=True, default=str).encode()).hexdigest()[:12]
