class BudgetError(Exception):
    """Input that cannot be analyzed. The message is a sentence for the user, and holds no secret."""
