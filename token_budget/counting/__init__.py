"""Counting the tokens of tool definitions and text, for each model."""
