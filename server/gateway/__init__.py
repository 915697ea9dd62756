"""Other MCP servers behind four small tools."""
