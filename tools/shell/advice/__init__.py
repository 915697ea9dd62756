"""Telling the model when the sandbox is the likely cause of a failure."""
