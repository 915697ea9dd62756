import re
from html.parser import HTMLParser
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.token_budget.samples import exploding, tool
from token_budget import Server, analyze, parse_server, render
from token_budget.reports.overview import dollars
from token_budget.reports.treemap import Box, layout

HOSTILE = '<script>x</script>"><img src=x> | [a](http://b) ![c](d) `e` **f** _g_ ~~h~~ &lt; [red]\\|'


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def report_with(text):
    server = parse_server(text, [tool(text, text + "word " * 100)])
    return analyze([server, Server(f"broken {text}", error=text)])


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_names_stay_text_in_markup(format):
    def page(text):
        markup = render(report_with(text), format)
        return Page(markup if format == "html" else MarkdownIt().enable(["table", "strikethrough"]).render(markup))

    hostile, plain = page(HOSTILE), page("plain")
    assert hostile.tags == plain.tags
    assert hostile.attributes == plain.attributes
    assert HOSTILE in hostile.text


@pytest.mark.parametrize("format", ["table", "markdown", "html", "json"])
def test_control_characters_are_spelled_out(format):
    text = render(report_with("a\x1b]0;title\x07\x9b2J\r\nforged\u202e\ud800"), format)
    assert text.replace("\n", "").isprintable()
    assert "\nforged" not in text
    assert "forged" in text


def test_the_page_fetches_and_runs_nothing():
    markup = render(report_with("plain"), "html")
    page = Page(markup)
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert "url(" not in markup
    assert "@import" not in markup


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_a_report_says_what_matters(run, save, format):
    text = run(save("t.json", [tool("read_file")]), "--format", format, "--model", "gemini-3.5-flash").stdout
    for phrase in ("read_file", "context window", "left", "per 1,000 requests", "cached", "An estimate", "defer"):
        assert phrase in text


def test_the_table_shows_the_costliest_tools_unless_asked_for_all(run, save):
    source = save("t.json", [tool(f"tool_{size:02}", "word " * size) for size in range(30)])
    short = run(source).stdout
    assert short.index("tool_29") < short.index("tool_10") < short.index("10 others (--all)")
    assert "tool_09" not in short
    assert "tool_00" in run(source, "--all").stdout


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=25))
def test_tiles_are_proportional_and_do_not_overlap(sizes):
    boxes = list(layout(sorted(sizes, reverse=True), Box(0, 0, 100, 40)))
    assert [box.width * box.height for box in boxes] == pytest.approx(
        [4000 * size / sum(sizes) for size in sorted(sizes, reverse=True)]
    )
    assert all(box.x + box.width < 100.001 and box.y + box.height < 40.001 for box in boxes)
    for a, b in combinations(boxes, 2):
        across = min(a.x + a.width, b.x + b.width) - max(a.x, b.x)
        down = min(a.y + a.height, b.y + b.height) - max(a.y, b.y)
        assert min(across, down) < 1e-6


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_the_report_opens_with_the_servers_and_the_command(run, save, format):
    sources = [save(f"{name}.json", [tool(f"{name}_tool", "word " * 20_000)]) for name in ("north", "south")]
    text = run(*sources, "--format", format).stdout
    assert text.index("south") < text.index("workspace-tools slim CLIENT") < text.index("north_tool")


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_a_partial_total_says_so_in_its_headline(format):
    def headline(*servers):
        return next(
            line for line in render(analyze(servers), format).splitlines() if "total:" in line or "every" in line
        )

    good, broken = parse_server("good", [tool()]), Server("broken", error="no answer")
    assert "partial" not in headline(good)
    assert "At least" in headline(good, broken)
    assert "partial: 1 of 2 servers not measured" in headline(good, broken)
    assert "No total" in headline(broken)


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_models_stand_side_by_side(format):
    tools = [tool("twice", "word " * 55), tool("twice", "word " * 30)]
    report = analyze([parse_server("s", tools)], ["claude-sonnet-4-6", "gpt-5.4"])
    rows = [line for line in render(report, format).splitlines() if "twice" in line and "title=" not in line]
    claude, gpt = (model.cost.servers[0].tools for model in report.models)
    for row, first, second in zip(rows[:2], claude, gpt, strict=True):
        assert re.search(rf"\b{first.tokens}\D+{second.tokens}\b", row)


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
@pytest.mark.parametrize("models", [["claude-sonnet-4-6", "gpt-5.4"], ["gpt-5.4", "claude-sonnet-4-6"]])
def test_a_server_that_only_one_model_can_count(format, models):
    servers = [parse_server("deep", [exploding(500)]), parse_server("plain", [tool()]), Server("empty")]
    assert "not measured: tool" in render(analyze(servers, models), format)


def test_the_page_folds_each_server():
    markup = render(analyze([parse_server(name, [tool(f"{name}_tool")]) for name in ("north", "south")]), "html")
    assert "open" not in Page(markup).attributes
    folds = re.findall(r"(?s)<details>.*?</details>", markup)
    assert ["north_tool" in fold for fold in folds[:2]] == [True, False]


def test_every_price_is_in_whole_cents():
    shown = [dollars(amount) for amount in (1234.5, 0.47, 0.0812, 0.004, 0, None)]
    assert shown == ["$1,234.50", "$0.47", "$0.08", "under $0.01", "$0.00", ""]
