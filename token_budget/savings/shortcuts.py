"""The choices of someone who uses servers and cannot change them, each with its price."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from token_budget.counting.costs import Meter, ModelCost
from token_budget.savings.pricing import Planner, task_cost
from token_budget.schema.definitions import Server, Shortcut


@dataclass(frozen=True)
class Recommendation:
    """One choice. It is recommended only if it `wins`. Turning servers off has no `command`.

    `saving` is in tokens of each request. It is an upper bound, since `slim` leaves alone what it cannot carry.
    `cost_ratio` compares a task's cost with today's, and `dollars` is what 1,000 tasks would then cost.
    """

    command: str
    explanation: str
    servers: tuple[str, ...]
    saving: int
    extra_turns: float
    cost_ratio: float
    dollars: float | None

    @property
    def wins(self) -> bool:
        return self.cost_ratio < 1


def dollars_per_1000_tasks(cost: ModelCost, saving: int = 0, extra_turns: float = 0) -> float | None:
    price = cost.model.price
    return None if price is None else round(task_cost(cost.model, cost.total - saving, extra_turns) * price / 1000, 4)


def unused_servers(cost: ModelCost) -> tuple[str, ...]:
    """Those that a record covers, and shows no call for. A gateway is in use if anything behind it is."""
    used = {server.behind for server in cost.servers if server.use and server.use.calls}
    return tuple(
        server.name for server in cost.servers if server.use and not server.use.calls and server.name not in used
    )


def price_choices(servers: Sequence[Server], cost: ModelCost, meter: Meter) -> tuple[Recommendation, ...]:
    """The cheapest comes first."""
    tokens = {server.name: server.tokens for server in cost.servers}

    def choice(shortcut: Shortcut, names: Sequence[str], saving: int, turns: float) -> Recommendation:
        ratio = task_cost(cost.model, cost.total - saving, turns) / task_cost(cost.model, cost.total)
        dollars = dollars_per_1000_tasks(cost, saving, turns)
        ordered = tuple(sorted(names, key=lambda name: -tokens[name]))
        return Recommendation(shortcut.command, shortcut.explanation, ordered, saving, round(turns, 2), ratio, dollars)

    groups: defaultdict[Shortcut, list[Server]] = defaultdict(list)
    for server in servers:
        if server.shortcut and tokens[server.name]:
            groups[server.shortcut].append(server)
    found = []
    for shortcut, group in groups.items():
        planner = Planner(group, tokens, meter)
        setup = planner.best({}) if shortcut.chooses else planner.price({server.name: () for server in group})
        saving = sum(tokens[server.name] for server in group) - setup.tokens
        found.append(choice(shortcut, list(setup.pins), saving, setup.extra_turns))
    if unused := [name for name in unused_servers(cost) if tokens[name]]:
        turn_off = Shortcut("", "The records show no call of their tools. They do not show prompts or resources.")
        found.append(choice(turn_off, unused, sum(tokens[name] for name in unused), 0))
    return tuple(sorted(found, key=lambda one: one.cost_ratio))
