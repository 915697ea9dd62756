"""Keeps a copy of the workspace up to date, so that what a command changes can be told and taken back."""
