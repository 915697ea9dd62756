import codecs
import json
import os
import stat
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import json5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from server.installer import installation
from server.installer.config_file import editing
from server.installer.config_text import NotEditableError, with_entry
from server.installer.installation import guarded_folder
from server.installer.json_text import with_member
from server.installer.launch import launch_entry
from server.installer.trial import try_entry
from server.settings.configuration import Flags
from tests.in_process import invoke
from tests.server.installer.helpers import config_of, servers
from tests.support import StdioServer, text_of
from token_budget import Server
from token_budget.sources.clients import CLIENTS, Machine, parse, read_config
from tools.base.errors import ToolError

NAME = "workspace-tools"
ENTRY = {"command": "python", "args": ["-I", "C:\\项目 #1"]}
OTHERS = b'{\r\n\t"n": 1.50e3, "s": "\\u00e9",\r\n\t"mcpServers": {\r\n\t\t"other": {"command": "x"}\r\n\t}\r\n}'
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links, modes and names")
pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def no_trial(monkeypatch):
    """Starting the server takes a second, and other tests do it."""
    monkeypatch.setattr(installation, "try_entry", lambda entry: Server("untried"))


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "我的 project").mkdir()
    return folder


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_gets_the_entry(project, client, no_trial):
    done = invoke("install", client, ".", cwd=project)
    assert done.returncode == 0, done.stderr
    assert servers(client)[NAME].items() >= launch_entry([project.resolve()], Flags(), None).items()


