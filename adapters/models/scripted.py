"""A model for tests."""

from collections.abc import Callable, Sequence

from ledger import ModelError
from ledger.agent import Prompt, Reply, ToolCall

Line = str | ToolCall | Sequence[ToolCall] | Reply


class ScriptedModel:
    """Gives these replies in turn. It proves a mechanism, and says nothing about real models.

    Each is text, a `ToolCall`, a list of them, a `Reply`, or a function from the prompt to one of
    those. The run's turn picks it, so a new process that resumes the run goes on in the script.

    Attributes:
        prompts: What this object has been asked.
    """

    def __init__(self, *replies: Line | Callable[[Prompt], Line]) -> None:
        self._replies = replies
        self.prompts: list[Prompt] = []

    def reply(self, prompt: Prompt, /) -> Reply:
        self.prompts.append(prompt)
        if prompt.turn > len(self._replies):
            last = prompt.messages[-1]["content"]
            raise ModelError(f"The script has no reply for turn {prompt.turn}, after: {last}")
        scripted = self._replies[prompt.turn - 1]
        line = scripted(prompt) if callable(scripted) else scripted
        if isinstance(line, Reply):
            return line
        if isinstance(line, str):
            return Reply(line)
        return Reply(calls=[line] if isinstance(line, ToolCall) else line)
