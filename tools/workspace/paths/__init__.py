"""Resolving a path so that it cannot lead out of the workspace."""
