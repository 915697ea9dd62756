import bz2
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import samples
from tests.tools.workspace.walking.trees import hit_paths, plant
from tools.shell import readers
from tools.workspace.search import prefilter, ripgrep, text_search
from tools.workspace.walking import walk

pytestmark = pytest.mark.anyio

CONTENTS = {
    "txt": [b"", b"hay\n", b"a needle\n", b"NEEDLE 7\r\n", b"caf\xe9 needle", "needle".encode("utf-16"), b"\0\0needle"],
    "bak": [samples.pdf("needle"), bz2.compress(b"needle"), rb"{\rtf1 nee{\b dle}}", b"hay " * 20_000 + b"\0needle"],
    "eml": [b"Content-Transfer-Encoding: base64\n\nbmVlZGxl\n"],
    "log": [b"needle"],
    "md": ["größer\r\n".encode(), "größer\n".encode("utf-8-sig"), b"hay\rneedle\r", "größer\n".encode("cp1252")],
}


@pytest.fixture(autouse=True, params=["as here", "as on macOS and Windows"])
def at_once(monkeypatch, tools, request):
    if sys.platform == "linux" and not tools.agent.workspace.disks.are_local():
        pytest.skip("the prefilter needs a local disk")
    if request.param != "as here":
        monkeypatch.setattr(walk, "HAS_CLOUD_FILES", True)
        monkeypatch.setattr(tools.agent.workspace, "confine_thread", None)
    monkeypatch.setattr(text_search, "FILES_BEFORE_PREFILTER", 0)
    monkeypatch.setattr(prefilter, "SETTLED_SECONDS", -1)


@pytest.mark.parametrize("seed", range(2))
async def test_results_are_the_same_with_it_and_without(tools, ws, monkeypatch, seed):
    chance, files = random.Random(seed), {".gitignore": "*.log\n", ".env": "needle"}
    for number, (suffix, content) in enumerate([(key, one) for key, many in CONTENTS.items() for one in many] * 2):
        files["/".join([*chance.choices(["a", "b c", ".h", "é"], k=chance.randint(1, 3)), f"{number}.{suffix}"])] = (
            content
        )
    plant(ws, files)
    texts = (
        "needle",
        "(?i)needle",
        r"hay|NEEDLE \d",
        "café needle",
        "needle(",
        r"^\w{6}$",
        r"\d$",
        r"^\w{6}",
        r"\w{4} ",
        "é",
        "[(",
    )
    searches = [{"text": text} for text in texts]
    searches += [
        {"text": "needle", **more} for more in ({"include_hidden": True}, {"path": "a"}, {"pattern": "*.{TXT,bak}"})
    ]
    with_it = [await tools.search_files(**search) for search in searches]
    monkeypatch.setattr(text_search, "FILES_BEFORE_PREFILTER", 1000)
    assert with_it == [await tools.search_files(**search) for search in searches]
    assert len(hit_paths(with_it[0])) > 5


async def test_a_regex_with_no_word_has_every_file_read_that_is_not_utf8_and_no_other(ws):
    chance, edges = random.Random(0), bytes.fromhex("0a 41 7f 80 8f 90 9f a0 bf c1 c2 df e0 e1 ed ef f0 f1 f4 f5")
    pieces = [bytes([byte]) for byte in edges] + [letter.encode() for letter in "é€\ud7ff😀\U0010ffff"] * 4
    pieces += [bytes([lead, second]) + b"\x80" * more for lead in edges[9:] for second in edges[3:9] for more in (1, 2)]
    contents = {str(number): b"".join(chance.choices(pieces, k=chance.randint(1, 3))) for number in range(2000)}
    plant(ws, contents)
    regexes = [f"--regexp={regex}" for regex in prefilter.regexes_for(None, [])]
    with ripgrep.start(["--files-with-matches", *regexes, "--", *contents], subprocess.STDOUT, str(ws)) as process:
        named = set(process.communicate()[0].decode().split())
    assert named == {name for name, content in contents.items() if content.decode(errors="ignore").encode() != content}
    assert 100 < len(named) < 1950


def landlock_abi():
    from tools.shell.runner.confinement import landlock

    return landlock.abi()


async def test_only_files_that_may_match_are_opened_unless_their_folder_has_just_changed(tools, ws, monkeypatch):
    plant(ws, {"first": "", "a/hit": "needle", "a/miss": "hay", "b/miss": "hay"})
    # Only the search's own, since the first snapshot opens files too.
    opened, real = [], walk.TreeWalk.open
    monkeypatch.setattr(walk.TreeWalk, "open", lambda *arguments: opened.append(arguments[-1]) or real(*arguments))
    assert hit_paths(await tools.search_files(text="needle")) == ["a/hit"]
    assert opened == ["hit"]
    monkeypatch.setattr(prefilter, "SETTLED_SECONDS", 1000)
    assert hit_paths(await tools.search_files(text="needle")) == ["a/hit"]
    assert opened[1:] == ["first", "hit", "miss", "miss"]


async def test_a_hard_link_to_a_denied_file_tells_nothing_of_it(tools, ws):
    plant(ws, {".env": "canary", "first": "", "a/other": ""})
    os.link(ws / ".env", ws / "a" / "twin")
    assert await tools.search_files(text="canary") == await tools.search_files(text="absent")


async def test_ripgrep_is_not_given_a_file_that_is_only_in_a_cloud(tools, ws, monkeypatch):
    plant(ws, {"a/cloud": "1234567", "a/here": "needle"})
    given = []
    monkeypatch.setattr(walk, "HAS_CLOUD_FILES", True)
    for module in (walk, prefilter):
        monkeypatch.setattr(module, "is_placeholder", lambda info: info.st_size == 7)
    monkeypatch.setattr(
        ripgrep, "start", lambda words, *rest, start=ripgrep.start: given.extend(words) or start(words, *rest)
    )
    result = await tools.search_files(text="needle")
    assert (hit_paths(result), result.notice) == (["a/here"], "Left out: 1 cloud-only (a/cloud).")
    assert [word for word in given if word.startswith("a/")] == ["a/here"]


async def test_the_kernel_keeps_ripgrep_to_the_folder(ws, tmp_path):
    if sys.platform != "linux" or not landlock_abi():
        pytest.skip("needs Landlock")
    plant(tmp_path, {"outside": "canary", "ws/inside": "canary"})

    def search():
        readers.confine_thread(ripgrep.program(), str(ws))
        return subprocess.run([ripgrep.program(), "-l", "canary", "inside", "../outside"], cwd=ws, capture_output=True)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(search).result().stdout == b"inside\n"
    assert (tmp_path / "outside").read_text() == "canary"
