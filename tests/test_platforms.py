"""Nothing that only POSIX has is imported on the way to what Windows runs."""

import ast
import importlib
import sys
from pathlib import Path

import pytest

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
                return
        elif isinstance(node, ast.Assert) and node.col_offset == 0 and holds_on_windows(node.test) is False:
            yield "fcntl"  # The module says itself that it is not for Windows.
        else:
            yield from imports_on_windows(ast.iter_child_nodes(node))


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
