"""All that this adapter uses of pydantic-ai beyond its public interface, checked on import."""

from typing import Any

from ledger.extras import private_names, require

require("pydantic_ai", "pydantic-ai")

with private_names("pydantic-ai-slim", oldest="2.82", newest="2.85"):
    from pydantic_ai.toolsets import ToolsetTool
    from pydantic_ai.toolsets.combined import _CombinedToolsetTool

    _ = _CombinedToolsetTool.__dataclass_fields__["source_tool"]


def original_of(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """The tool as its own toolset gave it, before that was combined with others."""
    while source := getattr(tool, "source_tool", None):
        tool = source
    return tool
