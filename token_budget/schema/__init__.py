"""Tool definitions and their JSON Schemas."""
