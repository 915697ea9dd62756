"""The backend for Linux and macOS: one long-lived sandbox, and the connection to its runner."""
