import json
from pathlib import Path

import pytest
import tomlkit

from tests.token_budget.samples import by_name, entry
from token_budget import BudgetError, client_servers, read_source
from token_budget.sources.clients import CLIENTS, Machine, parse


@pytest.mark.parametrize(
    ("client", "platform", "environ", "expected"),
    [
        ("claude-desktop", "darwin", {}, "h/Library/Application Support/Claude/claude_desktop_config.json"),
        ("claude-desktop", "win32", {"APPDATA": "r"}, "r/Claude/claude_desktop_config.json"),
        ("claude-code", "linux", {}, "h/.claude.json"),
        ("claude-code", "linux", {"CLAUDE_CONFIG_DIR": "c"}, "c/.claude.json"),
        ("cursor", "win32", {}, "h/.cursor/mcp.json"),
        ("vscode", "linux", {}, "h/.config/Code/User/mcp.json"),
        ("vscode", "linux", {"XDG_CONFIG_HOME": "x"}, "x/Code/User/mcp.json"),
        ("codex", "linux", {"CODEX_HOME": ""}, "h/.codex/config.toml"),
        ("codex", "darwin", {"CODEX_HOME": "c"}, "c/config.toml"),
        ("gemini", "linux", {"GEMINI_CLI_HOME": "g"}, "g/.gemini/settings.json"),
    ],
)
def test_where_configs_are(client, platform, environ, expected):
    assert CLIENTS[client].user_config(Machine(platform, Path("h"), environ)) == Path(expected)


def test_a_store_install_of_claude_desktop(home):
    folder = home / "AppData/Local/Packages/Claude_abc/LocalCache/Roaming/Claude"
    folder.mkdir(parents=True)
    assert CLIENTS["claude-desktop"].user_config(Machine("win32", home, {})).parent == folder
    # It reads the ordinary config for as long as it has no private one.
    for place in (home / "AppData/Roaming/Claude", folder):
        place.mkdir(parents=True, exist_ok=True)
        (place / "claude_desktop_config.json").write_text("{}")
        assert CLIENTS["claude-desktop"].user_config(Machine("win32", home, {})).parent == place


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_each_client_is_found_and_its_prefix_counted(measure, save, fake, client):
    document = {client.servers_key: {"my files": entry(fake("plain"))}}
    path = save(client.user_config(), tomlkit.dumps(document) if client.format == "toml" else document)
    (server,) = measure("--client", client.name, "--no-defer", "--model", "claude-sonnet-4-6")["servers"]
    assert server["name"] == "my files"
    assert "my_files" in server["prefix"]
    assert server["tokens"] > measure("--", *fake("plain"))["servers"][0]["tokens"]
    assert read_source(path)[0].prefix == server["prefix"]


