"""The report for a terminal. It is laid out directly: a table library takes longer than the counting."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import click

from token_budget.analysis import Report
from token_budget.reports import details, overview
from token_budget.reports.details import BAR_MARKS, ToolRow
from token_budget.reports.overview import Line
from token_budget.text import counted, printable

_BAR = 20
_LONGEST_LABEL = 44
_BAR_COLOURS = ("yellow", "green", "cyan")
_PARTS = ("name", "desc", "schema")
_TOOLS_OF_ONE_SERVER, _TOOLS_OF_EACH_SERVER = 20, 5


class _Columns:
    """Aligns a label on the left and figures on the right, to the widths of the given rows."""

    def __init__(self, rows: Sequence[tuple[str, Sequence[str]]]) -> None:
        self._label = min(_LONGEST_LABEL, max(_width(printable(label)) for label, _ in rows))
        self._cells = [max(map(len, column)) + 2 for column in zip(*(cells for _, cells in rows), strict=True)]

    def line(self, label: str, cells: Iterable[str]) -> str:
        label = printable(label)
        return label + " " * (self._label - _width(label)) + "".join(map(str.rjust, cells, self._cells))


def render(report: Report) -> str:
    return click.unstyle(render_styled(report, every_tool=True))


def render_styled(report: Report, every_tool: bool) -> str:
    """With ANSI colours."""
    sections = (
        [click.style(overview.headline(report), bold=True)],
        _overview(report),
        _tips(report),
        _listing(details.CHOICES, details.choice_lines(report), report),
        _listing(details.CHANGES, details.change_lines(report), report),
        _tools(report, every_tool),
        _listing(details.ADVICE, details.advice_lines(report), report),
        (click.style(printable(note), dim=True) for note in overview.notes(report)),
    )
    return "\n\n".join(filter(None, ("\n".join(line.rstrip() for line in section) for section in sections)))


def _overview(report: Report) -> Iterator[str]:
    names, servers = overview.model_names(report), overview.server_lines(report)
    total, *facts = overview.total_lines(report)
    columns = _Columns([("", names), *((line.label, line.cells) for line in (*servers, total, *facts))])
    yield click.style(columns.line("", names), dim=True)
    for line in servers:
        remark = printable(line.remark)
        remark = click.style(remark, fg="red") if line.failed else f"{line.share or 0:>4.0%}  {remark}"
        yield f"{columns.line(line.label, line.cells)}  {remark}"
    yield click.style(columns.line(total.label, total.cells), bold=True)
    yield from (columns.line(line.label, line.cells) for line in facts)


def _tips(report: Report) -> Iterator[str]:
    for tip in overview.tips(report):
        yield printable(tip.claim)
        if tip.command:
            yield f"    {click.style(printable(tip.command), fg='green', bold=True)}"
        if tip.explanation:
            yield click.style(f"    {tip.explanation}", dim=True)


def _listing(heading: str, lines: Sequence[Line], report: Report) -> Iterator[str]:
    """The figures stand before the text, which may be long."""
    if not lines:
        return
    names = [overview.model_names(report)] if len(report.models) > 1 else []
    columns = _Columns([("", cells) for cells in (*names, *(line.cells for line in lines))])
    yield click.style(heading, bold=True)
    yield from (click.style(columns.line("", cells), dim=True) for cells in names)
    for line in lines:
        figures = columns.line("", line.cells)
        yield f"{figures}  {printable(line.label)}"
        if line.remark:
            yield click.style(f"{' ' * len(figures)}  {printable(line.remark)}", dim=True)


def _tools(report: Report, every_tool: bool) -> Iterator[str]:
    servers = [(costs[0], details.tool_rows(costs)) for costs in overview.servers_across_models(report)]
    servers = [(server, rows) for server, rows in servers if rows]
    if not servers:
        return
    if not every_tool:
        limit = _TOOLS_OF_ONE_SERVER if len(servers) == 1 else _TOOLS_OF_EACH_SERVER
        servers = [(server, _largest(rows, limit)) for server, rows in servers]
    heading = details.tools_heading(report), (*overview.model_names(report), *_PARTS, *details.use_headings(report))
    columns = _Columns(
        [heading, *((f"  {row.label}", row.figures(bool(report.usage))) for _, rows in servers for row in rows)]
    )
    largest = max(rows[0].size for _, rows in servers)
    legend = " ".join(f"{_coloured(mark)} {part}" for mark, part in zip(BAR_MARKS, _PARTS, strict=True))
    yield f"{click.style(columns.line(*heading), bold=True)}  {legend}"
    for server, rows in servers:
        yield f"{click.style(printable(server.name), bold=True)}: {printable(details.server_caption(server))}"
        for row in rows:
            bar = _coloured(row.bar(largest, _BAR)) if row.parts else ""
            yield f"{columns.line(f'  {row.label}', row.figures(bool(report.usage)))}  {bar}"


def _largest(rows: list[ToolRow], limit: int) -> list[ToolRow]:
    """The first `limit` rows, any other tool that was called, and one row for the sum of the rest."""
    called = [row for row in rows[limit:] if row.use and row.use.calls]
    if len(rest := [row for row in rows[limit:] if not (row.use and row.use.calls)]) < 2:
        return rows
    sums = tuple(sum(filter(None, column)) or None for column in zip(*(row.tokens for row in rest), strict=True))
    return [*rows[:limit], *called, ToolRow(f"{counted(len(rest), 'other')} (--all)", sums)]


def _coloured(bar: str) -> str:
    runs = zip(BAR_MARKS, _BAR_COLOURS, strict=True)
    return "".join(click.style(mark * bar.count(mark), fg=colour) for mark, colour in runs if mark in bar) or bar


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
