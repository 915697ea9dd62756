import bz2
import contextlib
import io
import json
import mmap
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from tests import samples
from tests.support import StdioServer, cli, open_tools, text_of
from tests.tools.workspace.walking.test_walk import before_opening
from tests.tools.workspace.walking.trees import hit_paths, linux_only, plant
from tools.workspace.search.index import builder, index
from tools.workspace.search.index.store import Store, query_for

pytestmark = [pytest.mark.anyio, linux_only]

# Longer than a tick of the kernel's clock.
TICK = 0.02


def zipped(**members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


PLAIN = b"only hay"
CONTENTS = [
    *(b"", b"hay stack\n", b"hay stack\n", b"a needle\n", b"NEEDLE 7\r\n", b"nee dle eed edl", b"caf\xe9 needle"),
    *(b"caf\xe9 hay", "needle".encode("utf-16"), b"\0\0needle", b"\x01\x02\xff needle", "hay \u017ftac\u212a".encode()),
    (b"hay" * 1000 + b"\n") * 90 + b"a needle\n",
    *(bz2.compress(b"needle"), zipped(a="needle", b=b"\0\1", **{".env": "needle"}), zipped(a="hay", b=b"\0")),
    zipped(a=b"\x01\x02\xff"),
    b"PK\x03\x04 damaged",
]
CALLS = [
    *({"text": text} for text in ("needle", "(?i)needle|stack", r"hay\s+stack", "café needle", "absent")),
    *({"text": "needle", **more} for more in ({"include_hidden": True}, {"path": "a"}, {"pattern": "*.TXT"})),
    *({"pattern": pattern} for pattern in ("*1*", "a/**", ".h/*.log")),
]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(builder, "SETTLED_SECONDS", TICK)


@contextlib.asynccontextmanager
async def indexed(ws, **options):
    """Tools that keep what they learn, as a server's do. Only `build` updates their index."""
    async with open_tools(ws, read_only=True, **options) as tools:
        if not tools.agent.workspace.disks.date_every_write():
            pytest.skip("the index needs a local disk")
        tools.agent.workspace.remember_folders()
        yield tools


def order_of(tools):
    return tools.agent._runtime.context.search_index.order()


def build(tools, **changes):
    time.sleep(2 * TICK)
    builder.build(order_of(tools)._replace(**changes))


def holds(database, word):
    """Whether the index has the word's trigrams, for any file past or present."""
    with contextlib.closing(Store(Path(database))) as store:
        return bool(store.matching(query_for([[word]])))


class Changer:
    """Each method changes the workspace in one way."""

    def __init__(self, ws, chance, held):
        self.ws, self.outside, self.chance, self.held = ws, ws.parent, chance, held

    def _name(self):
        folders = self.chance.choices(["a", "b c", ".h", "é"], k=self.chance.randint(0, 2))
        path = self.ws.joinpath(*folders, f"{self.chance.randrange(10**6)}.{self.chance.choice(['txt', 'log'])}")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _plain(self):
        """A file that the index rules out. Each is alone in its folder, so no other change can give it away."""
        return self.chance.choice([path for path in sorted(self.ws.rglob("plain.txt")) if path.read_bytes() == PLAIN])

    def _folder(self):
        return self.chance.choice([path for path in sorted(self.ws.rglob("*")) if path.is_dir()])

    def create(self):
        self._name().write_bytes(self.chance.choice(CONTENTS))

    def overwrite_with_the_same_size_and_time(self):
        info = (path := self._plain()).stat()
        with path.open("r+b") as file:
            file.write(b"needle")
        os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))

    def replace(self):
        (self.outside / "new").write_bytes(b"needle")
        os.replace(self.outside / "new", self._plain())

    def delete(self):
        self._plain().unlink()

    def write_through_a_passing_link_outside(self):
        os.link(self._plain(), self.outside / "link")
        (self.outside / "link").write_bytes(b"needle")
        (self.outside / "link").unlink()

    def write_through_a_mapping_that_stays_open(self):
        with self._plain().open("r+b") as file:
            self.held.enter_context(mmap.mmap(file.fileno(), 0))[:6] = b"needle"

    def write_through_a_mapping_of_a_file_that_stays_open(self):
        with mmap.mmap(self.held.enter_context(self._plain().open("r+b")).fileno(), 0) as mapping:
            mapping[:6] = b"needle"

    def link_to_a_denied_name(self):
        os.link(self._plain(), self._name().with_name(f".env.{self.chance.randrange(10**6)}"))

    def swap_a_folder(self):
        folder, aside = self._folder(), self.outside / f"aside{self.chance.randrange(10**6)}"
        folder.rename(aside)
        shutil.copytree(aside, folder, symlinks=True)
        for inner in [folder, *filter(Path.is_dir, folder.rglob("*"))]:
            (inner / "swapped.txt").write_bytes(b"hay needle")

    def change_the_ignore_rules(self):
        (self.chance.choice([self.ws, self._folder()]) / ".gitignore").write_text(
            self.chance.choice(["*.log", "é/", ""])
        )

    def start_a_repository(self):
        (self._folder() / ".git").mkdir(exist_ok=True)

    def deny_through_a_link(self):
        (self.ws / f".env.{self.chance.randrange(10**6)}").symlink_to(self._plain())


