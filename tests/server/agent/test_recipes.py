"""The recipes of docs/agents.md, run as they are printed."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.http_support import HttpServer, audited, eventually
from tests.support import text_of

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("git"), reason="needs Linux and git")

PAGE = (Path(__file__).parents[3] / "docs/agents.md").read_text("utf-8")
CLONES, COLLECTING, WORKTREES = re.findall(r"```sh\n(.*?)```", PAGE.partition("## A clone for")[2], re.DOTALL)[:3]
COMMIT = "echo {0} >> {0}.txt && git add . && git commit -qm {0}"


def sh(script):
    return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def run(server, agent, command):
    with server.client("new", server.key(agent)) as client:
        return text_of(client.call("run_command", command=command))


def alerts(folder):
    return [(entry["agent"], entry["alert"]) for entry in audited(folder) if "alert" in entry]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.test\n")
    sh("git init -qb main ~/project; cd ~/project; git commit -q --allow-empty -m start; git branch release")
    return tmp_path / "project"


@pytest.fixture
def worktrees(project, tmp_path):
    sh(WORKTREES)
    with HttpServer(project, "--config", tmp_path / "team.yaml") as server:
        yield server


def test_clones_are_isolated_and_their_work_gets_back(tmp_path):
    sh(CLONES)
    unit = re.search(r"ExecStart=(.*)", (Path(__file__).parents[3] / "docs/http.md").read_text("utf-8"))[1]
    _, serve, folder, *options, http, _ = shlex.split(unit.replace("%h", str(tmp_path)))
    assert (serve, http) == ("serve", "--http")
    with HttpServer(folder, *options) as server:
        for name in ("ann", "bob"):
            assert run(server, name, COMMIT.format(name)).startswith("exit 0")
        anns = sh("git -C ~/team/ann rev-parse HEAD")
        for attempt in (
            f"git show {anns}",
            "ls ../ann/ann.txt",
            "git push origin :release",
            "touch ../shared.git/objects/x",
        ):
            assert not run(server, "bob", attempt).startswith("exit 0"), attempt
        sh(COLLECTING)
        assert run(server, "bob", "git pull -q --rebase origin main && cat ann.txt bob.txt").startswith(
            "exit 0\nann\nbob"
        )
    assert (tmp_path / "project/ann.txt").read_text() == "ann\n"
    assert sh("git -C ~/team/shared.git branch --list release") == "release"


@pytest.mark.parametrize(
    ("command", "branch"),
    [
        ("git branch -D release", "release"),
        ("git pack-refs --all && git update-ref -d refs/heads/ann", "ann"),
        ("git update-ref refs/heads/ann ann~1", "ann"),
        ("git rev-parse main > $(git rev-parse --git-common-dir)/refs/heads/ann", "ann"),
        ("git switch -q release && git commit -q --allow-empty -m x && git switch -q bob", "release"),
    ],
)
def test_in_a_worktree_a_change_to_anothers_branch_is_alerted_and_can_be_undone(worktrees, project, command, branch):
    assert run(worktrees, "ann", COMMIT.format("ann")).startswith("exit 0")
    before = sh(f"git -C ~/project rev-parse {branch}")
    said = run(worktrees, "bob", command)
    [(agent, alert)] = alerts(project)
    assert (agent, alert in said, repr(branch) in alert) == ("bob", True, True)
    assert f"`git update-ref refs/heads/{branch} {before}`" in alert
    with worktrees.client("new", worktrees.key("bob")) as client:
        assert not client.call("undo")["isError"]
    assert sh(f"git -C ~/project rev-parse {branch}") == before


def test_in_a_worktree_ordinary_work_side_by_side_raises_no_alert_and_a_jobs_harm_does(worktrees, project, tmp_path):
    run(worktrees, "bob", "(until [ -e go ]; do sleep 0.05; done; git branch -D release; sleep 60) &")
    sh("git -C ~/project commit -q --allow-empty -m users")
    for name in ("ann", "bob"):
        work = (
            f"{COMMIT.format(name)} && git commit -q --amend -m again && git rebase -q main && git switch -qc {name}-2"
        )
        assert run(worktrees, name, work).startswith("exit 0")
        assert run(worktrees, name, f"{COMMIT.format(name)} && git pack-refs --all").startswith("exit 0")
    assert alerts(project) == []
    (tmp_path / "project-bob/go").touch()
    assert [(agent, "'release'" in alert) for agent, alert in eventually(lambda: alerts(project))] == [("bob", True)]
