"""Contained paths, text, safe writes, history and walking."""
