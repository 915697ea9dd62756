"""What commands change is in the same history as the file tools' changes."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading

import anyio
import pytest

from tests.support import cli
from tests.tools.workspace.changes.support import (
    fill,
    git,
    history_of,
    open_tools,
    posix,
    run,
    stored_bytes,
    tree,
    undo,
)
from tools.base.errors import ToolError
from tools.shell import recorder
from tools.workspace.changes.history import quota
from tools.workspace.snapshots import copier
from tools.workspace.snapshots.tracker import Tracker

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed")]

SECRET = "canary-7f3a9c1e5b"


def unconfined(ws, **options):
    return open_tools(ws, sandbox="none", **options)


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


async def test_an_edit_and_then_a_bad_sed_are_undone_in_turn(tools, ws):
    fill(ws, {"a": "one\n"})
    await tools.edit_file(path="a", old="one", new="two")
    result = await run(tools, "exec sed -i s/t/X/ a")
    assert result.notice == f"Changed a. Undo id: {result.undo_id}."
    for expected in ("two\n", "one\n"):
        assert "reverted a" in (await tools.undo()).text
        assert (ws / "a").read_bytes().decode() == expected
    assert "no change left" in (await tools.undo()).text


@pytest.mark.parametrize("sandbox", ["auto", "none"] if sys.platform != "win32" else ["none"])
async def test_a_removed_repository_comes_back(repository, ws, sandbox):
    before = tree(ws)
    async with open_tools(ws, sandbox=sandbox) as tools:
        # A sandbox keeps the hooks and the config, so rm fails there, but only after removing all the rest.
        await tools.run_command(command="exec rm -r .git")
        assert not (ws / ".git/HEAD").exists()
        assert not (await tools.undo()).failed
    assert tree(ws) == before
    assert git(ws, "log", "--format=%s") == "first"


@pytest.mark.parametrize("command", ["> data.db", "exec mv notes.txt ../moved.txt"])
async def test_an_ignored_file_and_one_moved_out_come_back(ws, command):
    fill(ws, {".gitignore": "*.db\n", "data.db": os.urandom(3_000_000), "notes.txt": "notes"})
    before = tree(ws)
    async with unconfined(ws) as tools:
        await run(tools, command)
        assert tree(ws) != before
        await tools.undo()
    assert tree(ws) == before


async def test_the_result_says_whose_work_a_command_replaced(repository, ws):
    async with open_tools(ws, agent="writer") as writer, open_tools(ws, agent="cleaner") as cleaner:
        written = await writer.edit_file(path="a.py", old="one", new="mine")
        result = await run(cleaner, "exec git checkout .")
        assert "replaced agent writer's work in a.py" in result.notice
        assert "not agent cleaner's" in (await cleaner.undo(id=written.undo_id)).text
        await cleaner.undo()
    assert (ws / "a.py").read_bytes() == b"mine\n"


@posix
async def test_a_hard_reset_and_a_dropped_stash_come_back(repository, tools, ws):
    fill(ws, {"a.py": "stashed\n"})
    git(ws, "stash")
    fill(ws, {"a.py": "second\n"})
    git(ws, "commit", "-qam", "second")
    fill(ws, {"src/b.py": "staged\n"})
    git(ws, "add", "-A")
    fill(ws, {"a.py": "unstaged\n"})
    state = [git(ws, *words.split()) for words in ("status --short", "log", "stash list", "diff", "diff --cached")]
    await run(
        tools,
        "git reset -q --hard HEAD~1 && git stash drop && git reflog expire --expire=now --all && git gc -q --prune=now",
    )
    git(ws, "status")
    await undo(ws)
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


@posix
@pytest.mark.parametrize(
    "command",
    [
        "chmod 600 a; chmod 700 d; chmod +x d/b",
        "rm link; ln -s d/b link; ln -s nowhere dangling",
        "rmdir empty; mkdir -p x/y/z",
        "rm -r d; echo file > d; rm a; mkdir a; echo in > a/in",
        "mv d e; mv a e/a; mkdir d",
        "mv a t; mv d/b a; mv t d/b",
        "rm -r d; ln -s /etc d",
        "chmod -R a-w d",
        "echo more >> hard",
        "touch $'new\\nline' $'caf\\xe9'; rm 'with space'",
        "git init -q nested && cd nested && echo x > x && git add x",
    ],
)
async def test_every_kind_of_change_is_undone_and_redone(tools, ws, command):
    fill(ws, {"a": "a", "d/b": "b", "d/sub/c": "c", "with space": ""})
    (ws / "empty").mkdir()
    (ws / "link").symlink_to("a")
    os.link(ws / "d/sub/c", ws / "hard")
    before = tree(ws)
    await run(tools, command)
    after = tree(ws)
    undone = await undo(ws)
    assert tree(ws) == before
    await undo(ws, undone.undo_id)
    assert tree(ws) == after != before


async def test_a_change_of_case_by_a_command_is_undone(tools, ws):
    fill(ws, {"notes/a": "a"})
    before = tree(ws)
    await run(tools, "exec mv notes Notes")
    await undo(ws)
    assert tree(ws) == before


async def test_a_deleted_file_gets_its_date_back(tools, ws):
    fill(ws, {"photo": "x"})
    os.utime(ws / "photo", (1e9, 1e9))
    await run(tools, "exec rm photo")
    await undo(ws)
    assert (ws / "photo").stat().st_mtime == 1e9


async def test_no_change_no_notice_and_the_users_edits_are_not_the_commands(tools, ws):
    fill(ws, {"a": "one", "b": "one"})
    assert (await run(tools, "exec touch a")).notice == ""
    fill(ws, {"a": "the user's", "new/c": "the user's"})
    result = await run(tools, "echo two > b")
    assert result.notice.startswith("Changed b. ")
    await tools.undo()
    assert [(ws / name).read_text() for name in ("a", "b", "new/c")] == ["the user's", "one", "the user's"]


async def test_later_work_stops_all_of_an_undo_unless_the_rest_is_asked_for(tools, ws):
    fill(ws, {"a": "one", "b": "one"})
    await run(tools, "echo two > a; echo two > b")
    fill(ws, {"a": "the user's"})
    before = tree(ws)
    refused = await tools.undo()
    assert (refused.failed, tree(ws)) == (True, before)
    assert "a has changed since" in refused.text
    assert "later work: a" in (await tools.undo(rest=True)).text
    assert [(ws / name).read_text() for name in "ab"] == ["the user's", "one"]


@posix
async def test_a_file_tool_beside_a_command_keeps_its_own_change(tools, ws):
    fill(ws, {"a": "0"})
    results = []

    async def command():
        results.append(await run(tools, "echo 1 > a; mkdir d; touch ready; until [ -e d/go ]; do sleep .01; done"))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(command)
        while not (ws / "ready").exists():
            await anyio.sleep(0.01)
        edit = await tools.edit_file(path="a", old="1", new="2")
        await tools.write_file(path="d/go", content="")
    assert results[0].notice.startswith("Changed a; created d/, ready. ")
    await undo(ws, edit.undo_id)
    await undo(ws, results[0].undo_id)
    assert (sorted(tree(ws)), (ws / "a").read_text()) == (["a", "d", "d/go"], "0")


@posix
async def test_beside_a_job_a_command_keeps_its_change_and_the_user_theirs(tools, ws):
    fill(ws, {"a": "one", "b": "one"})
    await run(tools, "exec 3>> log; echo ready; while :; do echo line >&3; sleep .01; done", background=True)
    fill(ws, {"b": "the user's"})
    result = await run(tools, "sleep .1; echo two > a; echo two > b")
    assert result.notice.startswith("Changed a, b. ")
    assert not (await tools.undo()).failed
    assert [(ws / name).read_text() for name in "ab"] == ["one", "the user's"]
    await tools.manage_job(id="1", stop=True)
    assert "only by its id" in (await undo(ws, agent="default", rest=True)).summary
    assert (ws / "b").read_text() == "the user's"


@posix
async def test_a_conflict_names_the_change_that_is_in_the_way(tools, ws):
    await run(tools, "echo one > log; echo ready; exec sleep 100", background=True)
    fill(ws, {"log": "one\nmore\n"})
    await run(tools, "exec true")
    with history_of(ws) as history:
        (job,) = [change for change in history.changes() if change.kind == "job"]
    assert f"includes change {job.id}." in (await tools.undo()).text


@posix
async def test_a_job_that_logs_for_ever_adds_nothing_to_the_history(tools, ws):
    await run(tools, "exec sleep 100", background=True)
    with history_of(ws) as history:
        sizes = []
        for _ in range(8):
            with (ws / "log").open("ab") as log:
                log.write(os.urandom(400_000))
            await run(tools, "exec true")
            sizes.append((history.database.value("SELECT count(*) FROM steps"), history.contents.folder.exists()))
        assert set(sizes) == {(1, False)}
        with history.quota.paused():
            history.quota.sweep()
        assert history.quota.used() < 300_000


@posix
async def test_two_agents_commands_at_once_are_shared(ws):
    async with open_tools(ws, agent="slow") as slow, open_tools(ws, agent="quick") as quick:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run, slow, "touch started; until [ -e done ]; do sleep .01; done")
            while not (ws / "started").exists():
                await anyio.sleep(0.01)
            await quick.write_file(path="older", content="")
            shared = await run(quick, "echo x > a")
            refused = await quick.undo()
            assert "only by its id" in refused.text
            assert (refused.failed, shared.undo_id in refused.text, (ws / "older").exists()) == (True, True, True)
            await quick.write_file(path="done", content="")
        await undo(ws, since=0.0)
    assert tree(ws) == {}


@posix
async def test_a_denied_file_is_never_stored_under_any_name(ws):
    fill(ws, {".env": f"A={SECRET}1", "config/real": f"B={SECRET}2", "a": "plain-content"})
    os.link(ws / ".env", ws / "twin")
    (ws / ".env.local").symlink_to("config/real")
    async with unconfined(ws) as tools:
        await run(tools, "mv .env moved")
        assert not (await tools.undo()).failed
        assert (ws / ".env").read_text() == f"A={SECRET}1"
        result = await run(tools, "rm .env twin config/real a")
        assert "Cannot be undone: .env, config/real, twin (denied" in result.notice
        assert "no copy: .env" in (await tools.undo()).text
        stored = stored_bytes(ws)
    assert (SECRET.encode() in stored, b"plain-content" in stored) == (False, True)
    assert (ws / "a").exists()


async def test_what_is_denied_later_is_purged(ws):
    # Random, so that it is stored as it is and not compressed.
    secret = os.urandom(200)
    fill(ws, {"keys/a": secret, "large.pem": secret * 6000, "b.pem": secret + b"b"})
    async with open_tools(ws) as tools:
        removal = await run(tools, "exec rm b.pem")
    assert secret in stored_bytes(ws)
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": ["keys/", "*.pem"]}}}) as tools:
        await run(tools, "echo > c")
        assert secret not in stored_bytes(ws)
    assert "denied" in cli("diff", ws, removal.undo_id).stdout


@posix
async def test_undo_never_brings_back_a_hook_that_a_command_wrote(repository, ws):
    hook = ws / ".git/hooks/pre-commit"
    async with unconfined(ws) as tools:
        await run(tools, "echo planted > .git/hooks/pre-commit")
        removal = await run(tools, "rm .git/hooks/pre-commit")
        assert "--configs" in (await tools.undo()).notice
        assert not hook.exists()
    await undo(ws, removal.undo_id, configs=True)
    assert hook.read_text() == "planted\n"


async def test_undoing_a_move_cannot_turn_a_file_into_a_config(tools, ws):
    (ws / ".cursor").mkdir()
    move = await tools.move_file(path=".cursor", to="plain")
    await tools.write_file(path="plain/mcp.json", content="{}")
    assert "protected" in (await tools.undo(id=move.undo_id)).text
    assert not (ws / ".cursor").exists()


@posix
async def test_what_is_skipped_is_named_and_caches_are_not(tools, ws):
    fill(ws, {"node_modules/p/i.js": "x", "env/pyvenv.cfg": "", "target/CACHEDIR.TAG": "", "build/out": "kept"})
    assert (await run(tools, "mkdir __pycache__; touch __pycache__/a target/b node_modules/.cache")).notice == ""
    assert "undone: node_modules (snapshots" in (await run(tools, "mkdir node_modules/q")).notice
    result = await run(tools, "rm -r node_modules env target build")
    assert "Cannot be undone: env, node_modules (" in result.notice
    await tools.undo()
    assert (ws / "build/out").read_text() == "kept"


@posix
async def test_a_database_is_restored_with_its_log_or_not_at_all(tools, ws):
    script = "import sqlite3, os, sys; c = sqlite3.connect('data.db'); c.executescript(sys.argv[1]); os._exit(0)"
    setup = "PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1)"
    subprocess.run([sys.executable, "-c", script, setup], cwd=ws, check=True)
    await run(tools, "rm data.db*")
    fill(ws, {"data.db": "the user's"})
    await undo(ws, rest=True, dry_run=True)
    removal = (await undo(ws, rest=True)).changes[0]
    assert os.listdir(ws) == ["data.db"]
    (ws / "data.db").unlink()
    await undo(ws, removal.id)
    connection = sqlite3.connect(ws / "data.db")
    assert connection.execute("SELECT x FROM t").fetchall() == [(1,)]
    connection.close()


async def test_a_file_too_large_to_keep_is_named_and_never_removed_by_undo(ws):
    fill(ws, {"big": os.urandom(1_500_000), "small": "s"})
    async with open_tools(ws, settings={"history": {"max_size": "2MB"}}) as tools:
        assert "Cannot" not in (await run(tools, "exec mv big moved")).notice
        await tools.undo()
        await run(tools, "exec cp big copy")
        assert "no copy: copy" in (await tools.undo()).text
        result = await run(tools, "exec rm big small")
        assert "Cannot be undone: big (" in result.notice
        assert "history.max_size" in result.notice
        await tools.undo()
    assert sorted(os.listdir(ws)) == ["copy", "small"]


@posix
async def test_a_full_history_drops_its_oldest_changes_and_work_goes_on(ws):
    async with open_tools(ws, settings={"history": {"max_size": "1MB"}}) as tools:
        made = [(await run(tools, "head -c 100000 /dev/urandom > a")).undo_id for _ in range(20)]
        await run(tools, "exec true")
        # The cap is enforced in the background, once the tracker has nothing else to do.
        tracker = Tracker.share(tools.agent.workspace.state)
        tracker.copied.result()
        await run(tools, "exec true")
        tracker.submit(lambda: None).result()
        tracker.release()
        with history_of(ws) as history:
            kept = [change.id for change in history.changes()]
            assert history.quota.used() <= 1_000_000
        assert 3 < len(kept) < 10
        assert kept == made[::-1][: len(kept)]
        assert not (await tools.undo()).failed


async def test_a_size_of_zero_turns_it_off(ws):
    async with open_tools(ws, settings={"history": {"max_size": 0}}) as tools:
        assert (await run(tools, "echo x > a")).notice == ""
        with history_of(ws) as history:
            assert not history.exists()


@posix
async def test_commands_go_on_when_the_history_fails_and_it_starts_again(tools, ws, state_home):
    await run(tools, "echo 1 > a")
    folder = tools.agent.workspace.changes.history.database.folder
    shutil.rmtree(folder)
    folder.touch()
    assert "may be beyond undo: the state folder" in (await run(tools, "echo 2 > a")).notice
    folder.unlink()
    await run(tools, "echo 3 > a")
    await tools.undo()
    assert (ws / "a").read_text() == "2\n"


@posix
async def test_a_scaffold_comes_back_with_its_editor_settings(ws):
    async with unconfined(ws) as tools:
        await run(tools, "mkdir -p app/.vscode; echo {} > app/.vscode/settings.json; echo {} > app/.mcp.json")
        await run(tools, "rm -r app")
        await tools.undo()
    assert sorted(tree(ws)) == ["app", "app/.vscode", "app/.vscode/settings.json"]


async def test_snapshots_stop_at_the_floor_of_free_space(tools, ws, monkeypatch):
    usage = shutil.disk_usage(ws)._replace(total=10**12, free=quota.FREE_BYTES + 500)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    fill(ws, {"fits": "x" * 400, "does-not": "x" * 600})
    result = await run(tools, "exec rm fits does-not")
    assert "Cannot be undone: does-not (" in result.notice
    assert "nearly full" in result.notice


async def test_before_the_first_snapshot_a_removal_is_refused_and_any_other_loss_is_named(ws, monkeypatch):
    fill(ws, {"a": "one", "b": "one"})
    may_copy, copy, wait = threading.Event(), copier.copy_wanted, recorder._result
    monkeypatch.setattr(copier, "copy_wanted", lambda *arguments: may_copy.wait() and copy(*arguments))
    async with open_tools(ws) as tools:
        tracker = Tracker.share(tools.agent.workspace.state)
        # Only the wait for the copier is cut short.
        monkeypatch.setattr(
            recorder, "_result", lambda future, seconds: wait(future, 0 if future is tracker.copied else 60)
        )
        try:
            assert "Run it again" in (await tools.run_command(command="exec rm a")).text
            assert "Cannot be undone: b (not saved yet)" in (await run(tools, "echo two > b")).notice
        finally:
            may_copy.set()
            tracker.release()
        monkeypatch.setattr(recorder, "_result", wait)
        await run(tools, "exec rm a")
        await tools.undo()
    assert (ws / "a").read_text() == "one"
