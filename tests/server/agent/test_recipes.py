"""The recipes of docs/agents.md, run as they are printed."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.http_support import HttpServer
from tests.support import text_of

PAGE = (Path(__file__).parents[3] / "docs/agents.md").read_text("utf-8").partition("## A git worktree")[2]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("git"), reason="needs Linux and git")
def test_a_worktree_for_each_agent_served_by_the_units_command(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.test\n")
    project, recipe = tmp_path / "project", re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    start = "git init -q ~/project; git -C ~/project commit -q --allow-empty -m start\n"
    subprocess.run(["bash", "-ec", start + recipe], check=True)
    _, serve, folder, *options, http, _ = shlex.split(
        re.search(r"ExecStart=(.*)", PAGE)[1].replace("%h", str(tmp_path))
    )
    assert (serve, http) == ("serve", "--http")
    with HttpServer(folder, *options) as server:
        for name in ("ann", "bob"):
            with server.client("new", server.key(name)) as client:
                result = client.call("run_command", command=f"touch {name}.txt && git add . && git commit -qm {name}")
                assert not result["isError"], text_of(result)
                if name == "bob":
                    assert client.call("run_command", command="ls ../project-ann/ann.txt")["isError"]
    for name in ("ann", "bob"):
        assert (
            subprocess.check_output(["git", "ls-tree", "--name-only", name], cwd=project, text=True) == f"{name}.txt\n"
        )
    assert not list(project.glob("*.txt"))
