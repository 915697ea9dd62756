"""The blocklist, the confined runner and its jobs."""
