import os
import sys
import uuid
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.agent.questions import Caller
from tests.support import cli, open_tools
from tools.base.errors import ToolError
from tools.base.grant_store import GrantStore
from tools.base.grants import Grants
from tools.base.protection import Protection
from tools.base.safety import Safety
from tools.workspace.workspace import Workspace

pytestmark = pytest.mark.anyio
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links or a sandbox")


@pytest.fixture
def other(ws):
    folder = ws.parent.resolve() / "other"
    folder.mkdir()
    (folder / "a.txt").write_text("first")
    (ws.parent / "canary").write_text("canary")
    yield folder
    assert (ws.parent / "canary").read_text() == "canary"


def granting(ws, **safety):
    return open_tools(ws, settings={"agent": {"safety": {key: list(map(str, value)) for key, value in safety.items()}}})


def requests(tools):
    return [(request.kind, request.value) for request in tools.agent.grants.store.requests()]


async def agree(question):
    return "accepted"


def with_yes(tools, tool, **arguments):
    return tools.agent.call(tool, arguments, Caller(agree))


async def test_an_outside_path_raises_a_request_that_is_no_wider_than_the_call(tools, other):
    assert (await tools.read_file(path="../other/a.txt")).failed
    assert (await tools.list_files(path=str(other))).failed
    assert (await tools.write_file(path="../other/new/b.txt", content="b")).failed
    wanted = [("read", other / "a.txt"), ("read", other), ("write", other / "new" / "b.txt")]
    assert sorted(requests(tools)) == sorted((kind, str(path)) for kind, path in wanted)
    assert os.listdir(other) == ["a.txt"]


async def test_a_yes_lets_the_same_call_through_and_opens_nothing_beside_it(tools, other):
    (other / "b.txt").write_text("second")
    assert (await with_yes(tools, "read_file", path="../other/a.txt")).text == "first"
    for path in ("../other/b.txt", "../other/a.txt/../b.txt", "../other/a.txt/.."):
        assert "outside the workspace" in (await tools.read_file(path=path)).text
    assert "outside the workspace" in (await tools.write_file(path="../other/a.txt", content="x")).text


async def test_a_missing_granted_file_does_not_give_away_the_names_beside_it(ws, other):
    async with granting(ws, read_paths=[other / "aa.txt"]) as tools:
        assert "Look for it" in (await tools.read_file(path="../other/aa.txt")).text
    async with granting(ws, read_paths=[other]) as tools:
        assert "Did you mean" in (await tools.read_file(path="../other/aa.txt")).text


async def test_a_rule_that_is_a_whole_path_holds_outside(ws, other, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(other.parent))
    for rule in ((other / "a.txt").as_posix(), "~/other/a.txt"):
        async with granting(ws, deny_paths=[rule], read_paths=[other]) as tools:
            assert "deny_paths" in (await tools.read_file(path="../other/a.txt")).text


async def test_a_member_of_an_archive_outside_is_read_once_the_user_agrees(tools, other):
    with zipfile.ZipFile(other / "z.zip", "w") as archive:
        archive.writestr("m.txt", "member")
    assert (await with_yes(tools, "read_file", path="../other/z.zip/m.txt")).text == "member"


async def test_a_new_file_in_new_folders_is_written_after_one_yes_and_undone(tools, other):
    assert not (await with_yes(tools, "write_file", path="../other/x/y/b.txt", content="b")).failed
    assert (other / "x" / "y" / "b.txt").read_text() == "b"
    assert not (await tools.undo()).failed
    assert os.listdir(other) == ["a.txt"]


async def test_every_file_tool_works_in_a_granted_folder_and_each_change_is_undone(ws, other):
    async with granting(ws, write_paths=[other]) as tools:
        assert "a.txt" in (await tools.list_files(path=str(other))).text
        assert "a.txt" in (await tools.search_files(path=str(other), text="first")).text
        assert not (await tools.edit_file(path="../other/a.txt", old="first", new="edited")).failed
        assert not (await tools.move_file(path="../other/a.txt", to="mine.txt")).failed
        assert (ws / "mine.txt").read_text() == "edited"
        assert not (await tools.undo()).failed
        assert (await tools.move_file(path=str(other), to="taken")).failed
    assert "+edited" in cli("diff", ws, "--since", "1h").stdout
    assert cli("undo", ws).returncode == 0
    assert (other / "a.txt").read_text() == "first"


