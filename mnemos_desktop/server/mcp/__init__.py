"""The MCP server, on the standard streams."""
