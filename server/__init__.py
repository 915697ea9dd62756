"""How callers reach the tools: settings, dispatch, transports and the command line."""
