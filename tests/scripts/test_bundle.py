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

from server import VERSION
from tests.support import StdioServer, text_of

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
    values = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in values.items()}
    arguments = manifest["server"]["mcp_config"]["args"]
    after_python = arguments[arguments.index("python") + 1 :]
    return [
        sys.executable,
        *(re.sub(r"\$\{user_config\.(\w+)\}", lambda m: values[m[1]], word) for word in after_python),
    ]


def start(bundle, env=None, **chosen):
    return StdioServer(command=command_of(bundle, **chosen), subcommand=(), cwd=bundle, env=env)


def test_it_holds_the_source_and_nothing_else(bundle):
    assert manifest_of(bundle)["version"] == VERSION
    top = {"manifest.json", "start.py", "pyproject.toml", "README.md", "server", "tools", "token_budget"}
    assert {path.name for path in bundle.iterdir()} == top
    assert (bundle / "token_budget" / "counting" / "models.toml").is_file()
    assert not list(bundle.rglob("*.pyc"))


def test_its_libraries_are_pinned(bundle):
    pins = tomllib.loads((bundle / "pyproject.toml").read_text("utf-8"))["tool"]["uv"]["constraint-dependencies"]
    assert any(pin.startswith("mcp==") for pin in pins)


def test_it_names_only_pythons_that_have_every_wheel(bundle):
    allowed = SpecifierSet(tomllib.loads((bundle / "pyproject.toml").read_text("utf-8"))["project"]["requires-python"])
    assert list(allowed.filter(["3.11.9", "3.13.1", "3.15.0"])) == ["3.13.1"]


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
    assert tools["run_command"]["annotations"]["openWorldHint"] == open_world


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
