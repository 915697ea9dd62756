"""The MCP client that the analyzer and the gateway share. Importing it loads the MCP SDK.

Make a `Connection` from an `Endpoint`, and pass its `run` method a function that uses the connected client.
"""

from token_budget.sources.live.connection import Connection, ConnectionFailedError, ListKind
from token_budget.sources.live.oauth import stored_sign_in
from token_budget.sources.process import ServerEndedError

__all__ = ["Connection", "ConnectionFailedError", "ListKind", "ServerEndedError", "stored_sign_in"]
