"""How MCP messages arrive: over stdio, or over HTTP."""
