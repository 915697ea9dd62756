"""Paths and open folders on Linux and macOS."""
