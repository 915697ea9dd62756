"""The network by host: commands reach only what the user has granted, through a proxy in the server."""
