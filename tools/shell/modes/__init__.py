"""The sandbox modes. Each is an object that says what it can do, so no other code compares a mode's name."""
