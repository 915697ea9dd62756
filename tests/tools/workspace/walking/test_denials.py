import os

import pytest

from tests import samples
from tests.support import open_tools
from tests.tools.workspace.walking.trees import file_names, hit_paths, plant, posix_only

pytestmark = pytest.mark.anyio

RULES = [".env", ".env.*", "!.env.example", "!.env/", "vault/", "/top.txt", "keys/**", "*.p[e]m", "a/*/c", "秘密*"]


async def test_denied_names_and_content_stay_out_of_every_result(tools, ws):
    plant(ws, {".env": "KEY=canary\n", "sub/.ENV.local": "KEY=canary\n", ".env.example": "KEY=\n"})
    assert (await tools.search_files(text="KEY", include_hidden=True)).text == ".env.example:1:KEY="
    assert file_names(await tools.search_files(pattern=".env*")) == [".env.example"]
    listing = await tools.list_files(recursive=True, include_hidden=True)
    assert (file_names(listing), listing.notice) == ([".env.example"], "Left out: 2 in deny_paths.")
    assert (await tools.count_file_types(recursive=True)).text == ".example 1\ntotal 1"
    refusal = await tools.search_files(text="KEY", path=".env")
    assert refusal.failed
    assert "deny_paths" in refusal.text


@posix_only
async def test_result_is_the_same_whatever_a_denied_file_holds(tools, ws):
    plant(ws, {".env": "", "z.txt": "guess\n"})
    os.link(ws / ".env", ws / "twin.txt")
    results = set()
    for secret in ("guess\nother\n" * 100, "\0binary", ""):
        (ws / ".env").write_text(secret)
        asked = [await tools.search_files(text=text, include_hidden=True, max_results=1) for text in ("guess", "other")]
        results.add(tuple(asked))
    assert len(results) == 1


@posix_only
@pytest.mark.parametrize("path", [".", "sub", "config"])
async def test_search_finds_exactly_the_files_that_a_read_shows(ws, path):
    paths = [
        ".env.production",
        "sub/．ｅｎｖ",
        "sub/.env/lib.py",
        "sub/.env.example",
        "vault/a",
        "sub/Vault/b/c",
        "c/vault",
    ]
    paths += [
        "top.txt",
        "sub/top.txt",
        "keys/x/y",
        "sub/k.PEM",
        "sub/key",
        "a/b/c",
        "a/b/d",
        "sub/秘密.txt",
        "sub/公开.txt",
    ]
    paths += ["config/real.cfg", "config/other.cfg", "config/store/x", "sub/real.cfg"]
    plant(ws, dict.fromkeys(paths, "canary\n") | {"sub/秘密.pdf": samples.pdf("canary")})
    (ws / ".env").symlink_to("config/real.cfg")
    (ws / "dir.pem").symlink_to("config/store")
    twins = {"sub/twin": ".env.production", "sub/key-twin": "sub/k.PEM", "sub/fine-twin": "sub/key"}
    for name, original in twins.items():
        os.link(ws / original, ws / name)
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": RULES}}}) as tools:
        below = [name for name in (*paths, *twins) if path == "." or name.startswith(f"{path}/")]
        readable = {name for name in below if not (await tools.read_file(path=name)).failed}
        assert set() < readable < set(below)
        assert set(hit_paths(await tools.search_files(text="canary", path=path, include_hidden=True))) == readable
