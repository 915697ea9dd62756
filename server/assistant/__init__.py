"""The terminal agent of `workspace-tools ask`."""
