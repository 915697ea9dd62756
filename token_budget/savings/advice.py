"""Ways to spend fewer tokens. A saving is the count before the change less the count after it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from token_budget.counting.costs import Meter
from token_budget.errors import BudgetError
from token_budget.savings.duplicates import find_duplicates
from token_budget.savings.trims import TRIMS
from token_budget.schema.definitions import Server, Tool
from token_budget.schema.slimming import CUTS


@dataclass(frozen=True)
class Advice:
    """`tools` is sorted by saving. `automatic` marks the cuts that `slim` makes; those add up, the others overlap."""

    kind: str
    server: str
    text: str
    tools: tuple[str, ...]
    saving: int
    automatic: bool


@dataclass(frozen=True)
class Proposal:
    """A change to one server, before any model has measured it. A tool that becomes None is removed."""

    kind: str
    text: str
    server: Server
    changes: Sequence[tuple[Tool, Tool | None]]
    instructions: str
    automatic: bool = False


def propose(servers: Sequence[Server]) -> Iterator[Proposal]:
    slimmed = []
    for server in servers:
        for cut in CUTS:
            after = cut.apply(server)
            yield replace(_difference(cut.kind, cut.advice, server, after), automatic=True)
            server = after
        slimmed.append(server)
        for trim in TRIMS:
            yield _difference(trim.kind, trim.advice, server, trim.apply(server))
    copies: defaultdict[tuple[str, str], list[tuple[Tool, None]]] = defaultdict(list)
    for duplicate in find_duplicates(slimmed):
        copies[duplicate.server.name, duplicate.of_server].append((duplicate.tool, None))
    by_name = {server.name: server for server in slimmed}
    for (name, other), changes in copies.items():
        text = f"Turn off the tools that {other} also offers"
        yield Proposal("near-duplicates", text, by_name[name], changes, by_name[name].instructions)


def _difference(kind: str, text: str, before: Server, after: Server) -> Proposal:
    changes = [(old, new) for old, new in zip(before.tools, after.tools, strict=True) if old != new]
    return Proposal(kind, text, before, changes, after.instructions)


def measure_proposals(proposals: Sequence[Proposal], meter: Meter) -> tuple[Advice, ...]:
    """The proposals that save something on this model, the largest saving first."""
    advice = []
    for proposal in proposals:
        try:
            advice.append(_measure(proposal, meter))
        except BudgetError:
            continue  # The server's own row gives the reason that it cannot be counted.
    return tuple(sorted((item for item in advice if item.saving > 0), key=lambda item: -item.saving))


def _measure(proposal: Proposal, meter: Meter) -> Advice:
    server = proposal.server

    def cost(tool: Tool | None) -> int:
        return meter.tool(tool.prefixed(server.prefix)) if tool else 0

    savings = sorted(((cost(old) - cost(new), old.name) for old, new in proposal.changes), key=lambda pair: -pair[0])
    total = sum(saving for saving, _ in savings) + meter.text(server.instructions) - meter.text(proposal.instructions)
    tools = tuple(name for saving, name in savings if saving > 0)
    return Advice(proposal.kind, server.name, proposal.text, tools, total, proposal.automatic)
