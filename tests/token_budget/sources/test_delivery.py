"""What each client sends of what a server lists. The rules come from the requests of the real clients."""

from pathlib import Path

import pytest
import tomlkit

from tests.token_budget.samples import by_name, entry, tool
from token_budget import analyze, client_servers, count_text, parse_server, read_source
from token_budget.sources.clients import CLIENTS

LARGE = [tool("large", "word " * 800), tool("larger", "word " * 810)]


@pytest.fixture
def deliver(save):
    """Configures one server, and reports on `tools` as though it had listed them."""

    def report(client_name, tools, models=("claude-sonnet-4-6",), instructions="", **keys):
        client = CLIENTS[client_name]
        document = {client.servers_key: {"s": {"command": "unused", **keys}}}
        save(client.user_config(), tomlkit.dumps(document) if client.format == "toml" else document)
        (endpoint,) = client_servers(client_name, Path.cwd())
        listed = parse_server("s", {"tools": tools, "instructions": instructions})
        return analyze([endpoint.as_sent(listed)], models).models[0]

    return report


def names(report, **wanted):
    tools = report.cost.servers[0].tools
    return {item.name for item in tools if all(getattr(item, key) == value for key, value in wanted.items())}


def test_claude_code_from_config_to_report(run, measure, save, fake, home):
    save(home / ".claude.json", {"mcpServers": {"a": entry(fake("plain")), "b": entry(fake("adaptive"))}})
    save(".claude/settings.json", {"permissions": {"deny": ["mcp__a__second"]}})
    report = measure("--client", "claude-code")
    servers = by_name(report["servers"])
    (first,) = servers["a"]["tools"]
    assert (first["name"], first["deferred"], servers["a"]["denied_tools"]) == ("first", True, 1)
    assert first["tokens"] == count_text("mcp__a__first") + 1 < first["loaded_tokens"]
    assert set(by_name(servers["b"]["tools"])) == {"use_roots", "use_elicitation"}
    assert report["loaded_total"] == measure(home / ".claude.json", "--no-defer")["total"] > report["total"]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ("mcp__s", set()),
        ("mcp__s__*", set()),
        ("mcp__s__get_*", {"put"}),
        ("mcp__s__put(*)", {"get_one", "put"}),
        ("mcp__other", {"get_one", "put"}),
    ],
)
def test_claude_codes_deny_rules(deliver, save, home, rule, left):
    save(home / ".claude/settings.json", {"permissions": {"deny": [rule], "ask": ["mcp__s__put"]}})
    assert names(deliver("claude-code", [tool("get_one"), tool("put")])) == left


def test_geminis_excluded_tools(deliver, save):
    save(".gemini/settings.json", {"tools": {"exclude": ["put", "mcp_s_post", "s__get"]}})
    assert names(deliver("gemini", [tool("get"), tool("put"), tool("post")])) == {"get"}


def test_gemini_cli_adds_an_argument_to_each_tool(deliver):
    tools = [tool("get"), tool("put")]
    assert deliver("gemini", tools).cost.tokens - deliver("cursor", tools).cost.tokens == 2 * 62


@pytest.mark.parametrize(
    ("settings", "model", "defers"),
    [
        ({}, "claude-sonnet-4-6", True),
        ({"env": {"ENABLE_TOOL_SEARCH": "false"}}, "claude-sonnet-4-6", False),
        ({"env": {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}}, "claude-sonnet-4-6", False),
        ({"permissions": {"deny": ["ToolSearch"]}}, "claude-sonnet-4-6", False),
        ({"env": {"ENABLE_TOOL_SEARCH": "auto"}}, "claude-sonnet-4-6", False),
        ({"env": {"ENABLE_TOOL_SEARCH": "auto:1"}}, "claude-sonnet-4-6", True),
        ({"env": {"ENABLE_TOOL_SEARCH": "auto:1"}}, "claude-sonnet-4-6[1m]", False),
    ],
)
def test_when_claude_code_defers(deliver, save, settings, model, defers):
    save(".claude/settings.local.json", settings)
    report = deliver("claude-code", [*LARGE, tool("third", "word " * 800)], [model])
    assert bool(names(report, deferred=True)) == defers


def test_settings_override_the_environment(deliver, save, monkeypatch):
    monkeypatch.setenv("ENABLE_TOOL_SEARCH", "false")
    assert not names(deliver("claude-code", LARGE), deferred=True)
    save(".claude/settings.json", {"env": {"ENABLE_TOOL_SEARCH": "true"}})
    assert names(deliver("claude-code", LARGE), deferred=True)


def test_always_load(deliver):
    tools = [tool("usual"), tool("marked") | {"_meta": {"anthropic/alwaysLoad": True}}]
    assert names(deliver("claude-code", tools), deferred=True) == {"usual"}
    assert not names(deliver("claude-code", tools, alwaysLoad=True), deferred=True)


def test_what_claude_code_cuts_and_leaves_out(deliver):
    tools = [
        tool("a.b", "word " * 5000),
        tool("for_an_app") | {"_meta": {"ui": {"visibility": ["app"]}}},
        tool("odd_property", properties={"a b": {}}),
    ]
    (server,) = deliver("claude-code", tools, instructions="word " * 5000).cost.servers
    (only,) = server.tools
    assert only.name == "a_b"
    assert 800 < only.description_tokens < 850
    assert 800 < server.instructions_tokens < 850


def test_codex_defers_from_gpt_5_5_and_lists_no_names(deliver):
    assert deliver("codex", LARGE, ["gpt-5.4"]).cost.tokens > 1600
    assert deliver("codex", LARGE, ["gpt-5.5"]).cost.tokens == 0


def test_the_gateway_is_recommended_only_where_it_pays(deliver):
    huge = [tool(f"tool_{number}", "word " * 800) for number in range(40)]
    (found,) = deliver("cursor", huge).recommendations
    assert (found.command, found.extra_turns) == ("workspace-tools slim cursor", 1)
    assert 0.1 < found.cost_ratio < 0.5
    # It would save most of these tokens, and still lose money on the extra turn.
    small = deliver("cursor", huge[:3])
    assert (small.recommendations, small.choices[0].saving > 2000, small.choices[0].cost_ratio > 2) == ((), True, True)
    assert not deliver("claude-code", huge).recommendations
    assert not deliver("cursor", huge, args=["-m", "server", "serve"]).choices
    assert not deliver("cursor", huge, oauth={}).choices


def test_slim_is_not_recommended_for_servers_that_it_would_not_move(save):
    def command(endpoint):
        return endpoint.as_sent(parse_server("s", LARGE)).shortcut.command

    servers = {"mcpServers": {"s": {"command": "unused"}}}
    save(CLIENTS["cursor"].user_config(), servers)
    save(".cursor/mcp.json", servers)
    assert command(*client_servers("cursor", Path.cwd())) == "workspace-tools gateway FILE"
    assert command(*read_source(".cursor/mcp.json")) == "workspace-tools gateway FILE"
    assert command(*read_source(save("mine.json", servers))).strip("'\"").endswith("mine.json")


def test_a_gemini_policy_of_the_wrong_shape_is_named(run, save, home):
    save(home / ".gemini/settings.json", {"mcpServers": {"s": {"command": "unused"}}})
    save(home / ".gemini/policies/p.toml", "[rule]\ntoolName = 'x'")
    assert "p.toml: each rule must be" in run("--client", "gemini", status=2).stderr