def test_the_entry_starts_bare_beside_a_server_py(project, monkeypatch):
    (project / "server.py").write_text("raise SystemExit('the wrong server')")
    entry = launch_entry([project.resolve()], Flags(), None)
    for name in set(os.environ) - {"SYSTEMROOT", "USERPROFILE", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    with StdioServer(
        command=[entry["command"], *entry["args"]], subcommand=(), env=entry["env"], cwd=project
    ) as server:
        assert "the wrong server" in text_of(server.call("read_file", path="server.py"))


def test_install_twice_then_remove_gives_back_every_byte(ws, request):
    config = config_of("cursor", OTHERS)
    assert "listed 12 tools" in invoke("install", "cursor", ws).stdout
    installed = config.read_bytes()
    assert installed.startswith(OTHERS[: OTHERS.index(b"}") + 1] + b',\r\n\t\t"workspace-tools": {\r\n\t\t\t"type"')
    request.getfixturevalue("no_trial")
    assert "already" in invoke("install", "cursor", ws).stdout
    ws.rmdir()
    assert [invoke("install", "cursor", ws, "--remove").returncode for _ in range(2)] == [0, 0]
    kept = {path.name: path.read_bytes() for path in config.parent.iterdir()}
    assert kept == {"mcp.json": OTHERS, "mcp.json.bak": OTHERS, "mcp.json.bak.2": installed}


def test_print_passes_on_the_flags_and_writes_nothing(ws, home, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "BSA-secret")
    (ws.parent / "s.yaml").write_text("agents: {bot: {}}")
    flags = ["--agent", "bot", "--tools", "read_file", "--sandbox", "none", "--read-only", "--allow-network"]
    done = invoke("install", "codex", "ws", "--print", "--config", "s.yaml", *flags, cwd=ws.parent)
    arguments = tomllib.loads(done.stdout)["mcp_servers"][NAME]["args"]
    assert arguments == ["-I", "-m", "server", "serve", str(ws), "--config", str(ws.parent / "s.yaml"), *flags]
    assert "BSA-secret" not in done.stdout + done.stderr
    assert not list(home.iterdir())


def test_an_update_keeps_what_the_user_added_and_says_what_was(ws, no_trial):
    old = {
        "command": "gone",
        "args": ["-I", "-m", "server", "serve", str(ws), "--read-only"],
        "env": {"K": "v"},
        "t": 9,
    }
    config_of("gemini", json.dumps({"mcpServers": {NAME: old}}).encode())
    assert "--read-only" in invoke("install", "gemini", ws).stdout
    entry = servers("gemini")[NAME]
    assert (entry["command"], entry["args"][-1], entry["env"]["K"], entry["t"]) == (sys.executable, str(ws), "v", 9)


@pytest.mark.parametrize(
    "arguments", [["-I", "-m", "server", "serve", "elsewhere"], ["another-server", "--key=secret"]]
)
def test_an_entry_for_something_else_is_replaced_only_on_request(ws, arguments, no_trial):
    data = json.dumps({"mcpServers": {NAME: {"command": "x", "args": arguments}}}).encode()
    config = config_of("claude-code", data)
    refused = invoke("install", "claude-code", ws)
    assert (refused.returncode, invoke("install", "claude-code", ws, "--remove").returncode) == (1, 1)
    assert "--name" in refused.stderr
    assert config.read_bytes() == data
    replaced = invoke("install", "claude-code", ws, "--replace")
    assert servers("claude-code")[NAME]["args"][-1] == str(ws)
    assert "secret" not in refused.stderr + replaced.stdout


def test_claude_code_loads_the_tools_at_once_unless_the_user_chose_otherwise(ws, no_trial):
    invoke("install", "claude-code", ws)
    entry = servers("claude-code")[NAME]
    assert entry["alwaysLoad"] is True
    config_of("claude-code", json.dumps({"mcpServers": {NAME: entry | {"alwaysLoad": False}}}).encode())
    assert "already" in invoke("install", "claude-code", ws).stdout


def test_the_folders_that_macos_guards_are_recognised(home):
    mac = Machine("darwin", home)
    folders = ["Documents/site", "desktop", "Downloads/a/b", "Documents-old", "code/Documents"]
    found = [guarded_folder([home / "code", home / folder], mac) for folder in folders]
    assert found == ["Documents", "Desktop", "Downloads", None, None]
    assert guarded_folder([home / "Documents"], Machine("linux", home)) is None


def test_installs_at_once_all_land(ws):
    # In place of its trial, each waits for the others, so that all three reach the config together.
    program = """
from server.cli import main
from server.installer import installation
from token_budget import Server
installation.try_entry = lambda entry: input("ready\\n") or Server("untried")
main()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-I", "-c", program, "install", "cursor", ws, "--name"]
    installs = [subprocess.Popen([*command, name], **pipes) for name in "abc"]
    for install in installs:
        install.stdout.readline()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda install: install.communicate(b"\n"), installs))
    assert sorted(servers("cursor")) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("client", "data", "status", "said"),
    [
        ("cursor", b'{"mcpServers": {"a": ', 2, "not valid JSON"),
        ("cursor", b"[]", 2, "JSON object"),
        ("cursor", b'{"mcpServers": []}', 2, "one entry for each name"),
        ("cursor", b'{"a": "caf\xe9"}', 2, "byte 10"),
        ("codex", b"model = \n", 2, "not valid TOML"),
        ("vscode", b'{\n// mine\n"servers": {}}', 1, '"servers": {\n    "workspace-tools": {'),
    ],
)
def test_a_config_that_cannot_be_edited_is_untouched(ws, client, data, status, said, no_trial):
    config = config_of(client, data)
    done = invoke("install", client, ws)
    assert done.returncode == status
    assert said in done.stderr
    assert {path: path.read_bytes() for path in config.parent.iterdir()} == {config: data}


@pytest.mark.parametrize(
    ("client", "folder", "flags", "said"),
    [
        ("cursor", "home", [], "home folder"),
        ("cursor", "ws", ["--tools", "nope"], "no tool"),
        ("cursor", "ws", ["--name", "a b"], "--name"),
        ("cursor", "${env}", [], "as a variable"),
        ("gemini", "$HOME", [], "as a variable"),
        ("claude-desktop", "ws", ["--project"], "no config for one project"),
    ],
)
def test_what_could_not_work_is_refused(tmp_path, home, client, folder, flags, said):
    (tmp_path / folder).mkdir(exist_ok=True)
    done = invoke("install", client, tmp_path / folder, *flags)
    assert done.returncode == 2
    assert said in done.stderr
    assert not list(home.iterdir())


def test_an_entry_that_does_not_start_is_reported_in_its_own_words(tmp_path):
    with pytest.raises(ToolError, match=r"no config was changed: it .* before listing its tools: broken install"):
        try_entry({"command": sys.executable, "args": ["-c", "raise SystemExit('broken install')"]})
    with pytest.raises(ToolError, match="could not be started"):
        try_entry({"command": str(tmp_path / "missing"), "args": []})


def test_a_project_config_is_backed_up_outside_the_project(ws, state_home, no_trial):
    (ws / ".mcp.json").write_bytes(OTHERS)
    assert invoke("install", "claude-code", ws, "--project").returncode == 0
    assert list(read_config(ws / ".mcp.json", "json")["mcpServers"]) == ["other", NAME]
    assert [path.name for path in ws.iterdir()] == [".mcp.json"]
    assert [path.read_bytes() for path in state_home.rglob("*.bak")] == [OTHERS]


@posix_only
def test_a_projects_link_is_not_followed(ws, home):
    (ws / ".cursor").symlink_to(home)
    assert invoke("install", "cursor", ws, "--project").returncode == 2
    assert not list(home.iterdir())


def save(config, text):
    with editing(config) as file:
        return file.save(text, config.with_name("backup"))


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_the_encoding_stays(bom, encoding):
    config = config_of("cursor", bom + '{"a": "旧"}'.encode(encoding))
    save(config, '{"a": "新"}')
    assert config.read_bytes() == bom + '{"a": "新"}'.encode(encoding)


@posix_only
def test_links_and_modes_stay_and_new_files_are_private(home):
    target, link = config_of("cursor", b"{}"), home / "link.json"
    target.chmod(0o664)
    link.symlink_to(target)
    backup = save(link, "{ }")
    save(home / "new.json", "{}")
    assert (link.is_symlink(), target.read_bytes()) == (True, b"{ }")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (target, backup, home / "new.json")] == [0o664, 0o600, 0o600]
    target.chmod(0o444)
    with pytest.raises(NotEditableError, match="read-only"):
        save(link, "{}")
    os.link(home / "new.json", home / "second.json")
    with pytest.raises(NotEditableError, match="hard link"):
        save(home / "new.json", "{ }")


def test_a_clients_own_save_is_not_overwritten(home):
    config = config_of("cursor", b"{}")
    with editing(config) as file:
        config.write_bytes(b'{"theirs": 1}')
        with pytest.raises(ToolError, match="Another program"):
            file.save("{ }", home / "backup")
    assert config.read_bytes() == b'{"theirs": 1}'


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "",
        '# mine\nmodel = "o3"',
        '[mcp_servers.a]\ncommand = "x" # why\n\n# about b\n[b]\nc = 1\n',
        'mcp_servers.a.command = "x"\n',
        "[mcp_servers]\na = { command = 'x' }\n",
        'mcp_servers = { a = { command = "x" } } # why\n',
    ],
)
def test_toml_keeps_its_comments_and_line_ends(text, line_end):
    text, codex = text.replace("\n", line_end), CLIENTS["codex"]
    edited = text
    for entry in (ENTRY, ENTRY | {"args": ["b"], "env": {"K": "v"}}, None):
        edited = with_entry(edited, codex, NAME, entry)
        assert tomllib.loads(edited).get("mcp_servers", {}).get(NAME) == entry
        assert edited.count("\n") == edited.count(line_end) or not text
    assert edited.replace(" ", "").rstrip() == text.replace(" ", "").rstrip()


def test_a_removal_does_not_take_the_next_tables_comment():
    with pytest.raises(NotEditableError, match="comments"):
        with_entry(f'[mcp_servers.{NAME}]\ncommand = "x"\n\n# about b\n[b]\n', CLIENTS["codex"], NAME, None)


KEYS = st.sampled_from(["servers", NAME, '"}', "é"])
VALUES = st.recursive(st.none() | st.integers() | KEYS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@given(st.dictionaries(KEYS, VALUES), st.sampled_from([None, 0, 4, "\t"]), st.booleans())
def test_json_edits_change_one_member(document, indent, ascii_only):
    text = json.dumps(document, indent=indent, ensure_ascii=ascii_only)
    table = document["servers"] if isinstance(document.get("servers"), dict) else {}
    added = with_member(text, ("servers", NAME), ENTRY, "\n")
    assert json.loads(added) == document | {"servers": table | {NAME: ENTRY}}
    removed = with_member(added, ("servers", NAME), None, "\n")
    assert json.loads(removed) == document | {"servers": {key: table[key] for key in table if key != NAME}}
    assert removed == text or not table or NAME in table


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["", " ", "\n", ' // c, "}\n', "/* c, */"]), min_size=16, max_size=16), st.data())
def test_json_edits_among_comments_keep_every_comment(gaps, data):
    tokens = ["{", '"servers":', "{", '"a":', "{", '"u":"//x,}"', "}", ",", '"b":{}', ",", '"c":{}', "?", "}", "?", "}"]
    text = "".join(token + gap for token, gap in zip(tokens, gaps, strict=False))
    edited = text.replace("?", data.draw(st.sampled_from(["", ","])))
    for name in data.draw(st.permutations("abc")):
        edited = with_entry(edited, CLIENTS["vscode"], name, None, among_comments=True)
    edited = with_entry(edited, CLIENTS["vscode"], NAME, ENTRY, among_comments=True)
    assert parse(edited, "json") == json5.loads(edited) == {"servers": {NAME: ENTRY}}
    assert edited.count("c,") == text.count("c,")


def test_a_toml_removal_among_comments_keeps_them():
    text = (
        '# about a\n[mcp_servers.a] # head\nargs = [\n  [\'#no\'], # why\n]\ns = """\n[b]\n"""\n\n'
        "# about b\n[b]\nc = 1\n[mcp_servers.'a'.env]\nK = 'v'"
    )
    edited = with_entry(text, CLIENTS["codex"], "a", None, among_comments=True)
    assert edited == "# about a\n# head\n# why\n\n# about b\n[b]\nc = 1\n"
