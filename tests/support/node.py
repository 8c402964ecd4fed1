"""The reference MCP servers that run on Node, which `make test` installs into the venv."""

import shutil
import sys
from pathlib import Path

import pytest

FILESYSTEM = Path(sys.prefix, "node_modules/.bin/mcp-server-filesystem")
MEMORY = FILESYSTEM.with_name("mcp-server-memory")
IS_INSTALLED = bool(shutil.which("node") and FILESYSTEM.exists() and MEMORY.exists())
MISSING = (
    "The reference filesystem and memory MCP servers are not installed, so their tests were "
    "skipped. With Node.js and npm, `make test` installs them."
)

needs_node = pytest.mark.skipif(not IS_INSTALLED, reason=MISSING)
