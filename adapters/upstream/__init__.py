"""An MCP server as the log sees it, behind the proxy or a framework. No MCP SDK is imported."""