async def test_a_revoked_grant_ends_the_reach_of_reads_and_of_undo(tools, ws, other):
    assert cli("allow", ws, "write", other).returncode == 0
    assert not (await tools.edit_file(path="../other/a.txt", old="first", new="edited")).failed
    assert cli("allow", ws, "write", other, "--revoke").returncode == 0
    assert (await tools.read_file(path="../other/a.txt")).failed
    assert "The user can undo it" in (await tools.undo()).text


async def test_deny_paths_hold_in_a_granted_folder_whatever_was_granted(ws, other):
    (other / "config").mkdir()
    for name in (".env", "config/prod.key"):
        (other / name).write_text("hunter2")
    rules = [".env", "/config/prod.key"]
    async with granting(ws, deny_paths=rules, write_paths=[other, other / "config/prod.key"]) as tools:
        for name in (".env", "config/prod.key"):
            assert "deny_paths" in (await tools.read_file(path=str(other / name))).text
            assert "deny_paths" in (await tools.write_file(path=str(other / name), content="x")).text
        assert "hunter2" not in (await tools.search_files(path=str(other), text="hunter", include_hidden=True)).text
        assert (await tools.move_file(path="../other/config", to="../other/plain")).failed


async def test_no_request_is_made_for_a_denied_or_private_place(tools, ws, other, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(other))
    for path in ("../other/.env", "~/.ssh/id_rsa", str(other), ".."):
        assert (await tools.read_file(path=path)).failed
    assert requests(tools) == []


async def test_a_hook_in_a_granted_folder_needs_an_answer_of_its_own(ws, other):
    async with granting(ws, write_paths=[other]) as tools:
        assert "protected" in (await tools.write_file(path="../other/.git/hooks/pre-push", content="x")).text
        assert not (await with_yes(tools, "write_file", path="../other/.git/hooks/pre-push", content="x")).failed


async def test_the_state_folder_stays_closed_inside_a_granted_folder(ws, other, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(other / "state"))
    async with granting(ws, write_paths=[other]) as tools:
        planted = other / "state" / "workspace-tools" / "planted.txt"
        planted.parent.mkdir(parents=True, exist_ok=True)
        planted.write_text("hunter2")
        assert "off limits" in (await tools.read_file(path=str(planted))).text
        assert "off limits" in (await tools.write_file(path=str(planted), content="x")).text
        assert "planted" not in (await tools.search_files(path=str(other), text="hunter2")).text
        assert "planted" not in (await tools.list_files(path=str(other), recursive=True)).text
        assert (await tools.move_file(path="../other/state", to="../other/open")).failed


@posix
async def test_links_neither_lead_out_of_a_granted_folder_nor_move_a_grant(ws, other):
    (other / "out").symlink_to("../canary")
    (other / "nested").symlink_to(ws.parent)
    (ws / "link").symlink_to(ws.parent / "canary")
    async with granting(ws, write_paths=[other, ws.parent / "new"], read_paths=[other / "nested"]) as tools:
        for path in ("../other/out", "../other/nested/canary", "../canary"):
            assert "outside the workspace" in (await tools.read_file(path=path)).text
        assert "cannot be moved" in (await tools.move_file(path="link", to="../new")).text


@posix
async def test_the_target_of_a_denied_link_stays_denied_in_a_granted_folder(ws, other):
    (ws / ".env").symlink_to(other / "a.txt")
    async with granting(ws, read_paths=[other]) as tools:
        assert "deny_paths" in (await tools.read_file(path="../other/a.txt")).text
        assert "a.txt:" not in (await tools.search_files(path=str(other), text="first")).text


