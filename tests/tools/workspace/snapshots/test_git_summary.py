"""Git goes back whole, and results speak of commits, branches and stashes."""

import pytest

from tests.tools.workspace.undo.support import fill, git, open_tools, posix, run, unconfined, undo
from tools.workspace.changes.history import attribution

pytestmark = [pytest.mark.anyio, posix]

COMMIT = "echo new > a.py && git -c user.name=T -c user.email=t@example.test commit -qam second"


@pytest.mark.parametrize(
    ("command", "done", "undone"),
    [
        (COMMIT, 'Added commit "second" to branch main; changed a.py.', 'remove commit "second" from branch main; '),
        ("git switch -qc b", "Created branch b, switched to branch b.", "delete branch b, switch to branch main."),
        (
            f"git checkout -qb b && {COMMIT}",
            'Created branch b, added commit "second" to branch b, switched to branch b; changed a.py.',
            "delete branch b, switch to branch main; ",
        ),
        ("git branch -qD packed", "Deleted branch packed.", "create branch packed."),
        ("git stash drop -q", "Dropped a stash.", "add a stash."),
        ("git tag v1", "Changed tag v1.", "change tag v1."),
        ("git rm -q --cached a.py", "Changed what is staged.", "change what is staged."),
    ],
)
async def test_a_result_and_a_dry_run_start_with_what_git_did(repository, tools, ws, command, done, undone):
    fill(ws, {"a.py": "stashed"})
    for arguments in (("stash", "-q"), ("branch", "packed"), ("pack-refs", "--all")):
        git(ws, *arguments)
    assert (await run(tools, command)).notice.startswith(done)
    assert f"`): {undone}" in (await undo(ws, dry_run=True)).summary


@pytest.fixture(params=["worktree", "bare", "submodule"])
def linked(request, repository, tmp_path):
    """A checkout whose repository lies outside it."""
    side = tmp_path / "side"
    if request.param == "submodule":
        git(tmp_path, "init", "-q", "outer")
        git(tmp_path / "outer", "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(repository), "sub")
        return tmp_path / "outer/sub"
    if request.param == "bare":
        git(tmp_path, "clone", "-q", "--bare", str(repository), "shared.git")
    git(tmp_path / "shared.git" if request.param == "bare" else repository, "worktree", "add", "-q", str(side))
    return side


@pytest.mark.parametrize("is_slow", [False, True])
async def test_a_reset_is_undone_where_the_repository_lies_outside(linked, is_slow, monkeypatch):
    async with open_tools(linked) as tools:
        assert 'commit "second"' in (await run(tools, COMMIT)).notice
        commit = git(linked, "rev-parse", "HEAD")
        if is_slow:
            monkeypatch.setattr(attribution, "SLOW_SECONDS", 0)
        await run(tools, "git reset -q --hard HEAD~1")
        result = await tools.undo(paths=[".git", "a.py"] if is_slow else [])
    assert result.text.startswith("Took back change"), result
    assert (git(linked, "rev-parse", "HEAD"), git(linked, "status", "--short")) == (commit, "")


async def test_undo_plants_no_hook_in_a_repository_outside(linked):
    hook = linked / git(linked, "rev-parse", "--git-path", "hooks/pre-commit")
    async with unconfined(linked) as tools:
        await tools.run_command(command=f"echo planted > {hook}")
        await tools.run_command(command=f"rm -f {hook}")
        await tools.undo()
    assert not hook.exists()


async def test_one_ref_takes_the_index_along(repository, tools, ws):
    await run(tools, COMMIT)
    await undo(ws, paths=[".git/refs/heads/main"])
    assert (git(ws, "log", "--format=%s"), git(ws, "status", "--short")) == ("first", "M a.py")
    assert git(ws, "diff", "--cached") == ""
