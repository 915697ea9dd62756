"""Opening a file, paging through it, and working out an edit to its text."""