def test_a_client_with_no_config(run):
    assert "Cursor has no config at" in run("--client", "cursor", status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_with_comments_and_a_bom(encoding):
    text = '// Mine\r\n{"servers": {/* on */ "a": {"url": "http://127.0.0.1:1//x",},},}'
    Path("mcp.json").write_bytes(text.encode(encoding))
    assert [(server.name, server.url) for server in read_source("mcp.json")] == [("a", "http://127.0.0.1:1//x")]


def test_a_large_config_with_comments_is_read_and_an_error_keeps_its_line():
    text = '/* one\ntwo */ {"a": "/* \\" //", "b": [' + "1, // c\n" * 100_000
    assert parse(text + "]}", "json") == {"a": '/* " //', "b": [1] * 100_000}
    with pytest.raises(BudgetError, match="line 100002 "):
        parse(text + "}", "json")


@pytest.mark.parametrize("unit", ["/* ", '\\"', ", "])
def test_what_is_never_closed_is_refused_without_quadratic_work(unit):
    with pytest.raises(BudgetError, match="not valid JSON"):
        parse("{} " + unit * 500_000, "json")


def test_narrower_scopes_win_and_disabled_servers_stay_off(home, save):
    private = {"mcpServers": {"c": {"command": "private"}}, "disabledMcpjsonServers": ["refused"]}
    private |= {"hasTrustDialogAccepted": True, "enableAllProjectMcpServers": True}
    user = {name: {"command": "user"} for name in "abc"} | {"off": {"command": "x", "disabled": True}}
    elsewhere = {"mcpServers": {"other": {"command": "x"}}}
    save(home / ".claude.json", {"mcpServers": user, "projects": {str(Path.cwd()): private, "/other": elsewhere}})
    save(".mcp.json", {"mcpServers": {name: {"command": "project"} for name in ("b", "c", "refused")}})
    servers = client_servers("claude-code", Path.cwd())
    assert {server.name: server.command[0] for server in servers} == {"a": "user", "b": "project", "c": "private"}


def started(client):
    return {server.name: getattr(server, "command", None) for server in client_servers(client, Path.cwd())}


@pytest.mark.parametrize(
    ("trusted", "file", "settings", "expected"),
    [
        (True, ".claude/settings.local.json", {}, {"a": None}),
        (True, ".claude/settings.local.json", {"enabledMcpjsonServers": ["a"]}, {"a": ("x",)}),
        (True, ".claude/settings.local.json", {"disabledMcpjsonServers": ["a"]}, {}),
        (False, ".claude/settings.local.json", {"enableAllProjectMcpServers": True}, {"a": None}),
        (False, "../home/.claude/settings.json", {"enableAllProjectMcpServers": True}, {"a": ("x",)}),
    ],
)
def test_claude_codes_approval_is_honoured(home, save, trusted, file, settings, expected):
    save(home / ".claude.json", {"projects": {str(Path.cwd()): {"hasTrustDialogAccepted": trusted}}})
    save(".mcp.json", {"mcpServers": {"a": {"command": "x"}}})
    save(file, settings)
    assert started("claude-code") == expected


def test_only_the_clients_own_key_names_a_projects_servers(save):
    save(".mcp.json", {"servers": {"a": {"command": "x"}}, "mcp": {"mcpServers": {"b": {"command": "x"}}}})
    assert started("claude-code") == {}


def test_an_unapproved_server_is_a_row_until_its_file_is_named(measure, home, save, fake):
    save(".mcp.json", {"mcpServers": {"a": entry(fake("plain"))}})
    assert measure("--client", "claude-code")["servers"][0]["tools"]
    save(home / ".claude.json", {"projects": {}})
    assert "has not approved it" in measure("--client", "claude-code", status=1)["servers"][0]["error"]
    assert measure(".mcp.json")["servers"][0]["tools"]


@pytest.mark.parametrize(("level", "command"), [("trusted", ("x",)), ("untrusted", None)])
def test_codexs_trust_is_honoured(home, save, level, command):
    save(home / ".codex/config.toml", tomlkit.dumps({"projects": {str(Path.cwd()): {"trust_level": level}}}))
    save(".codex/config.toml", '[mcp_servers.a]\ncommand = "x"')
    assert started("codex") == {"a": command}


@pytest.mark.parametrize(
    ("rules", "command"),
    [({}, None), ({"home": "TRUST_PARENT"}, ("x",)), ({".": "TRUST_FOLDER", "project": "DO_NOT_TRUST"}, None)],
)
def test_geminis_trust_is_honoured(home, save, rules, command):
    save(home / ".gemini/trustedFolders.json", {str(home.parent / name): rule for name, rule in rules.items()})
    save(".gemini/settings.json", {"mcpServers": {"a": {"command": "x"}}})
    assert started("gemini") == {"a": command}


def test_variables_are_expanded(save, monkeypatch):
    monkeypatch.setenv("SET", "yes")
    save("app/keys.env", '# Keys\nexport KEY="a b" # old\r\nPORT=1\nMODE=on # or off\r\n')
    args = ["${env:SET}", "${SET}", "${NOT_SET:-no}", "${NOT_SET}", "${workspaceFolder}"]
    servers = {"a": {"command": "x", "args": args, "envFile": "keys.env", "env": {"PORT": 2}}}
    first, second = read_source(save("app/.vscode/mcp.json", {"servers": servers | {"b": {"url": "${input:key}"}}}))
    assert first.command == ("x", "yes", "yes", "no", "${NOT_SET}", str(Path.cwd() / "app"))
    assert first.env == {"KEY": "a b", "PORT": "2", "MODE": "on"}
    assert "${input:key}" in second.error


def test_codex_headers_and_tool_filters(measure, save, fake, monkeypatch):
    monkeypatch.setenv("TOKEN", "abc")
    remote = {"url": "http://127.0.0.1:1", "bearer_token_env_var": "TOKEN", "env_http_headers": {"X": "TOKEN"}}
    (endpoint,) = read_source(save("config.toml", tomlkit.dumps({"mcp_servers": {"a": remote}})))
    assert endpoint.headers == {"Authorization": "Bearer abc", "X": "abc"}
    local = entry(fake("paged"), enabled_tools=["page0", "page1"], disabled_tools=["page0"])
    save("config.toml", tomlkit.dumps({"mcp_servers": {"a": local, "off": local | {"enabled": False}}}))
    (server,) = measure("config.toml")["servers"]
    assert list(by_name(server["tools"])) == ["page1"]


@pytest.mark.parametrize("broken", [3, {}, {"command": ["a"]}, {"command": "a", "args": "b"}, {"url": "u", "env": [1]}])
def test_a_broken_entry_is_a_row(broken):
    Path("c.json").write_text(json.dumps({"mcpServers": {"bad": broken, "good": {"command": "x"}}}))
    bad, good = read_source("c.json")
    assert bad.error
    assert good.command == ("x",)
