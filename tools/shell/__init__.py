"""Running an agent's commands and jobs in a sandbox."""
