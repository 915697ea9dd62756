"""The report for a pull request or a CI summary."""

import html
import re
from collections.abc import Iterable, Iterator

from token_budget.analysis import ModelReport, Report
from token_budget.reports import wording
from token_budget.reports.wording import Row
from token_budget.text import printable

# What could start markup, a link, a mention or a new cell. Underscores inside a word start nothing.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$@]|:(?=//)|(?<=www)\.|(?<![^\W_])(?<!_)_+|(?<!_)_++(?![^\W_])")
_BAR = 12


def render(report: Report) -> str:
    return "\n\n".join("\n".join(_model(model, report.budget)) for model in report.models)


def _escape(text: str) -> str:
    marked = _MARKUP.sub(lambda match: "".join(f"\\{char}" for char in match[0]), printable(text))
    return html.escape(marked, quote=False)


def _cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _rows(heading: str, rows: list[Row], total: int) -> Iterator[str]:
    longest = max(row.tokens for row in rows)
    yield from ("", _cells([heading, *wording.COLUMNS, ""]), "|---|--:|--:|--:|--:|--:|---|")
    yield from (_cells([row.label, *row.figures(total), row.bar(longest, _BAR)]) for row in rows)


def _model(report: ModelReport, budget: int | None) -> Iterator[str]:
    cost = report.cost
    yield from (f"## {cost.model.name}: {wording.headline(cost)}", "")
    yield from (f"- {_escape(fact)}" for fact in wording.facts(report, budget))
    servers = [wording.server_row(server) for server in cost.servers if not server.error]
    yield from _rows("Server", [*servers, Row(wording.OVERHEAD, cost.overhead)], cost.total)
    yield from (
        _cells([server.name, *[""] * 5, wording.server_caption(server)]) for server in cost.servers if server.error
    )
    if report.comparison and report.comparison.changes:
        yield from ("", "| Since the baseline | Tokens |", "|---|--:|")
        yield from (
            _cells([wording.change_text(change), f"{change.growth:+,}"]) for change in report.comparison.changes
        )
    if report.advice:
        yield from ("", "| Advice | Where | Saves |", "|---|---|--:|")
        for advice in report.advice:
            yield _cells([wording.advice_text(advice), wording.advice_scope(advice), f"{advice.saving:,}"])
    for server in cost.servers:
        if rows := wording.tool_rows(server):
            yield from ("", f"### {_escape(f'{server.name}: {wording.server_caption(server)}')}")
            yield from _rows("Tool", rows, cost.total)
    yield from ("", _escape(" ".join(wording.notes(report))))
