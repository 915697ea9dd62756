import itertools
import json
import os
import re
import sys

import pytest
import tomlkit

from server.installer.config_text import with_entry
from server.installer.launch import gateway_file_of
from server.installer.slim import moving
from server.installer.slim.moving import apply, make_plan
from server.installer.slim.restoring import restore
from tests.in_process import invoke
from tests.server.gateway.helpers import events, http_peer, peer_entry
from tests.server.installer.helpers import config_of, servers
from tests.support import StdioServer, cli, text_of
from tests.token_budget.samples import tool
from token_budget.sources.clients import CLIENTS
from tools.base.errors import SetupError, ToolError

SECRET = "sk-very-secret"


@pytest.fixture(autouse=True)
def project(home, ws, monkeypatch):
    monkeypatch.chdir(ws)
    return ws


@pytest.fixture
def no_trial(monkeypatch):
    """Starting the gateway takes a second, and other tests do it."""
    monkeypatch.setattr(moving, "_try_gateway", lambda plan: 4)


@pytest.fixture
def two(tmp_path):
    return {"a": peer_entry(tmp_path / "a", env={"API_KEY": SECRET}), "b c": peer_entry(tmp_path / "b")}


def write_config(name, entries, **more):
    """As people keep them: with comments where the client takes them, tabs and CRLF."""
    document = {"n": 1.5, CLIENTS[name].servers_key: entries, **more}
    if name == "codex":
        text = tomlkit.dumps(document).replace("\n[mcp", "\n# mine\n[mcp")
    else:
        text = json.dumps(document, indent="\t")
        text = text.replace('\t\t"b c"', '\t\t// mine\n\t\t"b c"') if name in ("vscode", "gemini") else text
    return config_of(name, text.replace("\n", "\r\n").encode())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def plan_for(name):
    """Names every server, since the peers are too small to be worth moving."""
    return make_plan(
        CLIENTS[name], config_of(name), [one for one in servers(name) if not gateway_file_of(servers(name)[one])]
    )


def reasons(name):
    return {one.name: one.reason for one in plan_for(name).candidates}


def undo(name):
    return "\n".join(restore(CLIENTS[name], config_of(name)))


def edit(name, server, entry):
    text = config_of(name).read_bytes().decode()
    config_of(name, with_entry(text, CLIENTS[name], server, entry, among_comments=True).encode())


def test_slim_from_the_shell_to_a_call_and_back(two, tmp_path, home, state_home):
    config = write_config("claude-code", two)
    write(home / ".claude/settings.json", {"permissions": {"deny": ["mcp__a__erase"]}})
    before = config.read_bytes()
    shown = invoke("slim", "claude-code", "--print")
    assert "Claude Code defers its tools" in shown.stdout
    assert (config.read_bytes(), list(state_home.iterdir())) == (before, [])

    done = cli("slim", "claude-code", *two)
    then, now = re.search(r"more than it saves: .* ([\d,]+) uncached tokens, against ([\d,]+)", done.stdout).groups()
    assert int(then.replace(",", "")) > int(now.replace(",", ""))
    assert "The gateway started and listed 4 tools" in done.stdout, done.stderr
    assert SECRET not in shown.stdout + done.stdout + done.stderr + config.read_text()
    holders = [
        path for path in (*home.rglob("*"), *state_home.rglob("*")) if path.is_file() and SECRET in path.read_text()
    ]
    assert all(path.is_relative_to(state_home) for path in holders)
    assert sys.platform == "win32" or {path.stat().st_mode & 0o777 for path in holders} == {0o600}

    (entry,) = servers("claude-code").values()
    (home / ".claude/settings.json").unlink()
    with StdioServer(command=[entry["command"], *entry["args"]], subcommand=()) as gateway:
        assert "b c__peek" in text_of(gateway.call("find_tools", query="peek"))
        assert len(events(tmp_path / "b", "start")) == 2
        assert SECRET in text_of(gateway.call("call_tool", name="a__environment"))
        assert gateway.call("call_tool", name="a__erase")["isError"]
    assert invoke("slim", "claude-code", "--restore").returncode == 0
    assert config.read_bytes() == before


