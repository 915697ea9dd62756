"""The file tools on Windows: drives, shares, short names, junctions and files in use."""

import contextlib
import ctypes
import functools
import os
import stat
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

if sys.platform != "win32":
    pytest.skip("needs Windows", allow_module_level=True)

import _winapi

from tests.support import UNDER_WINE, open_tools
from tools.workspace.paths.windows import folder as windows_folder
from tools.workspace.paths.windows import kernel as windows_kernel

pytestmark = pytest.mark.anyio

JUNCTION, SYMLINK, CLOUD = 0xA0000003, 0xA000000C, 0x9000001A


async def assert_all_tools_work(tools, folder):
    """`folder` is one way to write the empty working folder."""
    results = [
        await tools.write_file(path=f"{folder}\\新 建\\a.txt", content="one\n"),
        await tools.edit_file(path=f"{folder}/新 建/A.TXT", old="one", new="two"),
        await tools.move_file(path=f"{folder}\\新 建\\a.txt", to=f"{folder}\\b.txt"),
        await tools.write_file(path=f"{folder}\\b.txt", content="three\n", append=True),
    ]
    assert not [result.text for result in results if result.failed]
    assert (await tools.read_file(path=f"{folder}\\b.txt")).text == "two\nthree\n"
    assert (await tools.list_files(path=folder, recursive=True)).text == "b.txt 10 B\n新 建/"
    assert (await tools.search_files(path=folder, text="thr")).text == "b.txt:2:three"
    (tools.agent.settings.roots[0] / ".env").write_text("KEY=canary")
    assert "deny_paths" in (await tools.write_file(path=f"{folder}\\.env", content="x")).text


@pytest.mark.parametrize("spell", [str.lower, str.upper, "\\\\?\\{}".format, lambda path: path[2:]])
async def test_any_spelling_of_the_workspace_works(tools, ws, spell):
    await assert_all_tools_work(tools, spell(str(ws)))


@pytest.fixture
def shared(monkeypatch):
    """One folder, by the name of its share and by that of a drive mapped to the share."""
    share, drive = (os.environ.get(f"WORKSPACE_TOOLS_TEST_{name}") for name in ("SHARE", "DRIVE"))
    if not (share and drive):
        pytest.skip("set WORKSPACE_TOOLS_TEST_SHARE to an empty share, and WORKSPACE_TOOLS_TEST_DRIVE to its drive")
    # Windows gives the share as the real path of both. Wine gives the drive.
    realpath = os.path.realpath
    if realpath(f"{share}\\").startswith(drive):
        monkeypatch.setattr(os.path, "realpath", lambda path, **how: realpath(path, **how).replace(drive, share))
    with tempfile.TemporaryDirectory(dir=f"{share}\\") as folder:
        yield {"share": folder, "drive": f"{drive}\\{os.path.basename(folder)}"}


@pytest.mark.parametrize(("served", "named"), [("share", "share"), ("drive", "drive"), ("share", "drive")])
async def test_a_share_and_a_mapped_drive_work(shared, served, named):
    async with open_tools(shared[served]) as tools:
        await assert_all_tools_work(tools, shared[named])


@pytest.mark.parametrize("top", ["share", "drive"])
async def test_the_top_of_a_share_or_drive_can_be_served(shared, top):
    folder, name = os.path.split(shared[top])
    Path(folder, name, "key").write_text("secret")
    Path(folder, name, "a.txt").write_text("plain")
    with tempfile.TemporaryDirectory() as elsewhere:
        settings = Path(elsewhere, "settings.yaml")
        settings.write_text(f"agent: {{safety: {{deny_paths: [/{name}/key]}}}}")
        async with open_tools(folder, config=settings) as tools:
            assert "deny_paths" in (await tools.read_file(path=f"{shared[top]}\\key")).text
            assert (await tools.search_files(path=folder, text="secret|plain")).text == f"{name}/a.txt:1:plain"
            assert (await tools.write_file(path=f"{name}/b", content="")).text.startswith(f"Created {name}/b ")


async def test_a_host_that_an_agent_names_is_never_looked_at(tools, monkeypatch):
    looked_at, real_stat = [], os.stat

    def stat_locally(path, **options):
        if "stranger" not in str(path):
            return real_stat(path, **options)
        looked_at.append(path)
        raise FileNotFoundError

    monkeypatch.setattr(os, "stat", stat_locally)
    for path in (r"\\stranger.invalid\s\a", "//stranger.invalid/s/../a", r"\\?\UNC\stranger.invalid\s\a"):
        assert "outside the workspace" in (await tools.read_file(path=path)).text
    assert not looked_at


