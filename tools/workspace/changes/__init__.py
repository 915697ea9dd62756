"""Changing files safely: atomic writes, locks and the undo history."""
