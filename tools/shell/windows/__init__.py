"""The backend for Windows, which has no sandbox."""
