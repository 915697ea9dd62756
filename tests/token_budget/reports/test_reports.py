from html.parser import HTMLParser
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.token_budget.samples import tool
from token_budget import Server, analyze, parse_server, render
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
