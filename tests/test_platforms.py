"""Nothing that a platform lacks is imported on the way to what it runs."""

import ast
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from server.cli import SUMMARIES

ROOT = Path(__file__).parents[1]
POSIX_ONLY = {"fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty", "uvloop"}
# Commands and tools are imported by name, and the worker is started as a program.
ENTRIES = [
    *(f"server.cli.{command}" for command in SUMMARIES),
    *(f"tools.{path.stem}" for path in (ROOT / "tools").glob("[a-z]*.py")),
    *("token_budget.cli", "tools.documents.worker.__main__"),
]
ON_WINDOWS = {"sys": type("sys", (), {"platform": "win32"}), "os": type("os", (), {"name": "nt"})}


def source_of(module):
    path = ROOT.joinpath(*module.split("."))
    files = (path / "__init__.py", path.with_suffix(".py"))
    # Modules are in lower case. On a disk that ignores case, a class could pass for one.
    return next((file for file in files if module.islower() and file.is_file()), None)


def imports_on_windows(nodes):
    """Those in functions too, less the branches that a test of the platform rules out."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.If) and (holds := holds_on_windows(node.test)) is not None:
            branch = node.body if holds else node.orelse
            yield from imports_on_windows(branch)
            if branch and isinstance(branch[-1], ast.Return | ast.Raise):
                yield from not_for_windows(node)
                return
        elif isinstance(node, ast.Assert) and holds_on_windows(node.test) is False:
            yield from not_for_windows(node)
            return
        else:
            yield from imports_on_windows(ast.iter_child_nodes(node))


def not_for_windows(guard):
    """A module that says so of itself counts as POSIX's own. A function that does is just not called."""
    return ["fcntl"] if guard.col_offset == 0 else []


def holds_on_windows(test):
    text = ast.unparse(test)
    try:
        return eval(text, dict(ON_WINDOWS)) if text.startswith(("sys.platform", "os.name")) else None
    except NameError:
        return None


def reached_on_windows(entries):
    """Each module, with the one that imports it."""
    reached, waiting = dict.fromkeys(entries), list(entries)
    for module in waiting:
        if source := source_of(module):
            for name in imports_on_windows(ast.parse(source.read_bytes()).body):
                if name not in reached:
                    reached[name] = module
                    waiting.append(name)
    return reached


def test_no_posix_module_is_on_the_way():
    reached = reached_on_windows(ENTRIES)
    assert {"tools.shell.windows.backend", "tools.workspace.paths.windows.folder"} <= reached.keys()
    assert {name: reached[name] for name in POSIX_ONLY & reached.keys()} == {}
    assert POSIX_ONLY & reached_on_windows(["tools.shell.posix.backend"]).keys()


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_all_that_is_on_the_way_imports():
    for module in filter(source_of, reached_on_windows(ENTRIES)):
        assert importlib.import_module(module)


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for macOS")
def test_what_macos_runs_imports_without_the_modules_for_linux():
    """The libraries are loaded first, as Linux has them. Then our own modules are loaded again as on macOS."""
    program = f"""
import importlib, sys
def load():
    for name in {[*ENTRIES, "tools.shell.posix.backend", "tools.shell.checks.canaries"]}:
        importlib.import_module(name)
load()
for name in [name for name in sys.modules if name.partition(".")[0] in ("server", "tools", "token_budget")]:
    del sys.modules[name]
sys.platform = "darwin"
load()
"""
    done = subprocess.run([sys.executable, "-I", "-c", program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.anyio
async def test_it_serves_without_the_libraries_that_lack_a_wheel_somewhere(ws, state_home):
    """Windows on ARM has none of these, and musl lacks two."""
    absent = dict.fromkeys(["anydoc", "ast_grep_py", "pi_heif", "toktok"])
    program = f"import sys; sys.modules.update({absent}); from server.cli import main; main()"
    arguments = ["-I", "-c", program, "serve", str(ws), "--sandbox", "none"]
    launch = StdioServerParameters(command=sys.executable, args=arguments, env={"XDG_STATE_HOME": str(state_home)})
    async with Client(launch) as client:
        await client.call_tool("run_command", {"command": "echo made > a.txt"})
        assert (await client.call_tool("read_file", {"path": "a.txt"})).content[0].text == "made\n"
        counting = client.read_resource("workspace-tools://footprint")
        if sys.version_info >= (3, 12):
            assert len(json.loads((await counting).contents[0].text)["models"]) == 1
        else:
            with pytest.raises(MCPError, match="needs toktok-rs"):
                await counting


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Python's own calls for extended attributes")
@pytest.mark.anyio
async def test_attributes_are_kept_by_a_python_that_has_no_calls_for_them(tools, ws, monkeypatch):
    """As older ones on musl are."""
    (file := ws / "a").write_text("one")
    attributes = {"user.empty": b"", "user.long": b"a\0b" * 300, "user.short": b"c"}
    for name, value in attributes.items():
        os.setxattr(file, name, value)
    with monkeypatch.context() as musl:
        for call in ("listxattr", "getxattr", "setxattr"):
            musl.delattr(os, call)
        assert not (await tools.edit_file(path="a", old="one", new="two")).failed
    assert {name: os.getxattr(file, name) for name in attributes} == attributes
