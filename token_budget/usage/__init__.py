"""What tools were really called, from the records that clients and the gateway keep on this machine."""

from token_budget.usage.tally import Usage, with_usage

__all__ = ["Usage", "with_usage"]
