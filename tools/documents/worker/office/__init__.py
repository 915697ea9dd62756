"""Office and OpenDocument files: reading them as text, editing them and creating them. Runs in a worker."""
