"""A command's output: drawn as a terminal would, with secrets blanked, and stored."""
