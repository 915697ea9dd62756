"""The least that a server on the Python SDK's defaults can be: the yardstick for start-up time."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("one-tool")


@server.tool()
def echo(text: str) -> str:
    """Returns the text."""
    return text


if __name__ == "__main__":
    server.run()
