"""MCP over HTTP, with a key for each agent."""