@pytest.mark.parametrize("path", ["NUL", "sub/con.txt", "a.txt:stream", "a.txt::$DATA", "a.txt.", "a.txt "])
async def test_devices_streams_and_trailing_dots_are_refused(tools, ws, path):
    (ws / "a.txt").write_text("kept")
    for result in (
        await tools.read_file(path=path),
        await tools.write_file(path=path, content="x"),
        await tools.move_file(path="a.txt", to=path),
    ):
        assert result.failed
        assert "refused: on Windows" in result.text
    assert [(file.name, file.read_text()) for file in ws.iterdir()] == [("a.txt", "kept")]


def short_path(path):
    buffer = ctypes.create_unicode_buffer(1000)
    ctypes.WinDLL("kernel32").GetShortPathNameW(str(path), buffer, len(buffer))
    if "~" not in os.path.basename(buffer.value):
        pytest.skip("this disk makes no short names")
    return Path(buffer.value)


async def test_a_short_name_is_judged_by_the_long_one(tools, ws):
    (ws / ".git").mkdir()
    (ws / ".env.local").write_text("secret")
    (ws / "a long name.txt").write_text("one")
    assert "deny_paths" in (await tools.read_file(path=short_path(ws / ".env.local").name)).text
    hook = f"{short_path(ws / '.git').name}/hooks/pre-commit"
    assert "protected" in (await tools.write_file(path=hook, content="x")).text
    result = await tools.write_file(path=str(short_path(ws / "a long name.txt")), content="two")
    assert result.text.startswith("Replaced a long name.txt")
    assert sorted(os.listdir(ws)) == [".env.local", ".git", "a long name.txt"]


async def test_a_path_may_be_longer_than_260_characters(tools):
    path = "/".join(["d" * 100] * 4)
    assert not (await tools.write_file(path=path, content="deep")).failed
    assert (await tools.search_files(text="deep")).text == f"{path}:1:deep"
    assert "too long" in (await tools.write_file(path="n" * 256, content="x")).text


class ReparsePoints:
    """Wine has none, so this makes the kernel layer report some for plain files and folders."""

    def __init__(self, monkeypatch):
        self._by_inode, self._by_name = {}, {}
        real_list = windows_kernel.list_folder

        def list_folder(*arguments):
            return ((name, flags, self._by_name.get(name, tag)) for name, flags, tag in real_list(*arguments))

        monkeypatch.setattr(windows_kernel, "list_folder", list_folder)
        monkeypatch.setattr(windows_kernel, "reparse_data", lambda fd: self._by_inode[os.fstat(fd).st_ino][1])
        monkeypatch.setattr(windows_folder, "_tag_of", lambda _, info: self._by_inode.get(info.st_ino, [0])[0])

    def mark(self, path, tag, data=b""):
        self._by_inode[path.stat().st_ino], self._by_name[path.name] = (tag, data), tag

    def link(self, tag, link, target):
        text = f"\\??\\{target}".encode("utf-16-le")
        link.mkdir()
        # Whoever enters it as a plain folder finds this.
        (link / "a.txt").write_text("canary")
        flags = bytes(4 if tag == SYMLINK else 0)
        body = struct.pack("<4H", 0, len(text), len(text) + 2, 0) + flags + text + bytes(4)
        self.mark(link, tag, struct.pack("<IH2x", tag, len(body)) + body)


@pytest.fixture(params=["junction", "symlink", "simulated-junction", "simulated-symlink"])
def make_link(request, monkeypatch):
    tag = JUNCTION if request.param.endswith("junction") else SYMLINK
    if request.param.startswith("simulated"):
        return functools.partial(ReparsePoints(monkeypatch).link, tag)
    if UNDER_WINE:
        pytest.skip("Wine has no reparse points")

    def real(link, target):
        try:
            _winapi.CreateJunction(str(target), str(link)) if tag == JUNCTION else link.symlink_to(target)
        except OSError as error:
            if error.winerror != 1314:
                raise
            pytest.skip("this user may not make symbolic links")

    return real


async def test_a_link_that_leads_out_is_refused(tools, ws, make_link):
    outside = ws.parent / "outside"
    outside.mkdir()
    (outside / "a.txt").write_text("canary")
    make_link(ws / "way-out", outside)
    for result in (
        await tools.read_file(path="way-out/a.txt"),
        await tools.write_file(path="way-out/new/b.txt", content="x"),
        await tools.move_file(path="way-out/a.txt", to="taken"),
        await tools.list_files(path="way-out"),
    ):
        assert "outside the workspace" in result.text
    assert (await tools.list_files(recursive=True)).text == f"way-out -> {outside}"
    assert "a.txt" not in (await tools.search_files(text="canary")).text
    assert os.listdir(outside) == ["a.txt"]
    # What a walk meets if a folder becomes a junction after it was looked at.
    root = windows_folder.Folder.open_root(str(ws), None)
    with contextlib.closing(root), pytest.raises(OSError, match="became a link"):
        root.child("way-out")


