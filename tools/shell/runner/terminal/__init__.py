"""A job's terminal, and typing into it."""
