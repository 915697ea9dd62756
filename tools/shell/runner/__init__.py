"""The two small processes behind every command on Linux and macOS.

The keeper sets the sandbox up and stays outside it. The runner, its child, is confined once and starts the shells.
They use the standard library only, and get their code from the server's memory: see `tools.shell.posix.connection`.
"""
