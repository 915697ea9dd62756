import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.agent.catalog import publish
from server.settings.configuration import Flags, configure
from server.settings.schema import read_settings
from tests.in_process import invoke
from tests.support import StdioServer, cli, open_tools
from tools.base.errors import SetupError

CONFIG = """\
# 工具声明：这个文件告诉智能体可以使用哪些工具，以及需要遵守的安全规则
agent:
  model: some-model
  tools:
    - name: read_file
      description: "读取指定路径的文件内容"
      parameters:
        path: { type: string, required: true }
        limit: { type: integer, default: 2 }
    - search_web
    - write_file
  safety:
    require_confirmation: ["write_file"]
"""


def load(ws, text, **flags):
    path = ws.parent / "settings.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return configure([ws], Flags(config=path, **flags))


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_settings_file_loads_however_it_was_saved(ws, codec, line_end):
    catalog = publish(load(ws, CONFIG.replace("\n", line_end).encode(codec)).default)
    assert list(catalog.tools) == ["read_file", "write_file"]
    assert catalog.definitions[0]["description"] == "读取指定路径的文件内容"


@pytest.mark.anyio
async def test_its_defaults_and_confirmations_apply(ws):
    load(ws, CONFIG)
    (ws / "a").write_bytes(b"1\n2\n3\n")
    async with open_tools(ws, config=ws.parent / "settings.yaml") as tools:
        assert (await tools.read_file(path="a")).text == "1\n2\n"
        assert "no way to ask" in (await tools.write_file(path="b", content="x")).text
    assert not (ws / "b").exists()


