"""The history that commit d13ccca stored, with flags and kinds that are no longer recorded, opens and undoes safely."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.in_process import invoke
from tests.tools.workspace.undo.support import history_of, texts
from tools.workspace.changes.history.versions import MAYBE_SAVED_BY_USER

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's sandboxes set those flags")

# It runs in a copy of that commit, and uses that commit's own test support.
STORY = """
import asyncio, pathlib, sys
from tests.tools.workspace.changes.support import during, fill, open_tools, run

async def story(ws):
    fill(ws, dict.fromkeys(["own", "both", "users", "beside-job", "node_modules/only"], "old"))
    await asyncio.sleep(0.05)
    async with open_tools(ws, sandbox="landlock") as tools:
        await run(tools, "mv node_modules/only .")
        async with during(tools, ws, "echo new > own; echo new > both"):
            await asyncio.sleep(0.15)
            fill(ws, {"both": "mine", "users": "mine"})
        await run(tools, "echo ready; exec sleep 100", background=True)
        fill(ws, {"beside-job": "mine"})
        await tools.manage_job(id="1", stop=True)

asyncio.run(story(pathlib.Path(sys.argv[1])))
"""


def test_what_the_user_saved_is_not_taken_back_unnamed(ws, tmp_path):
    archive = subprocess.run(["git", "archive", "d13ccca"], cwd=Path(__file__).parents[5], capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with the project's history")
    (release := tmp_path / "release").mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=release, check=True)
    subprocess.run([sys.executable, "-c", STORY, ws], cwd=release, check=True)
    with history_of(ws) as history:
        changes = {change.kind: change for change in history.changes()}
        assert changes.keys() == {"command", "outside", "job"}
        assert any(step.after and step.after.flags & MAYBE_SAVED_BY_USER for step in history.steps(history.changes()))
    end = texts(ws)

    undone = invoke("undo", ws, "--since", "1h").stdout
    assert "ran: changed both, beside-job." in undone
    assert texts(ws) == {"own": "old", "both": "mine", "users": "mine", "beside-job": "mine"}
    invoke("undo", ws, undone.split()[-1])
    assert texts(ws) == end

    invoke("undo", ws, "--agent", "default", "--force")
    assert "no change left" in invoke("undo", ws).stderr
    assert texts(ws) == {"own": "old", "both": "old", "users": "mine", "beside-job": "old"}
    invoke("undo", ws, changes["outside"].id)
    assert texts(ws)["users"] == "old"