@pytest.mark.parametrize("seed", range(3))
async def test_results_are_the_same_with_it_and_without_straight_after_any_change(ws, monkeypatch, seed):
    chance = random.Random(seed)
    with contextlib.ExitStack() as held:
        changer = Changer(ws, chance, held)
        plant(ws, {"a/.env": "needle", ".gitignore": "*.log", **{f"a/{n}/plain.txt": PLAIN for n in range(12)}})
        for content in CONTENTS:
            changer._name().with_suffix(".txt").write_bytes(content)
            changer.create()
        changes = [name for name in vars(Changer) if name[0] != "_"]
        async with indexed(ws) as tools, open_tools(ws, read_only=True) as plain:
            monkeypatch.setattr(plain.agent._runtime.context.search_index, "_is_allowed", False)
            build(tools)
            assert holds(order_of(tools).database, "only")
            for change in chance.sample(changes, len(changes)):
                if chance.random() < 0.2:
                    build(tools)
                await tools.search_files(text="absent", include_hidden=True)
                getattr(changer, change)()
                for call in (CALLS[5], *chance.sample(CALLS, 2)):
                    found = await tools.search_files(**call, max_results=200)
                    assert found == await plain.search_files(**call, max_results=200), (change, call)


async def test_only_files_that_may_match_are_opened(ws, monkeypatch):
    plant(ws, {"a/hit": "x_needle_y", "a/miss": "hay", "b/binary": b"\0\1", "b/z.zip": zipped(a="hay", b=b"\0")})
    plant(ws, {"c.pdf": samples.pdf("a needle")})
    async with indexed(ws) as tools:
        build(tools)
        plant(ws, {"b/new": "hay"})
        opened = []
        before_opening(monkeypatch, opened.append)
        result = await tools.search_files(text="needle")
        assert (hit_paths(result), result.notice) == (["a/hit", "c.pdf"], "Left out: 1 binary, 1 archived.")
        assert [name for name in opened if ".jsonl" not in name] == ["c.pdf", "hit", "new", "z.zip", "c.pdf"]


async def test_a_write_through_a_mapping_from_before_the_build_is_found(ws):
    plant(ws, {"a": "hay stack"})
    async with indexed(ws) as tools:
        with (ws / "a").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            # Only the first write to a page changes the file's times.
            mapping[:3] = b"cow"
            build(tools)
            assert holds(order_of(tools).database, "cow")
            assert hit_paths(await tools.search_files(text="needle")) == []
            mapping[:6] = b"needle"
            assert hit_paths(await tools.search_files(text="needle")) == ["a"]


async def test_ignore_rules_that_change_through_a_link_outside_hold_at_once(ws, tmp_path):
    plant(ws, {"sub/.gitignore": "a", "sub/a": "", "sub/b": ""})
    os.link(ws / "sub/.gitignore", tmp_path / "link")
    time.sleep(2 * TICK)
    async with indexed(ws) as tools:
        assert (await tools.search_files(pattern="sub/?")).text == "sub/b 0 B"
        (tmp_path / "link").write_text("b")
        assert (await tools.search_files(pattern="sub/?")).text == "sub/a 0 B"


async def test_a_change_is_found_when_its_event_was_lost(ws, tmp_path):
    from tools.workspace.tree import feed

    queued = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if queued > 20_000:
        pytest.skip("the queue takes too long to fill")
    plant(ws, {"a/file": "hay", "busy/1": "", "busy/2": ""})
    async with indexed(ws) as tools:
        build(tools)
        await tools.search_files(text="needle")
        with feed._lock:
            for number in range(queued + 1):
                os.utime(ws / "busy" / str(1 + number % 2))
            plant(ws, {"a/file": "needle", "a/new": "needle"})
        assert hit_paths(await tools.search_files(text="needle")) == ["a/file", "a/new"]


async def test_it_is_not_used_on_a_disk_that_reports_no_changes(ws, monkeypatch):
    plant(ws, {"a/file": "hay"})
    async with indexed(ws) as tools:
        build(tools)
        await tools.search_files(text="needle")
        monkeypatch.setattr(tools.agent.workspace.disks, "are_local", lambda: False)
        opened = []
        before_opening(monkeypatch, opened.append)
        await tools.search_files(text="needle")
        assert opened == ["file"]


async def test_it_holds_nothing_of_a_denied_file(ws):
    plant(ws, {".env": "canary", "a.zip": zipped(**{".env": "canary"}), "notes": "secret", "vault/key": "hunter"})
    os.link(ws / ".env", ws / "twin")
    async with indexed(ws) as tools:
        build(tools)
        first = order_of(tools).database
        assert [holds(first, word) for word in ("canary", "secret", "hunter")] == [False, True, True]
        assert not tools.agent._runtime.context.search_index._count_backlog()
        (ws / "notes").rename(ws / ".env.local")
        assert tools.agent._runtime.context.search_index._count_backlog()
        build(tools)
        assert [holds(first, word) for word in ("secret", "hunter")] == [False, True]
    async with indexed(ws, settings={"agent": {"safety": {"deny_paths": ["vault/"]}}}) as tools:
        build(tools)
        assert not holds(order_of(tools).database, "hunter")
        assert not os.path.exists(first)


