"""The report as one page, with no script and nothing to fetch. All but its opening is folded."""

import html
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from token_budget.analysis import Report
from token_budget.counting.costs import ServerCost
from token_budget.reports import details, overview
from token_budget.reports.details import PARTS, ToolRow
from token_budget.reports.overview import Line
from token_budget.reports.treemap import Box, layout
from token_budget.text import counted, printable, shorten

_MAP = Box(0, 0, 1100, 420)
_TITLE_HEIGHT = 17
_HUES = (214, 150, 28, 280, 350, 185, 85, 318, 50, 245)

_Servers = Sequence[tuple[ServerCost, list[ToolRow]]]


def render(report: Report) -> str:
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    body = "\n".join(_body(report))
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


def _cells(cells: Iterable[str], tag: str = "td") -> str:
    return "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells)


def _colour(position: int, lightness: float = 40) -> str:
    return f"hsl({_HUES[position % len(_HUES)]} 52% {lightness:.0f}%)"


def _body(report: Report) -> Iterator[str]:
    names = overview.model_names(report)
    servers = [(costs[0], details.tool_rows(costs)) for costs in overview.servers_across_models(report)]
    yield f"<h1>{overview.headline(report)}</h1>"
    yield from _overview(report)
    for tip in overview.tips(report):
        command = f" <code>{_text(tip.command)}</code>" if tip.command else ""
        yield f'<p class="tip">{_text(tip.claim)}{command} <small>{_text(tip.explanation)}</small></p>'
    yield from _listing(details.CHOICES, details.choice_lines(report), names, is_open=True)
    yield from _listing(details.CHANGES, details.change_lines(report), names, is_open=True)
    if any(rows for _, rows in servers):
        yield f"<h2>{details.tools_heading(report)}</h2>"
        yield from _treemap(servers)
        yield from _most_used(servers)
        yield from _tools(servers, names, details.use_headings(report))
    yield from _listing(details.ADVICE, details.advice_lines(report), names, is_open=False)
    yield f"<footer>{_cells(overview.notes(report), 'p')}</footer>"


def _overview(report: Report) -> Iterator[str]:
    yield f'<div class="scroll"><table class="overview"><tr>{_cells(["", *overview.model_names(report), "", ""], "th")}'
    for position, line in enumerate(overview.server_lines(report)):
        if line.failed:
            rest = f'<td colspan="2" class="remark bad">{_text(line.remark)}</td>'
        else:
            colour = "var(--faint)" if line.label == overview.OVERHEAD else _colour(position)
            bar = f'<div class="bar"><i style="width:{line.share or 0:.2%};background:{colour}"></i></div>'
            rest = f'<td class="share">{bar}</td><td class="remark">{_text(line.remark)}</td>'
        yield f"<tr>{_cells([line.label, *line.cells])}{rest}</tr>"
    for position, line in enumerate(overview.total_lines(report)):
        yield f'<tr class="{"fact" if position else "total"}">{_cells([line.label, *line.cells, "", ""])}</tr>'
    yield "</table></div>"


def _listing(heading: str, lines: Sequence[Line], names: Sequence[str], is_open: bool) -> Iterator[str]:
    if not lines:
        return
    yield f"<details{' open' if is_open else ''}><summary><b>{_text(heading)}</b></summary>"
    yield f'<table class="list"><tr>{_cells(["", *names], "th")}</tr>'
    for line in lines:
        yield f"<tr><td>{_text(line.label)} <small>{_text(line.remark)}</small></td>{_cells(line.cells)}</tr>"
    yield "</table></details>"


