import importlib.util
import statistics
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.benchmarks import token_accuracy
from tests.token_budget import fuzz
from tests.token_budget.samples import exploding, tool
from token_budget import (
    BudgetError,
    Meter,
    count_text,
    count_tools,
    parse_server,
    read_source,
)
from token_budget.counting.claude_tokenizer import ClaudeTokenizer
from token_budget.counting.estimates import Estimator
from token_budget.counting.rendering import RENDERINGS

HAS_CTOK = importlib.util.find_spec("ctok") is not None
needs_ctok = pytest.mark.skipif(not HAS_CTOK, reason="ctok needs Python 3.12")
FRAGMENTS = (
    *("a", "the", "The", "URL", "HTTPS", "getById", "s", "ll", "t", "I", "internationalization", "7", "2027"),
    *" \n\t\r\x00\x01'\"_-.,:{}[]<>/\\`@",
    *(
        "  ",
        '": "',
        '"}, "',
        "-" * 70,
        " " * 40,
        "é",
        "\u0301",
        "’",
        "—",
        "读取",
        "🧮",
        "\ufdd0",
        "⟨bow⟩",
        "\ud800",
        "٣",
    ),
)


def rendered(rendering, definition):
    return RENDERINGS[rendering].render(parse_server("x", definition).tools[0])


@needs_ctok
@pytest.mark.parametrize(("version", "frame"), [("3.0", 7), ("4.7", 11), ("4.8", 6)])
def test_claude_counts_are_those_of_ctok(version, frame):
    import ctok

    ours = ClaudeTokenizer(version)

    @settings(max_examples=400)
    @example("It's the user's, and they'll 'quote' it.\n\n")
    @given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=25).map("".join) | st.text(min_size=1))
    def same(text):
        assert ours.count(text) == ctok.token_count(text, version) - frame

    same()
    vocabulary = " ".join(list(ctok.pieces(version))[::17]).replace("⟨bow⟩", "").replace("⟨eow⟩", "")
    assert ours.count(vocabulary) == ctok.token_count(vocabulary, version) - frame


def test_claude_sees_sorted_json():
    definition = {"name": "é", "description": "", "inputSchema": {"type": "object", "$defs": {}}, "title": "Unseen"}
    expected = '<function>{"name": "é", "parameters": {"$defs": {}, "type": "object"}}</function>'
    assert rendered("claude", definition) == expected
    assert rendered("claude-ascii", definition) == expected.replace("é", "\\u00e9")


