"""The reference MCP servers and Codex, which `make test` installs into the venv."""

import shutil
import sys
from pathlib import Path

import pytest

FILESYSTEM = Path(sys.prefix, "node_modules/.bin/mcp-server-filesystem")
MEMORY = FILESYSTEM.with_name("mcp-server-memory")
CODEX = next(Path(sys.prefix).glob("node_modules/@openai/codex-*/vendor/*/bin/codex"), None)
"""The tests' own copy. They never use one that is on the PATH."""
IS_INSTALLED = bool(shutil.which("node") and FILESYSTEM.exists() and MEMORY.exists())
MISSING = (
    "The reference filesystem and memory MCP servers are not installed, so their tests were "
    "skipped. With Node.js and npm, `make test` installs them."
)

needs_node = pytest.mark.skipif(not IS_INSTALLED, reason=MISSING)
