"""What a command may reach: paths, environment variables, git's folders and scratch space."""