def test_openai_sees_typescript():
    properties = {
        "size": {"type": "integer", "description": "How many", "default": 5, "minimum": 0},
        "mode": {"enum": ["a", "b"], "default": "a"},
        "at": {"type": "array", "items": {"$ref": "#/$defs/Point"}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }
    point = {"type": "object", "properties": {"x": {"type": "number"}}, "additionalProperties": False}
    definition = tool("draw", "One.\n\n  Two.", properties=properties, required=["at"], **{"$defs": {"Point": point}})
    assert rendered("openai", definition).splitlines()[2:] == [
        *("// One.", "//", "// Two.", "type draw = (_: {", "// How many"),
        "size?: number, // default: 5, minimum: 0",
        'mode?: "a" | "b", // default: a',
        "at: { x?: number }[],",
        "note?: string | null,",
        "}) => any",
    ]
    assert rendered("openai", tool("ping", "", properties={})).endswith("\ntype ping = () => any")


def test_gemini_sees_a_declaration():
    text = rendered("gemini-3", tool("f", "Do", additionalProperties=False)).replace("\x01", "^")
    assert text == "^declaration:f{description:^Do^,parameters:{properties:{path:{type:^STRING^}},type:^OBJECT^}}^"


def test_gemini_2_sees_a_python_stub():
    stop = {"type": "object", "description": "A stop.", "properties": {"city": {"type": "string"}}}
    properties = {
        "stops": {"type": "array", "items": stop, "description": "In order"},
        "mode": {"type": "STRING", "enum": ["car", "bus"]},
        "days": {"type": "integer", "default": 3},
    }
    definition = tool("plan_trip", "One.\nTwo.", properties=properties, required=["stops"])
    assert [line.rstrip() for line in rendered("gemini-2", definition).splitlines() if line] == [
        *("@dataclasses.dataclass(kw_only=True)", "class PlanTripStops:"),
        *('  """A stop.', "  Attributes:", "    city:", '  """', "  city: str | None = None"),
        "def plan_trip(",
        "    stops: list[PlanTripStops],",
        "    mode: Literal['car', 'bus'] | None = None,",
        "    days: int | None = 3,",
        ") -> dict:",
        *('  """One.', "  Two.", "  Args:", "    stops: In order", "    mode:", "    days:", '  """'),
    ]


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-haiku-4-5"])
def test_claude_4_5_pays_for_escapes(model):
    chinese = [tool(description="读取一个文件的全部内容。" * 10)]
    assert count_tools(chinese, model).tokens == count_tools(chinese, "claude-sonnet-4").tokens
    assert count_tools(chinese, model).tokens > 2 * count_tools(chinese, "claude-sonnet-4-6").tokens


@needs_ctok
@pytest.mark.parametrize("version", ["3.0", "4.7"])
def test_the_estimate_for_python_3_11_is_near_the_real_count(version):
    schema = {"maxResults": {"type": "integer", "description": "How many matching lines to return, at most."}}
    text = rendered("claude", tool("search_files", "Search the project's files for a pattern.", properties=schema))
    estimate = Estimator(f"claude-{version}", "").count(text)
    assert estimate == pytest.approx(ClaudeTokenizer(version).count(text), rel=0.08)


def test_the_overhead_is_paid_once_and_only_with_tools():
    one, two = count_tools([tool()]), count_tools([tool(), tool()], instructions="Be brief.")
    assert one.overhead == two.overhead == 497
    assert two.total == 497 + 2 * one.tokens + count_text("Be brief.")
    assert count_tools([]).total == 0


def test_money_follows_the_price():
    cost = count_tools([tool()], "claude-sonnet-4-6")
    assert cost.dollars_per_1000_requests() == pytest.approx(cost.total * 0.003)
    assert cost.dollars_per_1000_requests(cached=True) == pytest.approx(cost.total * 0.0003)


def test_an_estimate_says_so():
    assert count_tools([tool()], "gemini-3.5-flash").estimate
    assert not count_tools([tool()], "gpt-4o").estimate
    assert bool(count_tools([tool()], "claude-sonnet-4-6").estimate) == (sys.version_info < (3, 12))


@pytest.mark.parametrize("model", ["gpt-5.4", "gemini-3.5-flash"])
def test_references_that_never_end_are_named(model):
    with pytest.raises(BudgetError, match=r"'bomb'.*expands to more than"):
        count_tools([exploding(40)], model)
    with pytest.raises(BudgetError, match="more than 100 levels"):
        count_tools([exploding(500)], model)
    loop = {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}
    with pytest.raises(BudgetError, match="cyclic"):
        count_tools([tool(properties={"x": {"$ref": "#/$defs/a"}}, **{"$defs": loop})], model)


def test_a_recursive_type_is_counted_with_a_note(measure, save):
    report = measure(save("t.json", tool("tree", properties={"child": {"$ref": "#"}})), "--model", "gpt-5.4")
    assert report["servers"][0]["tokens"] > 0
    assert "Cyclic $ref in tree" in report["notes"][0]


@pytest.mark.parametrize("seed", range(8))
def test_malformed_schemas_are_counted_or_refused(seed):
    fuzz.check(seed)


def test_counts_are_close_to_recorded_ones(shared_cases):
    tool_sets, _ = token_accuracy.load(shared_cases / "token-counts")
    for family in ("Claude", "OpenAI"):
        close = [token_accuracy.is_close(item.ours(), item.billed) for item in tool_sets if item.family == family]
        assert sum(close) >= 0.95 * len(close) > 0
    errors = [abs(item.ours() / item.billed - 1) for item in tool_sets if item.family.startswith("Gemini")]
    assert statistics.median(errors) < 0.05


@pytest.mark.parametrize(("model", "exact"), [("claude-sonnet-4-6", 31_468), ("claude-opus-4-8", 42_048)])
def test_the_github_catalog(shared_cases, model, exact):
    cost = Meter(model).servers(read_source(shared_cases / "catalogs" / "github-mcp-server.json"))
    assert cost.tokens == pytest.approx(exact, rel=0 if HAS_CTOK else 0.05)


@pytest.mark.parametrize("model", ["gemini-2.5-flash", "gemini-3.5-flash"])
def test_gemini_counts_its_own_result_schema_and_not_that_of_mcp(model):
    result, plain = {"type": "object", "properties": {"sum": {"type": "integer"}}}, count_tools([tool()], model).total
    assert count_tools([tool() | {"responseJsonSchema": result}], model).total > plain + 10
    assert count_tools([tool() | {"outputSchema": result}], model).total == plain
