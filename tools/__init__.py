"""What the tools do. Nothing here knows of MCP, HTTP or the command line."""
