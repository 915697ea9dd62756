"""The ways in: stdio, and HTTP with its keys."""