@pytest.mark.parametrize("damage", ["garbage", "cut", "format", "rows", "deleted"])
async def test_a_damaged_index_costs_no_result_and_is_rebuilt(ws, damage):
    plant(ws, {"a": "needle", "b": "hay"})
    async with indexed(ws) as tools:
        build(tools)
        database = Path(order_of(tools).database)
        if damage == "deleted":
            shutil.rmtree(database.parent)
        elif damage in ("garbage", "cut"):
            database.write_bytes(b"x" * 9000 if damage == "garbage" else database.read_bytes()[:5000])
        else:
            with contextlib.closing(sqlite3.connect(database, isolation_level=None)) as sql:
                sql.execute("PRAGMA user_version = 99" if damage == "format" else "UPDATE folders SET files = '['")
        assert hit_paths(await tools.search_files(text="needle")) == ["a"]
        build(tools)
        assert holds(database, "needle")


async def test_damage_that_sqlite_cannot_see_costs_no_result(ws):
    plant(ws, {f"{number}.txt": f"needle{number} " + "hay" * number for number in range(60)})
    rng = random.Random(26)
    async with indexed(ws) as tools:
        database = Path(order_of(tools).database)
        for _ in range(12):
            build(tools)
            assert holds(database, "needle")
            time.sleep(TICK)
            data = bytearray(database.read_bytes())
            at = rng.choice([at for at in range(0, len(data) - 60, 60) if any(data[at : at + 60])])
            data[at : at + 60] = rng.randbytes(60)
            database.write_bytes(data)
            assert len(hit_paths(await tools.search_files(text="needle", max_results=99))) == 60


async def test_a_folder_that_ignores_all_it_holds_is_searched_when_named(ws):
    plant(ws, {".venv/.gitignore": "*\n", ".venv/lib/a.py": "needle"})
    # The rules of a .gitignore that has only just been saved are not kept.
    with mock.patch("tools.workspace.walking.walk.is_recent", return_value=False):
        async with indexed(ws) as tools:
            for _ in range(2):
                assert hit_paths(await tools.search_files(text="needle", include_hidden=True)) == []
                assert hit_paths(await tools.search_files(text="needle", path=".venv")) == [".venv/lib/a.py"]


async def test_it_counts_toward_the_cap(ws):
    plant(ws, {"a": "needle"})
    async with indexed(ws) as tools:
        quota = tools.agent.workspace.changes.history.quota
        before = quota.used()
        build(tools)
        assert quota.used() - before >= os.path.getsize(order_of(tools).database) > 0


async def test_it_stops_at_its_share_of_the_cap(ws):
    plant(ws, {"a": "needle", "b": "needle"})
    async with indexed(ws, settings={"history": {"max_size": 80_000}}) as tools:
        build(tools)
        assert not holds(order_of(tools).database, "needle")
        assert hit_paths(await tools.search_files(text="needle")) == ["a", "b"]


async def test_a_builder_that_is_killed_leaves_a_sound_index(ws):
    plant(ws, {f"{number}/file": f"word{number}x" for number in range(6)})
    dying = (
        "import os, sys, json\nfrom tools.workspace.search.index import builder\n"
        f"builder.SETTLED_SECONDS, builder._COMMIT_SECONDS, real = {TICK}, 0, builder.Store.put_folder\n"
        "builder.Store.put_folder = lambda store, path, files: "
        "os.kill(os.getpid(), 9) if path.endswith('/3') else real(store, path, files)\n"
        "builder.build(builder.Order(*json.loads(sys.argv[1])))"
    )
    async with indexed(ws) as tools:
        assert subprocess.run([sys.executable, "-c", dying, json.dumps(order_of(tools))], check=False).returncode == -9
        assert [holds(order_of(tools).database, f"word{number}x") for number in (2, 3)] == [True, False]
        assert len(hit_paths(await tools.search_files(text="word"))) == 6
        build(tools)
        assert holds(order_of(tools).database, "word3x")


async def test_two_servers_build_one_index_and_a_single_call_builds_none(ws, state_home):
    plant(ws, {f"{number % 10}/{number}": f"word{number}x" for number in range(index.MIN_FILES)})
    planted = time.time()
    async with indexed(ws) as tools:
        database = order_of(tools).database
    assert cli("call", ws, "search_files", "text=word7x").stdout.strip() == "7/7:1:word7x"
    assert not list(state_home.rglob("index"))
    time.sleep(max(0, planted + 2 - time.time()))
    with StdioServer(ws, "--read-only") as one, StdioServer(ws, "--read-only") as other:
        while True:
            with contextlib.suppress(sqlite3.Error):
                if holds(database, "word999x"):
                    break
            time.sleep(0.05)
        for number, server in enumerate((one, other, one, other)):
            (ws / "7" / "7").write_text(f"new{number}")
            assert text_of(server.call("search_files", text=f"new{number}")) == f"7/7:1:new{number}"
