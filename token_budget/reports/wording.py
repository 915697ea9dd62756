"""The sentences and rows that every format for people shares. Each format escapes them in its own way."""

from collections.abc import Iterator
from dataclasses import dataclass

from token_budget.analysis import ModelReport
from token_budget.baseline import INSTRUCTIONS, Change
from token_budget.counting.costs import ModelCost, ServerCost
from token_budget.savings.advice import Advice
from token_budget.text import counted, some

ASSUMPTION = "Assumes that every definition is loaded, with automatic tool choice; some clients defer them."
OVERHEAD = "(provider's overhead)"
COLUMNS = ("Tokens", "Share", "Name", "Description", "Schema")
BAR_MARKS = "░▒█"


@dataclass(frozen=True)
class Row:
    """`parts` is the tokens of name, description and schema, where the row has such parts."""

    label: str
    tokens: int
    parts: tuple[int, ...] = ()
    summary: str = ""

    def figures(self, total: int) -> list[str]:
        parts = [f"{part:,}" for part in self.parts] or ["", "", ""]
        return [f"{self.tokens:,}", f"{self.tokens / (total or 1):.1%}", *parts]

    def bar(self, longest: int, width: int) -> str:
        bar, reached = "", 0
        for mark, part in zip(BAR_MARKS, self.parts or (0, self.tokens, 0), strict=True):
            reached += part
            bar = bar.ljust(round(reached * width / (longest or 1)), mark)
        return bar or ("▏" if self.tokens else "")


def server_row(server: ServerCost) -> Row:
    parts = tuple(map(sum, zip(*(row.parts for row in tool_rows(server) if row.parts), strict=True)))
    return Row(server.name, server.tokens, parts)


def server_caption(server: ServerCost) -> str:
    if server.error:
        return f"not measured: {server.error}"
    return counted(len(server.tools), "tool") + (f", each with the prefix {server.prefix}" if server.prefix else "")


def tool_rows(server: ServerCost) -> list[Row]:
    rows = [
        Row(tool.name, tool.tokens, (tool.name_tokens, tool.description_tokens, tool.schema_tokens), tool.summary)
        for tool in server.tools
    ]
    if server.instructions_tokens:
        rows.append(Row(INSTRUCTIONS, server.instructions_tokens))
    return sorted(rows, key=lambda row: -row.tokens)


def longest_tool(cost: ModelCost) -> int:
    return max((row.tokens for server in cost.servers for row in tool_rows(server)[:1]), default=0)


def headline(cost: ModelCost) -> str:
    return f"{'about ' if cost.estimate else ''}{cost.total:,} tokens in every request"


def facts(report: ModelReport, budget: int | None) -> Iterator[str]:
    cost, window = report.cost, report.cost.model.window
    if window:
        rest = f"{window - cost.total:,} left" if cost.total <= window else f"{cost.total - window:,} too many"
        share = f"{cost.total / window:.{1 if cost.total * 100 >= window else 2}%}"
        yield f"{share} of the {window:,}-token context window; {rest}"
    if (price := cost.dollars_per_1000_requests()) is not None:
        cached = cost.dollars_per_1000_requests(cached=True)
        yield f"{_dollars(price)} per 1,000 requests" + ("" if cached is None else f"; {_dollars(cached)} when cached")
    if budget is not None:
        yield f"{abs(budget - cost.total):,} {'over' if cost.total > budget else 'under'} the budget of {budget:,}"
    if report.comparison:
        before = report.comparison.total_before
        yield f"{cost.total - before:+,} since the baseline of {before:,}"
    if saving := sum(advice.saving for advice in report.advice if advice.automatic):
        yield f"--slim saves {saving:,} tokens ({saving / (cost.total or 1):.0%}) with no change of meaning"


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


def advice_text(advice: Advice) -> str:
    return advice.text + (" (--slim does this)" if advice.automatic else "")


def advice_scope(advice: Advice) -> str:
    return f"{advice.server}: {some(advice.tools)}"


def change_text(change: Change) -> str:
    if change.before is None or change.after is None:
        return f"{change.server}: {change.tool} ({'removed' if change.before else 'new'})"
    return f"{change.server}: {change.tool} ({change.before:,} to {change.after:,})"


def notes(report: ModelReport) -> Iterator[str]:
    model = report.cost.model
    if report.cost.estimate:
        yield f"An estimate: {report.cost.estimate}."
    yield from report.notes
    yield ASSUMPTION
    yield f"Window and prices from {model.source}, read {model.date}."