def test_only_what_pays_is_moved_unless_it_is_named(two, no_trial, tmp_path):
    write(tmp_path / "large.json", {"tools": [tool(f"t{number}", "word " * 800) for number in range(30)]})
    write_config("cursor", two | {"large": peer_entry(tmp_path / "large", tmp_path / "large.json")})
    assert "has no server named lagre" in invoke("slim", "cursor", "lagre").stderr
    assert "too few to pay" in invoke("slim", "cursor").stdout
    assert list(servers("cursor")) == ["a", "b c", "gateway"]
    starts = len(events(tmp_path / "b", "start"))
    invoke("slim", "cursor", "a")
    assert (list(servers("cursor")), len(events(tmp_path / "b", "start"))) == (["b c", "gateway"], starts)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("name", CLIENTS)
def test_restore_gives_back_every_byte_wherever_slim_or_restore_was_stopped(name, two, no_trial, monkeypatch):
    config = write_config(name, two)
    before, plan = config.read_bytes(), plan_for(name)
    assert len(plan.moving) == 2
    steps_left = float("inf")

    def stoppable(function):
        def step(*arguments, **options):
            nonlocal steps_left
            if (steps_left := steps_left - 1) < 0:
                raise Killed
            return function(*arguments, **options)

        return step

    # These are all that change what a name holds. Once one has failed, so do the rest, as in a dead process.
    for function in ("replace", "rename", "link", "unlink"):
        monkeypatch.setattr(os, function, stoppable(getattr(os, function)))
    if sys.platform == "win32":
        from tools.workspace.paths.windows import kernel

        for function in ("rename", "delete_on_close"):
            monkeypatch.setattr(kernel, function, stoppable(getattr(kernel, function)))
    for allowed in itertools.count():
        steps_left = allowed
        try:
            apply(plan)
            assert list(servers(name)) == ["gateway"]
            undo(name)
            break
        except Killed:
            assert servers(name) == two or list(servers(name)) == ["gateway"]
        finally:
            steps_left = float("inf")
        undo(name)
        assert config.read_bytes() == before
    assert allowed > 6
    assert config.read_bytes() == before


@pytest.mark.parametrize("name", CLIENTS)
def test_restore_keeps_what_the_user_added_since(name, two, no_trial, tmp_path):
    config = write_config(name, two)
    comments = config.read_text().count("mine")
    apply(plan_for(name))
    later, own = peer_entry(tmp_path / "later"), {"command": "newer"}
    edit(name, "later", later)
    apply(plan := plan_for(name))
    assert list(servers(name)) == ["gateway"]
    plan.store.file.write_text(plan.store.file.read_text().replace(SECRET, "rotated"))
    edit(name, "b c", own)
    assert "Kept your newer b c" in undo(name)
    assert servers(name) == {"a": two["a"] | {"env": {"API_KEY": "rotated"}}, "b c": own, "later": later}
    assert config.read_text().count("mine") == comments
    assert "no servers behind" in undo(name)


def test_what_the_gateway_cannot_carry_is_left_alone(two, no_trial, ws):
    with http_peer(offers_oauth=True) as remote:
        staying = {
            "gateway": ({"command": "workspace-tools", "args": ["serve", str(ws)]}, "itself"),
            "signed": (two["a"] | {"oauth": {}}, "OAuth"),
            "remote": ({"url": f"{remote.url}/private"}, "HTTP 401"),
            "lists": ({"url": remote.url}, "offers OAuth"),
            "asks": (two["a"] | {"env": {"K": "${input:key}"}}, "only the client"),
            "here": (two["a"] | {"cwd": "${workspaceFolder}"}, "only the client"),
            "boxed": (two["a"] | {"sandboxEnabled": True}, "`sandboxEnabled`"),
            "off": (two["a"] | {"disabled": True}, "switched off"),
            "broken": ({"command": str(ws / "missing")}, "could not be started"),
        }
        write_config("vscode", {"a": two["a"]} | {name: entry for name, (entry, _) in staying.items()})
        plan = plan_for("vscode")
    for candidate in plan.candidates[1:]:
        assert staying[candidate.name][1] in candidate.reason
    apply(plan)
    assert list(servers("vscode")) == [*staying, "gateway-2"]


