"""Seeing each write that a command makes, and judging those that touch protected files."""
