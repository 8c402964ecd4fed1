"""From the branch's context to messages that any provider accepts.

A fork can fall anywhere, even between a call and its result, and other code may log messages in
the middle of a turn. So each call is paired with a result here, in the same way every time. Between
forks and rewrites, the transcript only grows at the end.
"""

import json
import re
from typing import Any

from ledger import ModelError, RunView
from ledger.agent.data import as_text, compact
from ledger.agent.model import Message, Reply

CHARS_PER_TOKEN = 3
"""On the safe side for prose, and about right for code and JSON."""

_UNANSWERED = "This call has no result on this branch."
_ERASED = "The result of this call is gone. The call may have been made, so do not repeat it."


class Transcript:
    def __init__(self, view: RunView) -> None:
        self._view = view
        logged = view.events(kinds=["appended", "erased"])
        has_gaps = any(each.erased for each in logged)
        self._erased_at = max((each.offset for each in logged if each.kind == "erased"), default=-1)
        """Thinking from before then may hold what was erased."""
        self._unanswered = _ERASED if has_gaps else _UNANSWERED
        self.call_ids: set[str] = set()
        """Those that it has seen. Some may come from a fork's parent, or from an adopted fork."""
        self._withheld: dict[int, Any] = {}
        """Thinking that is not logged, since a redactor would alter it, by its message's offset."""
        # Thinking is bound to all that came before it, so one part that is lost voids the rest.
        messages = [*(each.content for each in logged), *(each for _, each in view.context())]
        is_lost = any(isinstance(each, dict) and each.get("withheld") for each in messages)
        self._whole_from = logged[-1].offset + 1 if is_lost and logged else int(is_lost)
        self._start(0, 0)

    def withhold(self, offset: int, native: Any) -> None:
        self._withheld[offset] = native

    def _start(self, backtracks: int, thinking_from: int) -> None:
        self._backtracks, self._thinking_from = backtracks, thinking_from
        self._offsets: list[int] = []
        """The event of each message that has been read from the context."""
        self.messages: list[Message] = []
        self._open: list[str] = []
        self._held: list[Message] = []
        self.chars = 0

    def follow(self, backtracks: int, thinking_from: int) -> None:
        """Call it only between turns, since it answers every call that is still open."""
        if (backtracks, thinking_from) != (self._backtracks, self._thinking_from):
            self._start(backtracks, thinking_from)
        # The last message is read again. If it has moved, a rewrite or an erasure came between.
        unread = self._view.context(max(0, len(self._offsets) - 1))
        if self._offsets and not (unread and unread.pop(0)[0] == self._offsets[-1]):
            self._start(backtracks, thinking_from)
            unread = self._view.context()
        for offset, message in unread:
            self._offsets.append(offset)
            self._add(offset, message)
            is_ours = isinstance(message, dict) and "sources" in message
            self.chars += len(compact(message)) - (
                len(compact(message["sources"])) if is_ours else 0
            )
        self._close()

    def _add(self, offset: int, logged: Any) -> None:
        if not (isinstance(logged, dict) and "role" in logged):
            logged = {"role": "user", "content": logged}
        content = logged.get("content") or ""
        content = sendable(as_text(content))
        if logged["role"] == "assistant":
            self._close()
            message: dict[str, Any] = {"role": "assistant", "content": content, "tool_calls": []}
            if isinstance(logged.get("turn"), int):
                message["tool_calls"] = logged.get("tool_calls", [])
                native = self._withheld.get(offset, logged.get("native"))
                if native is not None and offset > self._erased_at:
                    is_current = offset >= max(self._thinking_from, self._whole_from)
                    message["native" if is_current else "earlier_native"] = native
            if not self.messages:
                self.messages.append({"role": "user", "content": "Begin."})
            self.messages.append(message)
            self._open = [call["id"] for call in message["tool_calls"]]
            self.call_ids.update(self._open)
        elif logged["role"] == "tool":
            if (id := logged.get("tool_call_id")) in self._open:
                self._open.remove(id)
                self.messages.append(_result(id, content, failed=bool(logged.get("failed"))))
        elif content.strip():
            (self._held if self._open or self._held else self.messages).append(
                {"role": "user", "content": content}
            )

    def _close(self) -> None:
        self.messages += [
            *(_result(id, self._unanswered, failed=True) for id in self._open),
            *self._held,
        ]
        self._open, self._held = [], []


def _result(id: str, content: str, *, failed: bool) -> Message:
    return {"role": "tool", "tool_call_id": id, "content": content, "failed": failed}


def sendable(text: str) -> str:
    """A lone surrogate cannot be sent as UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def message_of(reply: Reply, turn: int, used_ids: set[str]) -> dict[str, Any]:
    """A reply without its thinking. Its calls get ids that are new and that all providers take."""
    calls: dict[str, dict[str, str]] = {}
    for index, call in enumerate(reply.calls):
        id, arguments = str(call.id or ""), call.arguments
        while not re.fullmatch(r"[\w-]{1,40}", id, re.ASCII) or id in used_ids or id in calls:
            id, index = f"c{turn:05}{index:03}", index + 1
        if not isinstance(arguments, str):
            try:
                arguments = json.dumps(arguments, ensure_ascii=False)
            except (TypeError, ValueError) as error:
                raise ModelError(f"The arguments of {call.name!r} are not JSON: {error}") from error
        name = re.sub(r"[^\w-]", "_", str(call.name or "_"), flags=re.ASCII)[:64]
        calls[id] = {"id": id, "name": name, "arguments": sendable(arguments)}
    message = {"role": "assistant", "content": sendable(reply.text), "turn": turn}
    if calls:
        message["tool_calls"] = list(calls.values())
    return message


def tokens_of(reply: Reply, prompt_chars: int) -> int:
    if reply.tokens is not None:
        return reply.tokens
    written = len(reply.text) + sum(len(str(call.arguments)) for call in reply.calls)
    return (prompt_chars + written) // CHARS_PER_TOKEN
