"""One agent's folders: contained paths, file contents, safe changes, walking and searching."""
