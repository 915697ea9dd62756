"""The one list of what is protected in a workspace. The file tools, the sandboxes and snapshots all read it."""
