"""The local page on which the user sees what agents do, answers them, and takes changes back."""
