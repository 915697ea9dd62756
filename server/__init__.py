"""How callers reach the tools: settings, dispatch, transports and the command line."""

NAME = "workspace-tools"
VERSION = "0.1.0"
