"""The undo history, format 2: one SQLite database for each workspace, with large files beside it."""
