"""Putting a client's servers behind the gateway, and giving them back."""
