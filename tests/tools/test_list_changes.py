import pytest

from tests.in_process import invoke
from tests.support import open_tools
from tools.base.limits import RESULT_BYTES

pytestmark = pytest.mark.anyio


async def test_changes_are_listed_newest_first_with_their_diffs(tools):
    assert "no recorded changes" in (await tools.list_changes()).text
    first = await tools.write_file(path="a.txt", content="one\n")
    second = await tools.edit_file(path="a.txt", old="one", new="two")
    undo = await tools.undo()
    lines = (await tools.list_changes()).text.split("\n")
    assert [line.split()[0] for line in lines] == [undo.undo_id, second.undo_id, first.undo_id]
    assert "(undone) changed a.txt" in lines[1]
    assert (await tools.list_changes(id=second.undo_id)).text.endswith("-one\n+two")
    assert (await tools.list_changes(id="nope")).failed


async def test_an_agent_sees_neither_anothers_changes_nor_what_is_now_denied(ws):
    async with open_tools(ws, agent="ann") as ann:
        change = (await ann.write_file(path="a.key", content="canary\n")).undo_id
    async with open_tools(ws, agent="bob") as bob:
        assert change not in (await bob.list_changes()).text
        assert (await bob.list_changes(id=change)).failed
    async with open_tools(ws, agent="ann", settings={"agent": {"safety": {"deny_paths": ["a.key"]}}}) as ann:
        assert (await ann.list_changes(id=change)).text == "added a.key (off limits)"


async def test_a_diff_in_a_granted_folder_goes_with_the_grant(ws, tools, tmp_path):
    (other := tmp_path / "other").mkdir()
    invoke("allow", ws, "write", other)
    change = (await tools.write_file(path=str(other / "a"), content="canary\n")).undo_id
    assert "canary" in (await tools.list_changes(id=change)).text
    invoke("allow", ws, "write", other, "--revoke")
    assert (await tools.list_changes(id=change)).text.endswith("(off limits)")


async def test_a_long_diff_is_cut_and_says_so(tools):
    change = await tools.write_file(path="a.txt", content="é line\n" * 10_000)
    result = await tools.list_changes(id=change.undo_id)
    assert len(result.text.encode()) < RESULT_BYTES
    assert "Cut in file 1 of 1" in result.notice