def test_a_users_config_loads_as_it_is(ws, shared_cases, tmp_path):
    with (
        (tmp_path / "stderr").open("w") as stderr,
        StdioServer(ws, "--config", shared_cases / "agent_config.yaml", stderr=stderr) as server,
    ):
        tools = {tool["name"]: tool for tool in server.request("tools/list")["result"]["tools"]}
    assert list(tools) == ["read_file", "run_command", "write_file"]
    assert list(tools["run_command"]["inputSchema"]["properties"]) == ["command", "timeout"]
    assert "search_web is left out" in (tmp_path / "stderr").read_text()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("agent: {safety: {read_onyl: true}}", "agent.safety.read_onyl is not a setting"),
        ("agents: {bob: {readonly: true}}", "the nearest is agents.bob.safety.read_only"),
        ("agent: {safety: {sandbox: docker}}", "agent.safety.sandbox has a bad value"),
        ("agent: {safety: {deny_paths: .env}}", "agent.safety.deny_paths must be a list"),
        ("agent: {safety: {require_confirmation: [write]}}", "require_confirmation: there is no tool 'write'"),
        ("agent: {safety: {blocked_commands: ['']}}", "blocked_commands"),
        ("agent: {tools: [reed_file]}", "no tool 'reed_file'"),
        ("agent: {tools: [{name: read_file, parameters: {file: {}}}]}", "parameters.file"),
        ("agent: {tools: [{name: read_file, parameters: {path: {type: integer}}}]}", "path.type"),
        ("agent: {tools: [{name: read_file, parameters: {limit: {default: many}}}]}", "limit.default"),
        ("agents: {a: {workspace: missing}}", "agents.a.workspace"),
        ("agent:\n  safety: {read_only: true}\n  safety: {}", "'safety' is repeated on line 3"),
        ("agent:\n\tmodel: x", "line 2"),
        ("[" * 5000, "nested"),
        ("- a", "top level"),
        ("safety: {read_only: true}", "put it under agent"),
        ("agents: {alice: {read_only: true}}", "put it under agents.alice.safety"),
        ("agents: {alice: {safety: {workspace: a}}}", "put it under agents.alice"),
        ("agents: {a: {tools: [nope]}}", "agents.a: tools"),
        ("agent: {safety: {deny_paths: [../ws/a]}}", "would match nothing"),
        ("agent: {safety: {deny_paths: ['keys\\a.pem']}}", "would match nothing"),
        ("agent: {safety: {deny_paths: [*.pem]}}", "quotes"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_setting_stops_the_start_and_is_named(ws, text, said):
    (ws.parent / "settings.yaml").write_text(text)
    done = invoke("serve", ws, "--config", ws.parent / "settings.yaml")
    assert done.returncode == 2
    assert said in done.stderr


@pytest.mark.parametrize(("name", "codec"), [("机密", "gbk"), ("contraseñas", "cp1252")])
def test_a_rule_is_never_taken_from_a_guessed_encoding(ws, name, codec):
    with pytest.raises(SetupError, match="Save it as UTF-8"):
        load(ws, f"agent: {{safety: {{deny_paths: [{name}]}}}}".encode(codec))


def test_merges_of_merges_do_not_explode(ws):
    lines = ["k0: &k0 {a: 1}", *(f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}" for n in range(60))]
    with pytest.raises(SetupError, match="k0 is not a setting"):
        load(ws, "\n".join(lines))


def test_named_agents_override_the_shared_section_and_flags_override_both(ws):
    (ws.parent / "own").mkdir()
    text = "agent: {safety: {deny_paths: [a], sandbox: landlock}}\nagents:\n  plain:\n  "
    text += "reviewer: {workspace: own, safety: {read_only: true, read_paths: [docs]}}"
    configuration = load(ws, text, sandbox="none")
    reviewer = configuration.agent("reviewer")
    assert (reviewer.safety.deny_paths, reviewer.safety.read_only, reviewer.safety.sandbox) == (("a",), True, "none")
    assert (reviewer.roots, reviewer.safety.read_paths) == (
        ((ws.parent / "own").resolve(),),
        (str(ws.parent / "docs"),),
    )
    assert not {"write_file", "edit_file", "move_file"} & set(publish(reviewer).tools)
    assert not configuration.agent("plain").safety.read_only


def test_folders_that_hold_home_or_state_are_refused(ws, tmp_path, state_home):
    home = {"HOME": str(ws), "USERPROFILE": str(ws)}
    for folder, said in ((ws.anchor, "home"), (ws, "home"), (tmp_path, "home"), (state_home, "state folder")):
        done = invoke("serve", folder, env=home)
        assert done.returncode == 2
        assert said in done.stderr


def test_a_missing_first_folder_stops_the_start_and_a_later_one_is_left_out(ws):
    assert invoke("serve", ws / "missing", ws).returncode == 2
    done = cli("serve", ws, ws / "missing")
    assert done.returncode == 0
    assert "missing does not exist and is left out" in done.stderr


WORDS = ["agent", "agents", "safety", "tools", "name", "parameters", "path", "default", "deny_paths", "read_file"]
WORDS += ["workspace", "read_paths", "search", "searxng_url", "type", "required", "limit", "~", "\0"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
)
YAML = st.lists(st.sampled_from([*WORDS, *":-[]{},\n \t'\"#|>?", "&a ", "*a", "<<: ", "!!bool ", "!!set "])).map(
    "".join
)


def test_any_settings_file_loads_or_gets_a_sentence(ws):
    @given(VALUES.map(json.dumps) | YAML | st.binary())
    def check(text):
        try:
            assert publish(load(ws, text).default).definitions is not None
        except SetupError as error:
            message = str(error)
            assert "Traceback" not in message

    check()


@pytest.mark.anyio
async def test_the_servers_own_program_is_protected():
    checkout = Path(__file__).parents[3]
    async with open_tools(checkout) as tools:
        for name in ("server/agent/dispatch.py", "tools/shell/runner/keeper.py", "token_budget/cli.py"):
            # The edit could not land even if it were allowed: the text is not there.
            result = await tools.edit_file(path=name, old="\0", new="x")
            assert "is protected" in result.text
        assert "is protected" not in (await tools.edit_file(path="README.md", old="\0", new="x")).text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("agent:\n\xa0\xa0tools: [read_file]\n", "line 2.*NO-BREAK SPACE"),
        ("agent:\n  safety:\n    read_only:\xa0true\n", "line 3.*NO-BREAK SPACE"),
        ("agent:\n  tools:\n    -\xa0read_file\n", "line 3.*NO-BREAK SPACE"),
    ],
)
def test_a_file_that_is_not_what_it_looks_like_is_refused(tmp_path, text, message):
    (path := tmp_path / "settings.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(SetupError, match=message):
        read_settings(path)
    path.write_text("# a\xa0note\nagent: {safety: {deny_paths: ['my\xa0keys']}}\n", encoding="utf-8")
    assert read_settings(path).agent.safety.deny_paths == ("my\xa0keys",)
