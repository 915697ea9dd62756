import json
import os
import re
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from server.agent.keys import Keys, digest_of
from tests.http_support import audited
from tests.in_process import invoke
from tests.support import cli
from tools.base.grant_store import GrantStore
from tools.base.state import state_folder


@pytest.fixture
def keys(ws):
    return Keys(state_folder(ws.resolve()))


def agent_of(keys, key):
    found = keys.find(digest_of(key.strip().encode()))
    return found.agent if found and found.is_valid else None


def test_stdout_holds_the_key_alone_and_only_its_hash_is_kept(ws, keys, state_home):
    minted = cli("key", "coder", ws)
    assert minted.returncode == 0
    assert minted.stderr.startswith(f"This key's id is {listed(ws)[0]['id']}. To see")
    assert minted.stdout.strip()[-20:] not in minted.stderr
    assert re.fullmatch(r"\w{76}\n", minted.stdout)
    assert agent_of(keys, minted.stdout) == "coder"
    for file in filter(Path.is_file, state_home.rglob("*")):
        assert minted.stdout.strip()[-20:] not in f"{file}{file.read_text()}"
    [file] = keys.folder.iterdir()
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


@pytest.mark.parametrize(
    "content", ["", "[]", '{"format": 1}', json.dumps({"format": 3, "agent": "coder", "created": 1.0, "expires": None})]
)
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


def listed(ws):
    return json.loads(invoke("keys", ws, "--json").stdout)


def test_keys_are_listed_oldest_first_and_one_can_be_revoked(ws, keys):
    assert listed(ws) == []
    first = invoke("key", "coder", ws).stdout
    second = invoke("key", "coder", ws, "--expires", "30d").stdout
    one, two = listed(ws)
    assert (one["agent"], one["expires"], one["last_used"]) == ("coder", None, None)
    assert re.search(rf"{two['id']} +coder +\d+\w +in 30d", invoke("keys", ws).stdout)
    assert "keeps 1 valid key" in invoke("keys", ws, "--revoke", one["id"]).stderr
    assert [agent_of(keys, key) for key in (first, second)] == [None, "coder"]
    for missing in (one["id"], "", two["id"][:4], "é"):
        assert invoke("keys", ws, "--revoke", missing).returncode == 1
    assert "no valid key left" in invoke("keys", ws, "--revoke", second).stderr
    assert [(entry["tool"], entry["key"], entry["of"]) for entry in audited(ws)] == [
        (what, key["id"], "coder") for what in ("mint_key", "revoke_key") for key in (one, two)
    ]


def test_an_expired_key_admits_nobody_and_is_listed_as_such(ws, keys):
    assert agent_of(keys, keys.mint("coder", time.time() - 1)) is None
    assert [key["expired"] for key in listed(ws)] == [True]


@pytest.mark.parametrize("options", [["0d"], ["soon"], ["-1d"], ["30"], ["9999999d"], ["1d", "--revoke"]])
def test_a_bad_expiry_mints_nothing(ws, options):
    assert (invoke("key", "coder", ws, "--expires", *options).returncode, listed(ws)) == (2, [])


def test_a_key_of_format_1_works_and_has_an_id_and_an_age(ws, keys):
    newer, key = keys.mint("other"), f"wt_0123abcd_{'5' * 64}"
    (record := keys.folder / f"{digest_of(key.encode())}.json").write_text('{"format": 1, "agent": "coder"}')
    os.utime(record, (0, 86400))
    assert agent_of(keys, key) == "coder"
    assert listed(ws)[0].items() >= {"agent": "coder", "created": "1970-01-02T00:00:00Z", "expires": None}.items()
    invoke("keys", ws, "--revoke", listed(ws)[0]["id"])
    assert [agent_of(keys, one) for one in (key, newer)] == [None, "other"]


@pytest.mark.parametrize("one_by_one", [False, True])
def test_an_agents_open_requests_end_with_its_last_key(ws, tmp_path, one_by_one):
    first, last = (invoke("key", "alice", ws).stdout.strip() for _ in range(2))
    for agent, name in (("alice", "refused"), ("alice", "open"), ("bob", "open")):
        invoke("call", ws, "read_file", f"path={tmp_path / name}", "--agent", agent)
    store = GrantStore(ws.resolve())
    invoke("allow", ws, store.requests()[0].id, "--deny")
    invoke("allow", ws, "host", "example.test", "--agent", "alice")
    invoke("keys", ws, "--revoke", first)
    assert len(store.requests()) == 3
    done = invoke("keys", ws, "--revoke", last) if one_by_one else invoke("key", "alice", ws, "--revoke")
    assert "Dropped its 1 open request.\nIt keeps 1 grant" in done.stderr
    assert {(one.agent, one.denied) for one in store.requests()} == {("alice", True), ("bob", False)}
