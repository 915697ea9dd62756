"""An agent as an MCP server, on any transport."""
