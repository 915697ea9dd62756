"""Asking on the user's own screen, for a client that cannot show questions."""
