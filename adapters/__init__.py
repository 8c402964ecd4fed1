"""What faces outward: frameworks, models, the MCP proxy, the command and the viewer."""
