"""The undo history, format 3: one SQLite database for each workspace, with large files beside it."""
