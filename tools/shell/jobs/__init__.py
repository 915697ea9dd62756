"""A command from its start to its end: its timeout, its input, and when a call on it answers."""
