"""Finding ways to spend fewer tokens, and measuring each."""