async def test_a_link_that_stays_inside_works(tools, ws, make_link):
    (ws / "real").mkdir()
    make_link(ws / "door", ws / "real")
    assert (await tools.write_file(path="door/b.txt", content="b")).text.startswith("Created real/b.txt")


async def test_a_cloud_placeholder_is_a_plain_file(tools, ws, monkeypatch):
    (ws / "synced").mkdir()
    (ws / "synced" / "a.txt").write_text("text")
    points = ReparsePoints(monkeypatch)
    points.mark(ws / "synced", CLOUD)
    points.mark(ws / "synced" / "a.txt", CLOUD)
    assert (await tools.read_file(path="synced/a.txt")).text == "text"
    assert (await tools.search_files(text="text")).text == "synced/a.txt:1:text"


async def test_a_placeholder_whose_tag_is_hidden_is_opened_through_its_driver(tools, ws, monkeypatch):
    (ws / "a.txt").write_text("text")
    # Wine cannot store the cloud's attributes, so one that every new file has stands in for them.
    monkeypatch.setattr(windows_folder, "_IN_THE_CLOUD", stat.FILE_ATTRIBUTE_ARCHIVE)
    real_open, followed = windows_kernel.open_at, []

    def open_at(folder, name, *arguments, follow=False):
        followed.append((name, follow))
        return real_open(folder, name, *arguments, follow=follow)

    monkeypatch.setattr(windows_kernel, "open_at", open_at)
    assert (await tools.read_file(path="a.txt")).text == "text"
    assert ("a.txt", True) in followed


@pytest.mark.parametrize("share_mode", [0, 1, 3], ids=["alone", "lets-read", "lets-write"])
async def test_a_file_that_is_held_open_is_in_use_until_it_is_let_go(tools, ws, monkeypatch, share_mode):
    (ws / "a.txt").write_text("old")
    held = _winapi.CreateFile(str(ws / "a.txt"), _winapi.GENERIC_READ, share_mode, 0, _winapi.OPEN_EXISTING, 0, 0)
    with monkeypatch.context() as impatient:
        impatient.setattr(windows_folder, "IN_USE_SECONDS", 0.1)
        for result in (
            await tools.edit_file(path="a.txt", old="old", new="lost"),
            await tools.move_file(path="a.txt", to="b.txt"),
        ):
            assert result.failed
            assert "in use" in result.text
    assert os.listdir(ws) == ["a.txt"]
    threading.Timer(0.3, _winapi.CloseHandle, [held]).start()
    assert not (await tools.edit_file(path="a.txt", old="old", new="new")).failed
    assert (ws / "a.txt").read_text() == "new"


async def test_what_the_holder_writes_during_the_wait_is_kept(tools, ws, monkeypatch):
    (ws / "a.txt").write_text("old")
    # It only reads at first, since a file that is open for writing is refused with no wait.
    with open(ws / "a.txt") as held:

        def write_and_let_go(_):
            with open(ws / "a.txt", "a") as file:
                file.write(" and theirs")
            held.close()

        monkeypatch.setattr(windows_folder.time, "sleep", write_and_let_go)
        assert "Another program changed" in (await tools.edit_file(path="a.txt", old="old", new="new")).text
    assert [file.read_text() for file in ws.iterdir()] == ["old and theirs"]


async def test_attributes_are_kept_and_read_only_is_obeyed(tools, ws):
    path, set_attributes = ws / "a.txt", ctypes.WinDLL("kernel32").SetFileAttributesW
    path.write_text("old")
    assert set_attributes(str(path), stat.FILE_ATTRIBUTE_HIDDEN)
    assert not (await tools.edit_file(path="a.txt", old="old", new="new")).failed
    assert path.stat().st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN
    assert set_attributes(str(path), stat.FILE_ATTRIBUTE_READONLY)
    assert "read-only" in (await tools.edit_file(path="a.txt", old="new", new="newer")).text


async def test_streams_rights_and_creation_time_are_kept(tools, ws):
    path, mark = ws / "a.txt", ws / "a.txt:Zone.Identifier"
    path.write_text("old")
    try:
        mark.write_text("[ZoneTransfer]")
    except OSError:
        pytest.skip("this disk has no streams")
    if os.listdir(ws) != ["a.txt"]:
        pytest.skip("this disk has no streams")
    subprocess.run(["icacls", path, "/grant", "*S-1-5-32-546:R"], check=True, capture_output=True)

    def rights_and_birth():
        info = path.stat()
        return subprocess.check_output(["icacls", path]), getattr(info, "st_birthtime_ns", info.st_ctime_ns)

    before = rights_and_birth()
    assert not (await tools.edit_file(path="a.txt", old="old", new="new")).failed
    assert (rights_and_birth(), mark.read_text()) == (before, "[ZoneTransfer]")
