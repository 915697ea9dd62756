"""Paths and open folders on Windows."""