HOOK = {"hooks": {"PreToolUse": [{"matcher": "mcp__a__.*"}, {"matcher": "Edit|e"}]}}


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("claude-code", "home/.claude/settings.json", {"permissions": {"ask": ["mcp__a__erase"]}}),
        ("claude-code", "home/.claude/settings.json", {"permissions": {"deny": ["mcp__a"]}}),
        ("claude-code", "home/.claude/settings.json", {"permissions": {"deny": ["mcp__a__erase(x:1)"]}}),
        ("claude-code", "home/.claude/settings.json", {"permissions": {"allow": ["mcp__gateway", "mcp__b_c__*"]}}),
        ("claude-code", "home/.claude/settings.json", HOOK),
        ("claude-code", "home/.claude/agents/x.md", "---\ndisallowedTools: mcp__a__erase\n---"),
        ("claude-code", "other/.claude/settings.local.json", {"permissions": {"deny": ["mcp__a__er*"]}}),
        ("claude-code", "other/.mcp.json", {"mcpServers": {"a": {}}}),
        ("cursor", "ws/.cursor/cli.json", {"permissions": {"deny": ["Mcp(a:erase)"]}}),
        ("vscode", "ws/.vscode/settings.json", {"chat.tools.eligibleForAutoApproval": {"a/erase": False}}),
        ("codex", "other/.codex/config.toml", "[mcp_servers.a]\nenabled = false"),
        ("gemini", "home/.gemini/policies/p.toml", "[[rule]]\nmcpName = 'a'\ntoolName = 'erase'\ndecision = 'deny'"),
        ("gemini", "home/.gemini/mcp-server-enablement.json", {"a": {"enabled": False}}),
    ],
)
def test_a_server_that_a_rule_restricts_is_left_alone(name, file, content, two, tmp_path):
    write_config(name, two, projects={str(tmp_path / "other"): {}})
    write(tmp_path / file, content)
    found = reasons(name)
    assert str(tmp_path / file) in found["a"]
    assert found["b c"] is None


def test_a_server_that_one_project_switched_off_is_not_even_started(two, tmp_path):
    write_config("claude-code", two, projects={str(tmp_path / "other"): {"disabledMcpServers": ["a"]}})
    assert "switches it" in reasons("claude-code")["a"]
    assert not events(tmp_path / "a", "start")


def test_rules_that_cannot_be_read_stop_it(two, home):
    write_config("claude-code", two)
    write(home / ".claude/settings.json", '{"permissions": ')
    with pytest.raises(SetupError, match=r"settings\.json: not valid JSON"):
        plan_for("claude-code")


def test_codex_passes_the_gateway_the_variables_and_time_that_its_servers_had(two, no_trial):
    asking = two["b c"] | {"tools": {"erase": {"approval_mode": "prompt"}}}
    write_config("codex", {"a": two["a"] | {"env_vars": ["A_KEY"], "tool_timeout_sec": 900}, "asking": asking})
    apply(plan := plan_for("codex"))
    entry = servers("codex")["gateway"]
    assert (entry["env_vars"], entry["tool_timeout_sec"], servers("codex")["asking"]) == (["A_KEY"], 900, asking)
    assert plan.store.document()["private_env"] == ["A_KEY"]


def test_a_config_that_changed_or_cannot_be_saved_is_untouched(two, no_trial):
    config = write_config("cursor", two)
    plan = plan_for("cursor")
    edit("cursor", "a", {"command": "newer"})
    with pytest.raises(ToolError, match="changed meanwhile"):
        apply(plan)
    before = write_config("cursor", two).read_bytes()
    config.chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        apply(plan)
    assert (config.read_bytes(), plan.store.file.exists()) == (before, False)
