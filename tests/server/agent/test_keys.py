import json
import re
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from server.agent.keys import Keys, digest_of
from tests.in_process import invoke
from tests.support import cli
from tools.base.state import state_folder


@pytest.fixture
def keys(ws):
    return Keys(state_folder(ws.resolve()))


def agent_of(keys, key):
    return keys.agent_of(digest_of(key.strip().encode()))


def test_stdout_holds_the_key_alone_and_only_its_hash_is_kept(ws, keys, state_home):
    minted = cli("key", "coder", ws)
    assert (minted.returncode, minted.stderr) == (0, "")
    assert re.fullmatch(r"\w{76}\n", minted.stdout)
    assert agent_of(keys, minted.stdout) == "coder"
    [file] = [path for path in state_home.rglob("*") if path.is_file()]
    assert minted.stdout.strip()[-20:] not in f"{file}{file.read_text()}"
    assert not list(ws.iterdir())
    if sys.platform != "win32":
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


def test_revoking_ends_all_of_one_agents_keys(ws, keys):
    first, other = keys.mint("coder"), keys.mint("Coder")
    second = invoke("key", "coder", ws)
    assert "1 earlier key" in second.stderr
    assert agent_of(keys, first) == "coder"
    revoked = invoke("key", "coder", ws, "--revoke")
    assert (revoked.returncode, revoked.stdout) == (0, "")
    assert [agent_of(keys, key) for key in (first, second.stdout, other)] == [None, None, "Coder"]


def test_revoking_a_name_with_no_key_fails(ws):
    result = invoke("key", "nobody", ws, "--revoke")
    assert result.returncode == 1
    assert "nothing was revoked" in result.stderr


def test_keys_minted_at_once_all_stand(ws, keys):
    names = ["a", "a", "a", "b", "c", "d"]
    with ThreadPoolExecutor(len(names)) as pool:
        minted = list(pool.map(lambda name: cli("key", name, ws).stdout, names))
    assert [agent_of(keys, key) for key in minted] == names


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', json.dumps({"format": 2, "agent": "coder"})])
def test_a_damaged_or_newer_record_admits_nobody(keys, content):
    key = keys.mint("coder")
    next(keys.folder.iterdir()).write_text(content)
    assert agent_of(keys, key) is None


@pytest.mark.parametrize(("name", "folder", "cause"), [("a/b", ".", "letters"), ("a", "absent", "does not exist")])
def test_bad_usage_mints_nothing(ws, name, folder, cause):
    result = invoke("key", name, ws / folder)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_keys_can_be_revoked_after_their_folder_has_gone(ws, keys):
    key = keys.mint("coder")
    ws.rmdir()
    assert invoke("key", "coder", ws, "--revoke").returncode == 0
    assert agent_of(keys, key) is None
