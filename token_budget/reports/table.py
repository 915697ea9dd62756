"""The report for a terminal. It is laid out directly: a table library takes longer than the counting."""

import unicodedata
from collections.abc import Iterator

import click

from token_budget.analysis import ModelReport, Report
from token_budget.reports import wording
from token_budget.reports.wording import BAR_MARKS, Row
from token_budget.text import counted, printable

_FIGURE_WIDTHS = (8, 7, 6, 7, 7)
_BAR = 20
_LONGEST_LABEL = 44
_BAR_COLOURS = ("yellow", "green", "cyan")


def render(report: Report) -> str:
    return click.unstyle(render_styled(report, None))


def render_styled(report: Report, top: int | None) -> str:
    """With ANSI colours, and at most `top` tools of each server."""
    return "\n\n".join("\n".join(_model(model, report.budget, top)) for model in report.models)


def _model(report: ModelReport, budget: int | None, top: int | None) -> Iterator[str]:
    yield click.style(f"{report.cost.model.name}: {wording.headline(report.cost)}", bold=True)
    yield from (f"  {fact}" for fact in wording.facts(report, budget))
    yield ""
    yield from _rows(report, top)
    if report.comparison and report.comparison.changes:
        yield "\n" + click.style("Since the baseline", bold=True)
        for change in report.comparison.changes:
            growth = click.style(f"{change.growth:>+9,}", fg="red" if change.growth > 0 else "green")
            yield f"{growth}  {printable(wording.change_text(change))}"
    if report.advice:
        yield "\n" + click.style("Tokens to save", bold=True)
        for advice in report.advice:
            yield f"{click.style(f'{advice.saving:>9,}', fg='green')}  {printable(wording.advice_text(advice))}"
            yield click.style(f"{'':11}{printable(wording.advice_scope(advice))}", dim=True)
    yield ""
    yield from (click.style(printable(note), dim=True) for note in wording.notes(report))


def _rows(report: ModelReport, top: int | None) -> Iterator[str]:
    cost = report.cost
    shown = [wording.tool_rows(server) for server in cost.servers]
    labels = [wording.OVERHEAD, *(server.name for server in cost.servers)]
    labels += [f"  {row.label}" for rows in shown for row in rows[:top]]
    width = min(_LONGEST_LABEL, max(_width(printable(label)) for label in labels))
    longest = wording.longest_tool(cost)

    def line(label: str, figures: list[str]) -> str:
        cells = (" " + figure.rjust(size - 1) for figure, size in zip(figures, _FIGURE_WIDTHS, strict=True))
        label = printable(label)
        return label + " " * (width - _width(label)) + "".join(cells)

    legend = " ".join(
        f"{_coloured(mark)} {part}" for mark, part in zip(BAR_MARKS, ("name", "desc", "schema"), strict=True)
    )
    yield click.style(line("", ["tokens", "share", "name", "desc", "schema"]), dim=True) + f"  {legend}"
    for server, rows in zip(cost.servers, shown, strict=True):
        caption = printable(wording.server_caption(server))
        if server.error:
            yield f"{click.style(printable(server.name), bold=True)}  {click.style(caption, fg='red')}"
            continue
        summary = line(server.name, wording.server_row(server).figures(cost.total))
        yield f"{click.style(summary, bold=True)}  {caption}"
        for row in rows[:top]:
            yield f"{line(f'  {row.label}', row.figures(cost.total))}  {_coloured(row.bar(longest, _BAR))}"
        if top is not None and (rest := rows[top:]):
            others = Row(f"  {counted(len(rest), 'other')} (--all)", sum(row.tokens for row in rest))
            yield click.style(line(others.label, others.figures(cost.total)).rstrip(), dim=True)
    yield line(wording.OVERHEAD, Row("", cost.overhead).figures(cost.total)).rstrip()


def _coloured(bar: str) -> str:
    runs = zip(BAR_MARKS, _BAR_COLOURS, strict=True)
    return "".join(click.style(mark * bar.count(mark), fg=colour) for mark, colour in runs if mark in bar) or bar


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
