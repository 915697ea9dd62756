"""The settings file's schema, and resolving it with the command line's flags."""
