"""Keeps denied files and executable config protected while commands run, in the same way in every sandbox."""