@posix
@pytest.mark.parametrize("link", [".env", "app/.env"])
async def test_a_denied_link_in_a_granted_folder_protects_its_target(ws, other, link):
    for folder in ("app", "keys"):
        (other / folder).mkdir()
    secret = other / "keys/secrets.txt"
    secret.write_text("hunter2")
    async with granting(ws, write_paths=[other]) as tools:
        assert (await tools.read_file(path=str(secret))).text == "hunter2"
        (other / link).symlink_to(os.path.relpath(secret, (other / link).parent))
        os.link(secret, other / "twin")
        for path in (secret, other / "twin"):
            assert "deny_paths" in (await tools.read_file(path=str(path))).text
            assert "deny_paths" in (await tools.write_file(path=str(path), content="x")).text
        for start in (other, other / "keys"):
            assert "hunter2" not in (await tools.search_files(path=str(start), text="hunter")).text
        for moved in ("keys", "keys/secrets.txt"):
            assert (await tools.move_file(path=str(other / moved), to="../other/plain")).failed
        assert (await tools.read_file(path="../other/a.txt")).text == "first"
    assert secret.read_text() == "hunter2"


@posix
async def test_a_granted_folder_is_reached_by_any_of_its_names(ws, other):
    (ws.parent / "door").symlink_to(other)
    (ws / "data").symlink_to(other)
    async with granting(ws, read_paths=[other]) as tools:
        for path in ("../door/a.txt", "data/a.txt"):
            assert (await tools.read_file(path=path)).text == "first"


@posix
def test_no_path_leads_past_the_workspace_and_its_grants(ws, other, state_home):
    ws, top = ws.resolve(), other.parent
    (top / "lone").write_text("granted alone")
    for name, target in {"up": "..", "lone": "../lone", "ws": ws, "canary": "../canary"}.items():
        (other / name).symlink_to(target)
    granted = [other, top / "lone", top / "new" / "deep"]
    grants = Grants(Safety(read_paths=tuple(map(str, granted))), [ws])
    workspace = Workspace((ws,), Protection(()), state_home, grants=grants)

    @given(st.lists(st.sampled_from(["..", "up", "other", "lone", "ws", "new", "deep", "canary"]), max_size=7))
    def check(steps):
        try:
            with workspace.locate("/".join(["..", *steps]), ask=False) as location:
                reached = location.absolute
        except ToolError:
            return
        assert any(os.path.commonpath([reached, place]) == str(place) for place in (ws, *granted))

    check()
    workspace.close()


@posix
@pytest.mark.parametrize("sandbox", ["auto", "none", *(["landlock"] if sys.platform == "linux" else [])])
async def test_file_tools_and_commands_share_the_temp_folder(ws, other, sandbox):
    async with open_tools(ws, sandbox=sandbox) as tools:
        written = await tools.write_file(path="$TMPDIR/sub/in.txt", content="from a tool")
        assert not written.failed
        assert not written.undo_id
        command = f'cd "$TMPDIR"; tr a-z A-Z <sub/in.txt >out.txt; ln -s {ws.parent}/canary link; echo "$TMPDIR"'
        temp = (await tools.run_command(command=command)).text.splitlines()[1]
        assert f"{temp}/sub/in.txt" in written.text
        assert (await tools.read_file(path=f"{temp}/out.txt")).text == "FROM A TOOL"
        assert not (await tools.edit_file(path=f"{temp}/out.txt", old="A TOOL", new="AN EDIT")).failed
        assert "FROM AN EDIT" in (await tools.search_files(path=temp, text="EDIT")).text
        for path in (f"{temp}/link", "$TMPDIR/../config"):
            assert (await tools.read_file(path=path)).failed
        assert "no change left" in (await tools.undo()).text


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")
async def test_a_new_file_in_tmp_is_sent_to_the_temp_folder_and_asks_the_user_nothing(ws):
    async with open_tools(ws, sandbox="landlock") as tools:
        result = await tools.write_file(path=f"/tmp/{uuid.uuid4().hex}/try.c", content="")
        assert result.failed
        assert "use $TMPDIR/NAME" in result.text
        assert not GrantStore(ws.resolve()).requests()


async def test_only_a_read_outside_leaves_the_short_cut_of_a_client_that_can_ask(tools, ws):
    for path, is_brief in {"a": True, str(ws.resolve() / "a"): True, "../a": False, "~/a": False}.items():
        assert tools.agent.is_brief("read_file", True, {"path": path}) is is_brief
