"""Walking a tree through open folders, so that no link can lead outside."""
