"""What users do with the history: choosing changes, seeing them as a diff, and taking them back."""
