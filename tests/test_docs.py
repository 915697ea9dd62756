"""The manual says what the product does."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import platformdirs
import pytest

from tests.support import StdioServer, text_of

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.skipif(sys.platform == "win32", reason="run_command has another description there")
def test_the_generated_pages_are_up_to_date():
    subprocess.run([sys.executable, "-m", "scripts.reference", "--check"], cwd=CHECKOUT, check=True)


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.+)", target.read_text("utf-8"))
    return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_to_a_file_or_a_heading():
    pages = [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text("utf-8"))]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux" or not os.environ.get("CI"), reason="installs from PyPI; set CI=true")
def test_the_readmes_commands_work_in_a_fresh_copy(tmp_path):
    clone, home = tmp_path / "clone", tmp_path / "home"
    shutil.copytree(CHECKOUT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    (home / "my-project").mkdir(parents=True)
    (home / "my-project" / "notes.txt").write_text("hello")
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "CLAUDE_"))},
        "HOME": str(home),
        "XDG_CACHE_HOME": str(platformdirs.user_cache_path()),
        "PATH": os.pathsep.join([str(home / ".local/bin"), sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHON": sys.executable,
        "UV_PYTHON": os.path.realpath(sys.executable),
        "UV_CONSTRAINT": str(clone / "constraints.txt"),
        # One file, or this test would run itself.
        "PYTEST_ADDOPTS": "tests/tools/test_current_time.py",
    }
    commands = "".join(re.findall(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text("utf-8"), re.DOTALL))
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=clone, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for shown in (" passed", "notes.txt 5 B", "tokens in every request"):
        assert shown in done.stdout

    shutil.rmtree(clone)
    installed = [str(home / ".local/bin/workspace-tools")]
    with StdioServer(home / "my-project", command=installed, cwd="/", env={"PATH": "/usr/bin:/bin"}) as server:
        calls = {
            "write_file": ({"path": "a.py", "content": "x"}, "Created"),
            "read_file": ({"path": "notes.txt"}, "hello"),
            "search_files": ({"text": "hel+o"}, "notes.txt:1:hello"),
            "count_file_types": ({}, "total 2"),
            "current_time": ({"timezone": "UTC"}, "+00:00"),
            "run_command": ({"command": "cat notes.txt"}, "exit 0\nhello"),
        }
        for tool, (arguments, expected) in calls.items():
            assert expected in text_of(server.call(tool, **arguments))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a sandbox")
def test_the_first_steps_reach_a_grant_and_an_undo(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/start.md").read_text("utf-8"), re.DOTALL))
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", commands],
        env={**os.environ, "HOME": str(tmp_path), "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"(?s)refused\n.*\.env.*exit 0\nAPI_KEY=.*-Buy milk.*\nBuy milk\n\Z", done.stdout), done.stdout
    assert "4f9a81c2d7" not in done.stdout + done.stderr
