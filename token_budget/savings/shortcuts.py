"""What the gateway would save, for someone who uses servers and cannot change them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from token_budget.counting.costs import ModelCost
from token_budget.schema.definitions import Server, Shortcut

# The gateway's four tools on Claude 4.6, with a client's prefix. A test compares this with the real ones.
GATEWAY_TOKENS = 350
# Below this, the searches that the gateway needs cost about as much as it saves.
_WORTH_MOVING = 1_000


@dataclass(frozen=True)
class Recommendation:
    """`saving` is an upper bound: `slim` leaves alone the servers that it cannot carry."""

    command: str
    explanation: str
    servers: tuple[str, ...]
    saving: int


def recommend(servers: Sequence[Server], cost: ModelCost) -> tuple[Recommendation, ...]:
    """The largest saving comes first."""
    tokens = {server.name: server.tokens for server in cost.servers}
    groups: defaultdict[Shortcut, list[str]] = defaultdict(list)
    for server in servers:
        if server.shortcut and tokens[server.name]:
            groups[server.shortcut].append(server.name)
    found = [
        Recommendation(shortcut.command, shortcut.explanation, tuple(names), total - GATEWAY_TOKENS)
        for shortcut, names in groups.items()
        if (total := sum(tokens[name] for name in names)) > _WORTH_MOVING
    ]
    return tuple(sorted(found, key=lambda recommendation: -recommendation.saving))
