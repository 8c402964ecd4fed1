"""What a host sends to its hook."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ledger.adapters.hosts.hosts import Host

MAX_OUTPUT_CHARS = 4000


class HostEvent(BaseModel):
    """Hosts add fields all the time, so those that are not here are passed over."""

    hook_event_name: str
    session_id: str = Field(min_length=1, max_length=200)
    cwd: Path | None = None
    agent_id: str | None = None
    source: Any = None
    prompt: str = ""
    last_assistant_message: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    parent_tool_use_id: str | None = None
    tool_response: Any = None
    error: Any = None

    def run_name(self, host: Host) -> str:
        return f"{host.name}-{self.session_id}"

    @property
    def tool(self) -> str:
        """Its name as a ledger's tool may have it."""
        return re.sub(r"[^\w.-]", "_", self.tool_name)[:120] or "unnamed"

    @property
    def args(self) -> dict[str, Any]:
        return self.tool_input if isinstance(self.tool_input, dict) else {"input": self.tool_input}

    @property
    def output(self) -> str:
        """The start and the end of what a call said. The host keeps the whole of it."""
        match self.error or self.tool_response:
            case {"stdout": str(out), "stderr": str(errors)}:
                text = out + errors
            case str(text):
                pass
            case other:
                text = "" if other is None else json.dumps(other, ensure_ascii=False)
        half = MAX_OUTPUT_CHARS // 2
        return text if len(text) <= MAX_OUTPUT_CHARS else f"{text[:half]}\n[…]\n{text[-half:]}"

    @property
    def goes_on(self) -> bool:
        """Claude Code answers at once for a command that it has put in the background."""
        said = self.tool_response if isinstance(self.tool_response, dict) else {}
        is_background = said.get("backgroundTaskId") or self.args.get("run_in_background") is True
        return not self.error and bool(is_background or self.tool_name == "Monitor")
