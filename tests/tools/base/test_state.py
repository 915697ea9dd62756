"""Where state is kept, and that state which was kept elsewhere arrives whole."""

import errno
import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import cli
from tools.base import state
from tools.base.errors import SetupError
from tools.base.state import state_folder, stored_spelling
from tools.base.state_merge import merge_folder


def lay(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


EARLIER = {"audit/00000001.jsonl": "a", "keys/1f.json": "k", "history/lock": "", "configs/x.bak": "old"}
PRESENT = {"audit/00000001.jsonl": "b", "history/lock": "", "configs/x.bak": "new"}
MERGED = PRESENT | {"audit/00000002.jsonl": "a", "keys/1f.json": "k", "configs/x.bak.1": "old"}


@pytest.mark.parametrize("failing_step", range(4))
@pytest.mark.parametrize("across_disks", [False, True])
def test_a_merge_that_is_cut_short_loses_nothing(tmp_path, monkeypatch, failing_step, across_disks):
    lay(tmp_path / "earlier", EARLIER)
    lay(tmp_path / "present", PRESENT)
    real_rename, steps = Path.rename, iter(range(99))

    def rename(path, target):
        if next(steps) == failing_step:
            raise OSError(errno.ENOSPC, "")
        if across_disks:
            raise OSError(errno.EXDEV, "")
        return real_rename(path, target)

    monkeypatch.setattr(Path, "rename", rename)
    try:
        merge_folder(tmp_path / "earlier", tmp_path / "present")
    except OSError:
        merge_folder(tmp_path / "earlier", tmp_path / "present")
    assert contents(tmp_path / "present") == MERGED
    assert not (tmp_path / "earlier").exists()


def test_two_logs_of_one_agent_stay_in_its_series(tmp_path):
    for folder in ("earlier", "now"):
        lay(tmp_path / folder, {"audit/1a2b-00000009.jsonl": folder})
    merge_folder(tmp_path / "earlier", tmp_path / "now")
    assert contents(tmp_path / "now") == {"audit/1a2b-00000009.jsonl": "now", "audit/1a2b-00000010.jsonl": "earlier"}


def test_a_path_is_spelled_as_the_disk_has_it(tmp_path):
    (tmp_path / "Documents" / "Café").mkdir(parents=True)
    real, typed = tmp_path.resolve() / "Documents" / "Café", tmp_path.resolve() / "documents" / "CAFÉ"
    # Where the disk tells cases apart, the two are different folders.
    expected = real if typed.exists() else typed
    assert str(stored_spelling(typed / "gone")) == str(expected / "gone")
    assert (state_folder(typed) == state_folder(real)) == typed.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="state was never filed by letter case there")
def test_state_that_was_filed_under_the_typed_spelling_joins_the_rest(tmp_path, monkeypatch):
    real, typed = tmp_path / "Documents", tmp_path / "documents"
    lay(state.state_home() / state._key(typed), EARLIER)
    lay(state.state_home() / state._key(real), PRESENT)
    monkeypatch.setattr(state, "stored_spelling", lambda _: real)
    assert state_folder(typed) == state_folder(real)
    assert contents(state_folder(real)) == MERGED


def test_state_that_cannot_move_stays_whole_and_says_why(tmp_path, monkeypatch):
    earlier = tmp_path / "appdata" / state._key(tmp_path)
    lay(earlier, EARLIER)
    monkeypatch.setattr(state, "_appdata_homes", lambda: [earlier.parent])

    def refuse(*_):
        raise OSError(errno.EBUSY, "")

    with monkeypatch.context() as in_use:
        in_use.setattr(Path, "rename", refuse)
        with pytest.raises(SetupError, match="in use by another program"):
            state_folder(tmp_path)
    assert contents(earlier) == EARLIER
    assert contents(state_folder(tmp_path)) == EARLIER


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_state_in_appdata_and_in_a_store_apps_copy_of_it_opens(ws, tmp_path):
    local, home = tmp_path / "Local", tmp_path / "home"
    home.mkdir()
    packaged = local / "Packages" / "Claude_x" / "LocalCache" / "Local"
    for name, place in (("a.txt", local), ("b.txt", packaged)):
        there = {**os.environ, "XDG_STATE_HOME": str(place)}
        assert cli("key", name[0], ws, env=there).returncode == 0
        assert cli("call", ws, "list_files", f"path={name}", env=there).returncode == 1
    moved = {**os.environ, "XDG_STATE_HOME": "", "LOCALAPPDATA": str(local), "USERPROFILE": str(home)}
    lines = [json.loads(line) for line in cli("log", ws, "--json", env=moved).stdout.splitlines()]
    assert {line["path"] for line in lines if line["tool"] == "list_files"} == {"a.txt", "b.txt"}
    assert len(list((home / ".local" / "state" / "workspace-tools").glob("*/keys/*.json"))) == 2
    assert not list(local.rglob("*.json*"))
