"""The opening of every report for people: the total, a line for each server, and the command that saves most.

The text here is plain. Each format escapes it in its own way.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from token_budget.analysis import ModelReport, Report
from token_budget.counting.costs import ModelCost, ServerCost
from token_budget.savings.pricing import ASSUMPTIONS
from token_budget.savings.shortcuts import unused_servers
from token_budget.text import counted, some

OVERHEAD = "(provider's overhead)"


@dataclass(frozen=True)
class Line:
    """A table's row, with one cell for each model. `share` is of the first model's total."""

    label: str
    cells: tuple[str, ...]
    remark: str = ""
    share: float | None = None
    failed: bool = False


@dataclass(frozen=True)
class Tip:
    """`command` follows `claim`; it is empty where no command would help."""

    claim: str
    command: str = ""
    explanation: str = ""


def model_names(report: Report) -> tuple[str, ...]:
    return tuple(model.cost.model.name for model in report.models)


def servers_across_models(report: Report) -> list[tuple[ServerCost, ...]]:
    """Each server's cost on every model, in the first model's order."""
    by_name = [{server.name: server for server in model.cost.servers} for model in report.models]
    return [tuple(costs[name] for costs in by_name) for name in by_name[0]]


def headline(report: Report) -> str:
    cost = report.models[0].cost
    direct = [server for server in cost.servers if not server.behind]
    missing, count = sum(bool(server.error) for server in direct), len(direct)
    if missing and missing == count:
        return "No total: no server could be measured"
    total = f"{_total(cost).capitalize()} tokens in every request on {cost.model.name}"
    return f"{total} (partial: {missing:,} of {count:,} servers not measured)" if missing else total


def _total(cost: ModelCost) -> str:
    qualifier = "at least " if cost.partial else "about " if cost.estimate else ""
    return f"{qualifier}{cost.total:,}"


def server_lines(report: Report) -> list[Line]:
    total = report.models[0].cost.total or 1
    lines, unused = [], unused_servers(report.models[0].cost)
    for costs in servers_across_models(report):
        cells = tuple("-" if cost.error else f"{cost.tokens:,}" for cost in costs)
        if error := next((cost.error for cost in costs if cost.error), None):
            lines.append(Line(costs[0].name, cells, f"not measured: {error}", failed=True))
        else:
            use = f"; {'never used' if costs[0].name in unused else _use(costs[0])}" if report.usage else ""
            lines.append(Line(costs[0].name, cells, _tool_counts(costs[0]) + use, costs[0].tokens / total))
    overheads = [model.cost.overhead for model in report.models]
    if any(overheads):
        lines.append(Line(OVERHEAD, tuple(f"{tokens:,}" for tokens in overheads), share=overheads[0] / total))
    return lines


def _tool_counts(server: ServerCost) -> str:
    parts = [counted(len(server.tools), "tool")]
    if server.behind:
        pinned = sum(bool(tool.tokens or tool.deferred) for tool in server.tools)
        parts[0] += f" behind {server.behind}" + (f", {pinned:,} pinned" if pinned else "")
    if server.deferred:
        parts.append("deferred" if server.deferred == len(server.tools) else f"{server.deferred:,} deferred")
    if server.denied:
        parts.append(f"{server.denied:,} more denied")
    return ", ".join(parts)


def _use(server: ServerCost) -> str:
    if not (use := server.use):
        return "use unknown"
    errors = f" ({use.errors:,} failed)" if use.errors else ""
    return f"{counted(use.calls, 'call')}{errors}, {counted(use.result_tokens, 'result token')}"


def total_lines(report: Report) -> list[Line]:
    """The total comes first. A line that no model has a figure for is left out."""
    budget = report.budget
    facts: dict[str, Callable[[ModelReport], str]] = {
        "Total": lambda model: _total(model.cost),
        "With deferred tools loaded": lambda model: _loaded_total(model.cost),
        "With every tool direct and loaded": lambda model: _without_gateway(model.cost),
        "Share of the context window": lambda model: _window_share(model.cost),
        "Tokens left in it": lambda model: _window_left(model.cost),
        "Price per 1,000 requests": lambda model: dollars(model.cost.dollars_per_1000_requests()),
        "The same, cached": lambda model: dollars(model.cost.dollars_per_1000_requests(cached=True)),
        f"Budget of {budget or 0:,}": lambda model: "" if budget is None else _margin(model.cost.total, budget),
        "Growth since the baseline": lambda model: f"{model.comparison.growth:+,}" if model.comparison else "",
    }
    lines = (Line(label, tuple(map(figure, report.models))) for label, figure in facts.items())
    return [line for line in lines if any(line.cells)]


def _loaded_total(cost: ModelCost) -> str:
    return (
        f"{cost.loaded_total:,}"
        if any(server.deferred for server in cost.servers) and not _without_gateway(cost)
        else ""
    )


def _without_gateway(cost: ModelCost) -> str:
    return f"{cost.loaded_total:,}" if any(server.behind for server in cost.servers) else ""


def _window_share(cost: ModelCost) -> str:
    if not (window := cost.model.window):
        return ""
    return f"{cost.total / window:.{1 if cost.total * 100 >= window else 2}%} of {window:,}"


def _window_left(cost: ModelCost) -> str:
    if not (window := cost.model.window):
        return ""
    return f"{window - cost.total:,}" if cost.total <= window else f"{cost.total - window:,} too many"


def dollars(amount: float | None) -> str:
    if amount is None:
        return ""
    return "under $0.01" if 0 < amount < 0.01 else f"${amount:,.2f}"


def _margin(total: int, budget: int) -> str:
    return f"{abs(budget - total):,} {'over' if total > budget else 'under'}"


def tips(report: Report) -> Iterator[Tip]:
    """What to run to save tokens on the first model, best first."""
    first = report.models[0]
    cost = first.cost
    for found in first.recommendations:
        action = "Put {} behind the gateway" if found.command else "Turn off {}, which nothing has called,"
        claim = (
            f"{action.format(some(found.servers))} to save up to {found.saving:,} tokens in each request, "
            f"and {1 - found.cost_ratio:.0%} of what definitions cost{':' if found.command else '.'}"
        )
        yield Tip(claim, found.command, found.explanation)
    gains = any(found.command for found in first.recommendations)
    slimmed = sum(advice.saving for advice in first.advice if advice.automatic)
    if deferred := sum(server.deferred for server in cost.servers):
        tools = (tool for server in cost.servers for tool in server.tools)
        held_back = sum(tool.loaded_tokens - tool.tokens for tool in tools if tool.deferred)
        yield Tip(
            f"Deferring {counted(deferred, 'tool')} already saves {held_back:,} tokens, "
            f"so the gateway has {'little' if gains else 'nothing'} to add."
        )
    elif slimmed and len(cost.servers) == 1:
        claim = f"As its author, save {slimmed:,} tokens ({slimmed / cost.total:.0%}) with no change of meaning; add:"
        yield Tip(claim, "--slim FILE")


def assumption(report: Report) -> str:
    if any(server.deferred for model in report.models for server in model.cost.servers):
        return "Counts a request before the model has loaded any deferred tool; --no-defer counts them all."
    return "Assumes that every definition is loaded, with automatic tool choice; some clients defer them (--defer)."


def notes(report: Report) -> list[str]:
    """A note that holds for only some of the models names them."""
    models_by_note: dict[str, list[str]] = {}
    for entry in report.models:
        cost, model = entry.cost, entry.cost.model
        estimate = [f"An estimate: {cost.estimate}."] if cost.estimate else []
        source = [f"Window and prices from {model.source}, read {model.date}."] if model.price is not None else []
        for note in (*estimate, *entry.notes, *source):
            models_by_note.setdefault(note, []).append(model.name)
    return [
        assumption(report),
        *(report.usage.notes if report.usage else ()),
        *([ASSUMPTIONS] if report.models[0].choices else []),
        *(
            note if len(names) == len(report.models) else f"{', '.join(names)}: {note}"
            for note, names in models_by_note.items()
        ),
    ]
