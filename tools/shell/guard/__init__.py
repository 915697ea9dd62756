"""Keeping denied files and executable config protected while the workspace changes."""
