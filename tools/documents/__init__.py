"""Documents, archives and databases as text, outlines of text, and images at a size that clients accept."""
