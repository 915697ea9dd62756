"""The report for a pull request or a CI summary."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from token_budget.analysis import Report
from token_budget.reports import details, overview
from token_budget.text import printable

# What could start markup, a link, a mention or a new cell. Underscores inside a word start nothing.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$@]|:(?=//)|(?<=www)\.|(?<![^\W_])(?<!_)_+|(?<!_)_++(?![^\W_])")
_BAR = 12


def render(report: Report) -> str:
    return "\n".join(_lines(report))


def _escape(text: str) -> str:
    marked = _MARKUP.sub(lambda match: "".join(f"\\{char}" for char in match[0]), printable(text))
    return html.escape(marked, quote=False)


def _cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _table(label: str, figures: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Each row has a label, the figures and a remark."""
    yield from ("", _cells([label, *figures, ""]), f"|---|{'--:|' * len(figures)}---|")
    yield from map(_cells, rows)


def _lines(report: Report) -> Iterator[str]:
    names = overview.model_names(report)
    yield f"## {overview.headline(report)}"
    opening = [*overview.server_lines(report), *overview.total_lines(report)]
    yield from _table("Server", names, ([line.label, *line.cells, line.remark] for line in opening))
    for tip in overview.tips(report):
        yield from ("", _escape(tip.claim))
        if tip.command:
            yield from ("", f"    {printable(tip.command)}")
        if tip.explanation:
            yield from ("", _escape(tip.explanation))
    listings = {
        details.CHOICES: details.choice_lines(report),
        details.CHANGES: details.change_lines(report),
        details.ADVICE: details.advice_lines(report),
    }
    for heading, lines in listings.items():
        if lines:
            yield from _table(heading, names, ([line.label, *line.cells, line.remark] for line in lines))
    for costs in overview.servers_across_models(report):
        if rows := details.tool_rows(costs):
            yield from ("", f"### {_escape(f'{costs[0].name}: {details.server_caption(costs[0])}')}")
            cells = ([row.label, *row.figures(bool(report.usage)), row.bar(rows[0].size, _BAR)] for row in rows)
            yield from _table(
                details.tools_heading(report), [*names, *details.PARTS, *details.use_headings(report)], cells
            )
    yield from ("", _escape(" ".join(overview.notes(report))))
