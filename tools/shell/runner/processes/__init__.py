"""Which processes belong to a command, and what memory and ports they use."""
