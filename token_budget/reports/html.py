"""The report as one page, with no script and nothing to fetch."""

import html
from collections.abc import Iterator
from pathlib import Path

from token_budget.analysis import ModelReport, Report
from token_budget.counting.costs import ModelCost
from token_budget.reports import wording
from token_budget.reports.treemap import Box, layout
from token_budget.reports.wording import Row
from token_budget.text import printable, shorten

_MAP = Box(0, 0, 1100, 440)
_HUES = (214, 160, 28, 280, 345, 188, 95, 250)
_PARTS = ("name", "description", "schema")


def render(report: Report) -> str:
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    body = "\n".join(line for model in report.models for line in _model(model, report.budget))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Token budget</title>
<style>
{style}</style>
</head>
<body>
{body}
</body>
</html>"""


def _text(text: str) -> str:
    return html.escape(printable(text))


def _model(report: ModelReport, budget: int | None) -> Iterator[str]:
    cost = report.cost
    yield f"<section><h1><small>{cost.model.name}</small>{wording.headline(cost)}</h1>"
    yield f'<ul class="facts">{"".join(f"<li>{_text(fact)}</li>" for fact in wording.facts(report, budget))}</ul>'
    yield from _treemap(cost)
    if report.comparison and report.comparison.changes:
        yield '<h2>Since the baseline</h2><table class="list">'
        for change in report.comparison.changes:
            growth = f'<td class="{"bad" if change.growth > 0 else "good"}">{change.growth:+,}</td>'
            yield f"<tr>{growth}<td>{_text(wording.change_text(change))}</td></tr>"
        yield "</table>"
    if report.advice:
        yield '<h2>Tokens to save</h2><table class="list">'
        for advice in report.advice:
            text = f"{_text(wording.advice_text(advice))} <small>{_text(wording.advice_scope(advice))}</small>"
            yield f'<tr><td class="good">{advice.saving:,}</td><td>{text}</td></tr>'
        yield "</table>"
    yield from _servers(cost)
    yield f"<footer>{''.join(f'<p>{_text(note)}</p>' for note in wording.notes(report))}</footer></section>"


def _treemap(cost: ModelCost) -> Iterator[str]:
    groups = [
        (server.name, _HUES[position % len(_HUES)], wording.tool_rows(server))
        for position, server in enumerate(cost.servers)
        if server.tokens
    ]
    if not groups:
        return
    sizes = [sum(row.tokens for row in rows) for _, _, rows in groups] + ([cost.overhead] if cost.overhead else [])
    boxes = list(layout(sizes, _MAP))
    yield '<div class="map">'
    for (server, hue, rows), box in zip(groups, boxes, strict=False):
        for row, tile in zip(rows, layout([row.tokens for row in rows], box), strict=True):
            lightness = 44 - 14 * row.tokens / rows[0].tokens
            yield _tile(row, f"{server}: {row.label}", tile, f"hsl({hue} 52% {lightness:.0f}%)")
    if cost.overhead:
        yield _tile(Row(wording.OVERHEAD, cost.overhead), wording.OVERHEAD, boxes[-1], "#667080")
    keys = (f'<span><i style="background:hsl({hue} 52% 40%)"></i>{_text(server)}</span>' for server, hue, _ in groups)
    yield f'</div><p class="legend">{"".join(keys)}</p>'


def _tile(row: Row, title: str, box: Box, colour: str) -> str:
    place = (
        f"left:{box.x / _MAP.width:.3%};top:{box.y / _MAP.height:.3%};"
        f"width:{box.width / _MAP.width:.3%};height:{box.height / _MAP.height:.3%}"
    )
    columns, lines = int((box.width - 8) / 7), int((box.height - 20) / 13.5)
    name = _text(shorten(row.label, columns * lines)) if columns > 7 and lines > 0 else ""
    label = f"<p><b>{row.tokens:,}</b>{name}</p>" if box.width > 32 and box.height > 18 else ""
    return f'<div style="{place};background:{colour}" title="{_text(title)}, {row.tokens:,} tokens">{label}</div>'


def _servers(cost: ModelCost) -> Iterator[str]:
    longest = wording.longest_tool(cost)
    legend = "".join(f'<span><i class="{part}"></i>{part}</span>' for part in _PARTS)
    columns = "".join(f"<th>{column}</th>" for column in wording.COLUMNS)
    yield f'<h2>Servers and tools</h2><table class="tools"><tr><th></th>{columns}<th class="legend">{legend}</th></tr>'
    for server in cost.servers:
        caption = _text(wording.server_caption(server))
        if server.error:
            yield f'<tr class="server"><td>{_text(server.name)}</td><td colspan="6" class="bad">{caption}</td></tr>'
            continue
        yield f'<tr class="server">{_cells(wording.server_row(server), cost.total)}<td>{caption}</td></tr>'
        for row in wording.tool_rows(server):
            parts = zip(_PARTS, row.parts or (0, row.tokens, 0), strict=True)
            bar = "".join(f'<i class="{part}" style="width:{size / longest:.2%}"></i>' for part, size in parts)
            yield f'<tr>{_cells(row, cost.total)}<td><div class="bar">{bar}</div></td></tr>'
    yield f'<tr class="server">{_cells(Row(wording.OVERHEAD, cost.overhead), cost.total)}<td></td></tr></table>'


def _cells(row: Row, total: int) -> str:
    summary = f" <small>{_text(' '.join(row.summary.split()))}</small>" if row.summary else ""
    return f"<td>{_text(row.label)}{summary}</td>" + "".join(f"<td>{figure}</td>" for figure in row.figures(total))
