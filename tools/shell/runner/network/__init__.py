"""The keeper's part in the network: handing commands' connections to the server."""
