"""One agent's calls: which tools it has, how a call is checked and run, the audit log, and its keys."""
