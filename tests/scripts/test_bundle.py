import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from server import VERSION
from tests.support import StdioServer, text_of
from tools.base.switches import TITLES

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([sys.executable, ROOT / "scripts" / "bundle", folder / "a.mcpb"], check=True, capture_output=True)
    with zipfile.ZipFile(folder / "a.mcpb") as archive:
        archive.extractall(folder / "unpacked")
    return folder / "unpacked"


def manifest_of(bundle):
    return json.loads((bundle / "manifest.json").read_bytes())


def command_of(bundle, **chosen):
    """The manifest's command as a host fills it in, with this Python in the place of the one that uv would install."""
    manifest = manifest_of(bundle)
    values = {name: option.get("default") for name, option in manifest["user_config"].items()} | chosen
    values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items()}
    folders = values["folder"] if isinstance(values["folder"], list) else [values["folder"]]
    *arguments, last = manifest["server"]["mcp_config"]["args"]
    assert last == "${user_config.folder}"
    after_python = arguments[arguments.index("python") + 1 :]
    filled = (re.sub(r"\$\{user_config\.(\w+)\}", lambda m: values[m[1]], word) for word in after_python)
    return [sys.executable, *filled, *map(str, folders)]


def start(bundle, env=None, **chosen):
    return StdioServer(command=command_of(bundle, **chosen), subcommand=(), cwd=bundle, env=env)


def test_it_holds_the_server_ready_built(bundle, tmp_path):
    manifest = manifest_of(bundle)
    assert manifest["version"] == VERSION
    top = {"manifest.json", "start.py", "pyproject.toml", "README.md", ".python-version", manifest["icon"], "wheels"}
    assert {path.name for path in bundle.iterdir()} == top
    project = tomllib.loads((bundle / "pyproject.toml").read_text("utf-8"))
    assert "build-system" not in project
    wheel = bundle / project["tool"]["uv"]["sources"]["workspace-tools-mcp"]["path"]
    install = [find_uv_bin(), "pip", "install", "--offline", "--no-cache", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path, wheel], check=True, capture_output=True)
    assert (tmp_path / "token_budget" / "counting" / "models.toml").is_file()
    assert not list(tmp_path.rglob("*.pyc"))
    (installed,) = importlib.metadata.distributions(path=[str(tmp_path)])
    assert any(requirement.startswith("mcp") for requirement in installed.requires)
    assert "workspace-tools" in installed.entry_points.names


def test_its_libraries_are_pinned(bundle):
    pins = tomllib.loads((bundle / "pyproject.toml").read_text("utf-8"))["tool"]["uv"]["constraint-dependencies"]
    assert any(pin.startswith("mcp==") for pin in pins)


def test_it_names_one_python(bundle):
    allowed = SpecifierSet(tomllib.loads((bundle / "pyproject.toml").read_text("utf-8"))["project"]["requires-python"])
    assert list(allowed.filter(["3.12.9", "3.13.1", "3.14.0"])) == ["3.13.1"]
    assert (bundle / ".python-version").read_text() == "3.13\n"


def test_every_switch_is_off_by_default(bundle):
    options = manifest_of(bundle)["user_config"]
    assert (options["folder"]["type"], options.pop("folder")["required"]) == ("directory", True)
    assert [(option["type"], option["default"]) for option in options.values()] == [("boolean", False)] * 3


@pytest.mark.parametrize(
    ("switch", "writes", "open_world"),
    [(None, True, False), ("read_only", False, False), ("allow_network", True, True), ("unconfined", True, True)],
)
def test_the_switches_reach_the_server(bundle, ws, switch, writes, open_world):
    with start(bundle, folder=ws, **({switch: True} if switch else {})) as server:
        tools = {tool["name"]: tool for tool in server.request("tools/list")["result"]["tools"]}
        server.call("write_file", path="a.txt", content="x")
    assert (ws / "a.txt").exists() == writes
    assert tools["run_command"]["annotations"]["openWorldHint"] == (open_world or sys.platform == "win32")


def test_several_folders_are_served(bundle, ws, tmp_path):
    assert manifest_of(bundle)["user_config"]["folder"]["multiple"]
    (second := tmp_path / "second folder").mkdir()
    with start(bundle, folder=[ws, second]) as server:
        server.call("write_file", path=str(second / "a.txt"), content="x")
    assert (second / "a.txt").read_text() == "x"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a sandbox")
def test_an_error_names_the_switch_and_not_the_flag(bundle, ws):
    options = manifest_of(bundle)["user_config"].values()
    assert set(TITLES.values()) == {option["title"] for option in options if option["type"] == "boolean"}
    with start(bundle, folder=ws, read_only=True) as server:
        said = text_of(server.call("run_command", command="touch a"))
    assert 'the switch "Read-only"' in said
    assert "--read-only" not in said


def test_a_switch_that_was_not_filled_in_stops_the_start(bundle, ws):
    command = command_of(bundle, folder=ws, read_only="${user_config.read_only}")
    done = subprocess.run(command, cwd=bundle, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 2
    assert "--read-only" in done.stderr


def test_commands_do_not_get_the_bundles_python(bundle, ws):
    own = os.path.dirname(sys.executable)
    activated = {"VIRTUAL_ENV": sys.prefix, "PATH": os.pathsep.join([own, os.defpath])}
    with start(bundle, activated, folder=ws, unconfined=True) as server:
        result = server.call("run_command", command='echo "[$VIRTUAL_ENV] $PATH"')
    assert "[]" in text_of(result)
    assert own not in text_of(result)
