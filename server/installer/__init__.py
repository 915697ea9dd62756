"""Adding this server to a client's config, and taking it out."""
