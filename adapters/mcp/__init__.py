"""The MCP proxy. Its interface is the `ledger mcp` command and the policy file."""

from ledger.adapters.extras import require

require("mcp", "mcp")
