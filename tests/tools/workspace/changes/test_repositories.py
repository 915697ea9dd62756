"""Undoing what commands do to a repository."""

import os
import sys

import pytest

from tests.support import UNDER_WINE
from tests.tools.workspace.undo.support import (
    fill,
    git,
    open_tools,
    portable,
    posix,
    run,
    tree,
    undo,
)
from tools.base.errors import ToolError

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]


def without_git(found):
    return {name: value for name, value in found.items() if not name.startswith(".git/")}


@pytest.mark.parametrize("command", ["exec git checkout .", "exec git clean -fd"])
async def test_new_work_that_git_erases_comes_back(repository, tools, ws, command):
    await tools.write_file(path="new/c.py", content="new work")
    await tools.edit_file(path="a.py", old="one", new="edited")
    before = without_git(tree(ws))
    result = await run(tools, command)
    assert result.undo_id in result.notice
    assert without_git(tree(ws)) != before
    # This rewrites the index, which must count neither as a change nor as later work.
    os.utime(ws / "src/b.py", (1, 1))
    assert (await run(tools, "exec git status --short")).notice == ""
    assert not (await tools.undo()).failed
    assert without_git(tree(ws)) == before


@pytest.mark.parametrize("sandbox", ["auto", "none"] if sys.platform != "win32" else ["none"])
async def test_a_removed_repository_comes_back(repository, ws, sandbox):
    before = tree(ws)
    async with open_tools(ws, sandbox=sandbox) as tools:
        # A sandbox keeps the hooks and the config, so rm fails there, but only after removing all the rest.
        await tools.run_command(command=portable("exec rm -r .git"))
        assert not (ws / ".git/HEAD").exists()
        assert not (await tools.undo()).failed
    assert tree(ws) == before
    assert git(ws, "log", "--format=%s") == "first"


async def test_the_result_says_whose_work_a_command_replaced(repository, ws):
    async with open_tools(ws, agent="writer") as writer, open_tools(ws, agent="cleaner") as cleaner:
        written = await writer.edit_file(path="a.py", old="one", new="mine")
        result = await run(cleaner, "exec git checkout .")
        assert "replaced agent writer's work in a.py" in result.notice
        assert "not agent cleaner's" in (await cleaner.undo(id=written.undo_id)).text
        await cleaner.undo()
    assert (ws / "a.py").read_bytes() == b"mine\n"


async def test_a_hard_reset_and_a_dropped_stash_come_back(repository, tools, ws):
    fill(ws, {"a.py": "stashed\n"})
    git(ws, "stash")
    fill(ws, {"a.py": "second\n"})
    git(ws, "commit", "-qam", "second")
    fill(ws, {"src/b.py": "staged\n"})
    git(ws, "add", "-A")
    fill(ws, {"a.py": "unstaged\n"})
    state = [git(ws, *words.split()) for words in ("status --short", "log", "stash list", "diff", "diff --cached")]
    steps = ["reset -q --hard HEAD~1", "stash drop", "reflog expire --expire=now --all", "gc -q --prune=now"]
    # Under Wine, one command can run only one program.
    for command in [f"exec git {step}" for step in steps] if UNDER_WINE else [f"git {' && git '.join(steps)}"]:
        await run(tools, command)
    git(ws, "status")
    await undo(ws, agent="default")
    assert state == [
        git(ws, *words.split()) for words in ("status --short", "log", "stash list", "diff", "diff --cached")
    ]
    assert "stashed" in git(ws, "stash", "show", "-p")
    git(ws, "fsck", "--full")


@posix
async def test_a_later_commit_holds_all_of_gits_state_and_no_object_goes(repository, tools, ws):
    ours = await run(tools, "echo x > c && git add c && git commit -qm ours && git tag v1")
    git(ws, "commit", "-q", "--allow-empty", "-m", "theirs")
    with pytest.raises(ToolError, match="refs/heads/main has changed"):
        await undo(ws, ours.undo_id)
    await undo(ws, ours.undo_id, rest=True)
    assert (git(ws, "tag"), git(ws, "show", "HEAD:c"), (ws / "c").exists()) == ("v1", "x", False)
