"""PDF and Office files as text, and images at a size that clients accept."""
