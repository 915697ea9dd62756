"""Undoing a job or a slow command, during which the user may have saved files."""

import pytest

from tests.in_process import invoke
from tests.tools.workspace.undo.support import during, fill, git, posix, run, texts, tree, unconfined
from tools.workspace.changes.history import attribution

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed"), posix]


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(attribution, "SLOW_SECONDS", 0)


async def test_the_users_save_beside_a_sleeping_job_goes_only_when_it_is_named(tools, ws):
    fill(ws, {"a": "old"})
    await run(tools, "echo ready; exec sleep 100", background=True)
    fill(ws, {"a": "mine"})
    job = (await tools.manage_job(id="1", stop=True)).undo_id
    result = await tools.undo(id=job)
    assert (texts(ws), result.undo_id) == ({"a": "mine"}, "")
    assert result.text.startswith("Nothing of change")
    assert result.text.endswith("changed a.")
    assert f"undo id={job} paths=" in result.notice
    undone = await tools.undo(id=job, paths=["a"])
    assert texts(ws) == {"a": "old"}
    await tools.undo(id=undone.undo_id)
    assert texts(ws) == {"a": "mine"}


async def test_a_file_that_a_job_holds_open_is_undone_once_the_job_is_stopped(tools, ws):
    fill(ws, {"data": "old"})
    await run(tools, "exec 3>> data; echo ready; exec sleep 100", background=True)
    await tools.manage_job(id="1", until="ready", timeout=0.1)
    change = (await run(tools, "printf new 1<> data")).undo_id
    refused = await tools.undo(id=change, paths=["data"])
    assert "cannot be undone yet: data is open for writing in a running program" in refused.text
    assert texts(ws) == {"data": "new"}
    await tools.manage_job(id="1", stop=True)
    await tools.undo(id=change, paths=["data"])
    assert texts(ws) == {"data": "old"}


async def test_deleted_files_come_back_and_the_change_stands_until_the_rest_is_named(slow, tools, ws):
    fill(ws, {"a": "old", "saved": "old", "d/e": "old"})
    earlier = await tools.write_file(path="good", content="")
    async with during(tools, ws, "echo new > a; rm -r d; mkdir out; echo x > out/x") as results:
        fill(ws, {"saved": "mine"})
    assert results[0].notice.startswith("This command, or the user meanwhile, changed a, saved; ")
    assert "part of change" in (await tools.undo()).text
    left = {"good": "", "a": "new\n", "saved": "mine", "d/e": "old", "out/x": "x\n"}
    assert texts(ws) == left
    again = await tools.undo()
    assert again.text.endswith(f"changed a, saved; created out/ (1 file). Before it came change {earlier.undo_id}.")
    assert texts(ws) == left
    await tools.undo(paths=["a", "out/"])
    assert "ran: changed saved. " in (await tools.undo()).text
    assert "Took back change" in (await tools.undo(paths=["saved"])).text
    await tools.undo()
    assert texts(ws) == {"a": "old", "saved": "old", "d/e": "old"}


async def test_a_long_list_still_names_every_top_folder_and_only_real_names_count(slow, tools, ws):
    fill(ws, dict.fromkeys([*(f"src/{number}" for number in range(50)), "z/notes"], "old"))
    await run(tools, "for name in src/* z/notes; do echo new > $name; done")
    assert (await tools.undo(paths=[""])).text.endswith("changed 50 in src/, z/notes.")
    assert (await tools.undo(paths=["src", "typo"])).text.endswith("It did not change typo.")
    assert [name for name, text in texts(ws).items() if text != "old"] == ["z/notes"]


async def test_a_bare_undo_concerns_the_job_that_changed_a_file_last(tools, ws):
    fill(ws, {"a": "old", "__pycache__/a": ""})
    command = "echo x > log; echo ready; until [ -e __pycache__/go ]; do sleep .01; done; echo new > a"
    await run(tools, command, background=True)
    await tools.write_file(path="good", content="")
    (ws / "__pycache__/go").touch()
    assert (await tools.manage_job(id="1")).text.startswith("job 1 exit 0")
    assert "changed a; created log." in (await tools.undo()).text
    assert (ws / "good").exists()


async def test_the_user_gets_the_same_list_and_may_force_all(slow, tools, ws):
    fill(ws, {"a": "old", "b": "old", "gone": "old"})
    for text in "12":
        await tools.write_file(path="edited", content=text)
    await run(tools, "echo new > a; echo new > b; rm gone")
    first, second = invoke("undo", ws, "--agent", "default"), invoke("undo", ws)
    assert (first.returncode, second.returncode) == (0, 1)
    assert all("changed a, b." in said and "--force" in said for said in (first.stdout, second.stderr))
    assert texts(ws) == {"a": "new\n", "b": "new\n", "gone": "old"}
    assert invoke("undo", ws, "--path", "a").returncode == 0
    assert invoke("undo", ws, "--agent", "default", "--force").returncode == 0
    assert texts(ws) == dict.fromkeys(["a", "b", "gone"], "old")


async def test_a_repositorys_refs_and_index_wait_together_and_go_together(slow, repository, tools, ws):
    git(ws, "branch", "other")
    await run(tools, "git branch -qD other && git rm -q a.py && git commit -qm second")
    assert "restored a.py. " in (result := await tools.undo()).text
    assert result.text.endswith('changed .git (in git: added commit "second" to branch main, deleted branch other).')
    assert (git(ws, "branch"), git(ws, "log", "-1", "--format=%s")) == ("* main", "second")
    await tools.undo(paths=[".git/refs/heads/main"])
    assert (git(ws, "status", "--short"), git(ws, "log", "--format=%s", "main", "other")) == ("", "first")
    assert "no change left" in (await tools.undo()).text


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("rm data-wal; echo new > data", "changed data; deleted data-wal"),
        ("rm -r d; echo new > d", "changed d; deleted d/e"),
        ("mv .env moved", "created moved; deleted .env"),
    ],
)
async def test_a_deleted_file_waits_for_the_file_that_it_depends_on(slow, ws, command, left):
    fill(ws, dict.fromkeys(["data", "data-wal", "d/e", ".env"], "old"))
    before = tree(ws)
    async with unconfined(ws) as tools:
        await run(tools, command)
        after = tree(ws)
        assert (await tools.undo()).text.endswith(f": {left}.")
        assert tree(ws) == after
        await tools.undo(paths=[part.split()[1] for part in left.split("; ")])
    assert tree(ws) == before


async def test_a_save_that_the_command_then_deleted_is_warned_of(feed, tools, ws, monkeypatch):
    if feed == "scans":
        monkeypatch.setattr(attribution, "SLOW_SECONDS", 0)
    fill(ws, {"d/f": "old"})
    async with during(tools, ws, ":", then="rm -r d") as results:
        fill(ws, {"d/f": "mine", "d/new": "mine"})
    warning = "Anything that was saved" if feed == "scans" else "What was saved in d/, d/f"
    assert warning in results[0].notice
    assert warning in (await tools.undo()).text
