"""Learning which files and folders have changed."""
