"""Searching the text of the files that a walk finds."""
