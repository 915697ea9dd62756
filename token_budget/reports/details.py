"""The rest of every report for people: each tool, the changes since a baseline, and the advice for authors."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from token_budget.analysis import Report
from token_budget.baseline import INSTRUCTIONS, Change
from token_budget.counting.costs import ServerCost, ToolCost, UseCost
from token_budget.reports.overview import Line, dollars
from token_budget.savings.shortcuts import dollars_per_1000_tasks
from token_budget.text import counted, some

PARTS = ("name", "description", "schema")
BAR_MARKS = "░▒█"
USE = ("calls", "errors", "result tokens")
CHOICES = "What definitions and extra turns cost in 1,000 tasks"
CHANGES = "Since the baseline"
ADVICE = "What the servers' authors could save on loaded tools"

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class ToolRow:
    """`tokens` is the loaded definition on each model. `parts` splits the first model's figure, for a tool."""

    label: str
    tokens: tuple[int | None, ...]
    parts: tuple[int, ...] = ()
    summary: str = ""
    use: UseCost | None = None

    @property
    def size(self) -> int:
        return self.tokens[0] or 0

    def figures(self, with_use: bool) -> list[str]:
        parts = [f"{part:,}" for part in self.parts] or ["", "", ""]
        use = [f"{number:,}" for number in vars(self.use).values()] if self.use else ["", "", ""]
        return [
            *("-" if tokens is None else f"{tokens:,}" for tokens in self.tokens),
            *parts,
            *(use if with_use else ()),
        ]

    def bar_parts(self) -> tuple[int, ...]:
        """Instructions are drawn as a description."""
        return self.parts or (0, self.size, 0)

    def bar(self, largest: int, width: int) -> str:
        bar, reached = "", 0
        for mark, part in zip(BAR_MARKS, self.bar_parts(), strict=True):
            reached += part
            bar = bar.ljust(round(reached * width / (largest or 1)), mark)
        return bar or ("▏" if self.size else "")


def tools_heading(report: Report) -> str:
    deferred = any(server.deferred or server.behind for model in report.models for server in model.cost.servers)
    return "Each tool, once loaded" if deferred else "Each tool"


def use_headings(report: Report) -> tuple[str, ...]:
    return USE if report.usage else ()


def server_caption(server: ServerCost) -> str:
    return counted(len(server.tools), "tool") + (f", each with the prefix {server.prefix}" if server.prefix else "")


def tool_rows(costs: Sequence[ServerCost]) -> list[ToolRow]:
    """`costs` is one server on each model. The largest on the first model comes first."""
    tools = [_by_name(cost.tools) for cost in costs]
    other = costs[0].other_use
    names_every_call = other and not other.calls
    rows = [
        ToolRow(
            tool.name,
            tuple(found[key].loaded_tokens if key in found else None for found in tools),
            (tool.name_tokens, tool.description_tokens, tool.schema_tokens),
            tool.summary,
            tool.use if tool.use.calls or names_every_call else None,
        )
        for key, tool in tools[0].items()
    ]
    if costs[0].instructions_tokens:
        rows.append(ToolRow(INSTRUCTIONS, tuple(cost.instructions_tokens for cost in costs)))
    if other and other.calls:
        rows.append(ToolRow("(other or unnamed tools)", (None,) * len(costs), use=other))
    return sorted(rows, key=lambda row: -row.size)


def _by_name(tools: Iterable[ToolCost]) -> dict[tuple[str, int], ToolCost]:
    """A list may hold a name twice, so each key also has the number of its use."""
    uses: Counter[str] = Counter()
    found = {}
    for tool in tools:
        uses[tool.name] += 1
        found[tool.name, uses[tool.name]] = tool
    return found


def change_lines(report: Report) -> list[Line]:
    changes = [
        {(change.server, change.tool): change for change in model.comparison.changes} if model.comparison else {}
        for model in report.models
    ]
    return [
        Line(
            _change_text(next(found[key] for found in changes if key in found)),
            tuple(f"{found[key].growth:+,}" if key in found else "" for found in changes),
        )
        for key in _all_keys(changes)
    ]


def _change_text(change: Change) -> str:
    is_resized = change.before and change.after and change.growth
    facts = [change.drift, f"{change.before:,} to {change.after:,}" if is_resized else ""]
    return f"{change.server}: {change.tool} ({'; '.join(filter(None, facts))})"


def choice_lines(report: Report) -> list[Line]:
    """Today's price, and that of each choice. The remarks hold for the first model."""
    first = report.models[0]
    if not first.choices:
        return []
    lines = [Line("As it is", tuple(dollars(dollars_per_1000_tasks(model.cost)) for model in report.models))]
    for choice in first.choices:
        prices = (
            next((other.dollars for other in model.choices if other.command == choice.command), None)
            for model in report.models
        )
        label = f"With {some(choice.servers)} {'behind the gateway' if choice.command else 'turned off'}"
        turns = f"an extra turn in {choice.extra_turns:.0%} of tasks" if choice.extra_turns else "no extra turn"
        remark = f"{first.cost.total - choice.saving:,} tokens and {turns}" + (
            "" if choice.wins else ", so it does not pay"
        )
        lines.append(Line(label, tuple(map(dollars, prices)), remark))
    return lines


def advice_lines(report: Report) -> list[Line]:
    """Each remark says where the advice applies."""
    advice = [{(item.server, item.text): item for item in model.advice} for model in report.models]
    lines = []
    for key in _all_keys(advice):
        first = next(found[key] for found in advice if key in found)
        text = first.text + (" (--slim does this)" if first.automatic else "")
        savings = tuple(f"{found[key].saving:,}" if key in found else "" for found in advice)
        lines.append(Line(text, savings, f"{first.server}: {some(first.tools)}"))
    return lines


def _all_keys(tables: Iterable[Iterable[_Key]]) -> list[_Key]:
    return list(dict.fromkeys(key for table in tables for key in table))
