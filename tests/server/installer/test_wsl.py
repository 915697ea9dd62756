import json
import sys

import pytest

from tests.support import StdioServer, cli, text_of
from tests.wsl_stand_in import DISTRIBUTION, USER, inside_wsl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="WSL is Linux")
NAME = "workspace-tools"


@pytest.fixture
def drive(tmp_path, home, monkeypatch):
    with inside_wsl(tmp_path, home, monkeypatch) as folder:
        yield folder


@pytest.fixture
def config(drive):
    path = drive / "Users" / USER / "AppData/Roaming/Claude/claude_desktop_config.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"mcpServers": {"other": {"command": "x"}}}')
    return path


def servers(config):
    return json.loads(config.read_bytes())["mcpServers"]


def test_the_windows_client_gets_an_entry_that_starts_the_sandboxed_server(drive, config, tmp_path):
    (project := tmp_path / "my $HOME 项目").mkdir()
    done = cli("install", "claude-desktop", project, "--wsl")
    assert (done.returncode, done.stderr.strip()) == (0, "")
    entry = servers(config)[NAME]
    assert entry["command"] == r"C:\Windows\System32\wsl.exe"
    assert entry["args"][:2] == ["-d", DISTRIBUTION]
    command = [str(drive / "Windows/System32/wsl.exe"), *entry["args"]]
    with StdioServer(command=command, subcommand=(), env=entry["env"]) as server:
        said = text_of(server.call("run_command", command=f"echo made > a; cat '{config}'"))
    assert (project / "a").read_text() == "made\n"
    assert "mcpServers" not in said
    # The state folder's variable got through, so the terminal finds what the server recorded.
    assert "echo made" in cli("log", project).stdout
    assert cli("install", "claude-desktop", project, "--wsl", "--remove").returncode == 0
    assert list(servers(config)) == ["other"]


def test_installing_again_passes_on_the_variables_that_the_user_added(config, ws):
    assert cli("install", "claude-desktop", ws, "--wsl").returncode == 0
    entries = servers(config)
    entries[NAME]["env"] |= {"BRAVE_API_KEY": "key", "WSLENV": "MINE/p"}
    config.write_text(json.dumps({"mcpServers": entries}))
    assert f"Before: serve {ws.resolve()}" in cli("install", "claude-desktop", ws, "--wsl", "--read-only").stdout
    assert servers(config)[NAME]["env"]["WSLENV"] == "MINE/p:XDG_STATE_HOME:BRAVE_API_KEY"


def test_an_entry_that_does_not_start_is_not_saved(config, ws, monkeypatch):
    monkeypatch.setenv("WSL_DISTRO_NAME", "Renamed")
    assert "no distribution with the supplied name" in cli("install", "claude-desktop", ws, "--wsl").stderr
    assert list(servers(config)) == ["other"]


def test_a_project_on_a_windows_drive_gets_a_caution(drive):
    (drive / "code").mkdir()
    said = cli("install", "cursor", drive / "code", "--wsl", "--print").stderr
    assert f"{USER}/.cursor/mcp.json" in said
    assert "is on a Windows drive" in said


def test_it_says_what_is_missing(drive, ws, monkeypatch):
    (drive / "Windows/System32/cmd.exe").unlink()
    assert "[interop]" in cli("install", "claude-desktop", ws, "--wsl").stderr
    monkeypatch.delenv("WSL_DISTRO_NAME")
    assert "only inside WSL" in cli("install", "claude-desktop", ws, "--wsl").stderr
