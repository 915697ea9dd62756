"""Walking folders and searching their files, through open folders only."""
