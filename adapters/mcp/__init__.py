"""The MCP proxy. Its interface is the `ledger mcp` command, the policy file and `ServerTools`."""

from ledger.extras import require

require("mcp", "mcp")

from ledger.adapters.mcp.kit import ServerTools  # noqa: E402

__all__ = ["ServerTools"]