def _treemap(servers: _Servers) -> Iterator[str]:
    groups = [(position, server, rows) for position, (server, rows) in enumerate(servers) if server.loaded_tokens]
    groups.sort(key=lambda group: -group[1].loaded_tokens)
    boxes = layout([server.loaded_tokens for _, server, _ in groups], _MAP)
    yield '<div class="map">'
    for number, ((position, server, rows), box) in enumerate(zip(groups, boxes, strict=True), 1):
        # A box that is too small for the server's name has its number, which the legend explains.
        title = Box(box.x, box.y, box.width, min(_TITLE_HEIGHT, box.height))
        label = f"{number} {server.name}" if box.width > 40 else str(number)
        yield f'<div class="server" style="{_place(title)};background:{_colour(position, 22)}">{_text(label)}</div>'
        rows = [row for row in rows if row.size]
        if box.height > title.height:
            tiles = layout(
                [row.size for row in rows], Box(box.x, box.y + title.height, box.width, box.height - title.height)
            )
            for row, tile in zip(rows, tiles, strict=True):
                yield _tile(
                    row, f"{server.name}: {row.label}", tile, _colour(position, 44 - 10 * row.size / rows[0].size)
                )
    yield '</div><p class="legend">'
    for number, (position, server, _) in enumerate(groups, 1):
        yield f"<span>{_key(position)}{number} {_text(server.name)} <small>{server.loaded_tokens:,}</small></span>"
    if any(server.use for _, server, _ in groups):
        yield '<span><i class="key unused"></i>never called</span>'
    yield "</p>"


def _key(position: int) -> str:
    return f'<i class="key" style="background:{_colour(position)}"></i>'


def _place(box: Box) -> str:
    return (
        f"left:{box.x / _MAP.width:.3%};top:{box.y / _MAP.height:.3%};"
        f"width:{box.width / _MAP.width:.3%};height:{box.height / _MAP.height:.3%}"
    )


def _most_used(servers: _Servers) -> Iterator[str]:
    called = [
        (n, server, row, row.use)
        for n, (server, rows) in enumerate(servers)
        for row in rows
        if row.use and row.use.calls
    ]
    if not called:
        return
    called.sort(key=lambda entry: (-entry[3].result_tokens, -entry[3].calls))
    yield "<details open><summary><b>The tools that were called</b></summary>"
    yield f'<table class="tools"><tr>{_cells(["", "definition", *details.USE, ""], "th")}</tr>'
    for position, server, row, use in called:
        figures = (f"{number:,}" for number in (row.size, use.calls, use.errors, use.result_tokens))
        share = use.result_tokens / (called[0][3].result_tokens or 1)
        bar = f'<div class="bar"><i style="width:{share:.2%};background:{_colour(position)}"></i></div>'
        label = f"{_text(row.label)} <small>{_text(server.name)}</small>"
        yield f'<tr><td>{label}</td>{_cells(figures)}<td class="share">{bar}</td></tr>'
    yield "</table></details>"


def _tile(row: ToolRow, title: str, box: Box, colour: str) -> str:
    columns, lines = int((box.width - 8) / 7), int((box.height - 20) / 13.5)
    name = _text(shorten(row.label, columns * lines)) if columns > 7 and lines > 0 else ""
    label = f"<p><b>{row.size:,}</b>{name}</p>" if box.width > 32 and box.height > 18 else ""
    use = f", {counted(row.use.calls, 'call')}" if row.use else ""
    unused = ' class="unused"' if row.use and not row.use.calls else ""
    style = f"{_place(box)};background-color:{colour}"
    return f'<div{unused} style="{style}" title="{_text(title)}, {row.size:,} tokens{use}">{label}</div>'


def _tools(servers: _Servers, names: Sequence[str], use: Sequence[str]) -> Iterator[str]:
    largest = max(rows[0].size for _, rows in servers if rows) or 1
    parts = "".join(f'<th><i class="key {part}"></i>{part}</th>' for part in PARTS)
    for position, (server, rows) in enumerate(servers):
        if not rows:
            continue
        yield (
            f"<details><summary>{_key(position)}<b>{_text(server.name)}</b> "
            f"<small>{_text(details.server_caption(server))}</small></summary>"
            f'<table class="tools"><tr>{_cells(["", *names], "th")}{parts}{_cells(use, "th")}<th></th></tr>'
        )
        for row in rows:
            widths = zip(PARTS, row.bar_parts(), strict=True)
            bar = "".join(f'<i class="{part}" style="width:{size / largest:.2%}"></i>' for part, size in widths)
            label = f"{_text(row.label)} <small>{_text(' '.join(row.summary.split()))}</small>"
            figures = _cells(row.figures(bool(use)))
            yield f'<tr><td>{label}</td>{figures}<td class="share"><div class="bar">{bar}</div></td></tr>'
        yield "</table></details>"
