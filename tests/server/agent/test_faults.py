"""Races, kills and failing disks: each ends in a clear error, and nothing acknowledged is lost."""

import contextlib
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import anyio
import pytest

from tests.in_process import invoke
from tests.support import COMMAND, StdioServer, cli, open_tools, text_of
from tools import scheduling

pytestmark = pytest.mark.anyio
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's mounts, /proc or limits")
root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="mounts a disk, as root")


@contextlib.contextmanager
def small_disk(folder, options="size=256k"):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=False).returncode:
        pytest.skip("cannot mount here")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize(("processes", "edits"), [(1, 10), (2, 200)])
def test_edits_at_once_all_land(ws, processes, edits):
    (ws / "a").write_text("".join(f"old {number};\n" for number in range(edits)))
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(StdioServer(ws)) for _ in range(processes)]
        for number in range(edits):
            servers[number % processes].start_call("edit_file", path="a", old=f"old {number};", new=f"new {number};")
        assert not any(servers[number % processes].receive()["result"]["isError"] for number in range(edits))
    assert (ws / "a").read_text() == "".join(f"new {number};\n" for number in range(edits))


async def test_a_polling_sync_client_never_finds_the_file_absent_or_partial(tools, ws):
    (ws / "a").write_text("0 end")
    seen, done = set(), threading.Event()

    def poll():
        while not done.wait(0.0001):
            try:
                seen.add((ws / "a").read_text()[-3:])
            except PermissionError:
                continue
            except FileNotFoundError:
                seen.add("absent")

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        for number in range(500):
            assert not (await tools.edit_file(path="a", old=f"{number} ", new=f"{number + 1} ")).failed
    finally:
        done.set()
        poller.join()
    assert seen == {"end"}


WRITER = """
import asyncio, os, sys
from tests.support import open_tools

async def write(number):
    async with open_tools(sys.argv[1]) as tools:
        while True:
            assert not (await tools.write_file(path="a", content=f"{number:07}\\n" * 20_000)).failed
            os.write(1, b"%d\\n" % number)
            number += 1

# What each victim would otherwise load and build for itself.
import anyio._backends._asyncio, filelock
from server.agent.catalog import TOOL_NAMES, load_tool
for name in TOOL_NAMES:
    load_tool(name).arguments.model_rebuild()
for line in sys.stdin:
    if (child := os.fork()) == 0:
        os.write(1, b"%d\\n" % os.getpid())
        asyncio.run(write(int(line)))
    os.waitpid(child, 0)
    os.write(1, b"dead\\n")
"""


@linux
async def test_a_kill_at_any_moment_leaves_the_old_or_the_new_content(tools, ws):
    chance, checkout = random.Random(1), Path(__file__).parents[3]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    # One parent forks each victim, which saves 200 starts of Python.
    with subprocess.Popen([sys.executable, "-c", WRITER, ws], cwd=checkout, **pipes) as parent:
        for round_number in range(200):
            print(round_number * 10_000, file=parent.stdin)
            victim, acknowledged = int(parent.stdout.readline()), int(parent.stdout.readline())
            time.sleep(chance.uniform(0, 0.004))
            os.kill(victim, 9)
            acknowledged = max([acknowledged, *map(int, iter(parent.stdout.readline, "dead\n"))])
            assert (ws / "a").read_text() in {f"{number:07}\n" * 20_000 for number in (acknowledged, acknowledged + 1)}
    assert ".tmp" not in (await tools.list_files(include_hidden=True)).text
    assert len(os.listdir(ws)) <= 2
    last = int((ws / "a").read_text()[:7])
    assert cli("undo", ws).returncode == 0
    assert int((ws / "a").read_text()[:7]) < last
    assert os.listdir(ws) == ["a"]


@root
async def test_a_full_disk_keeps_the_old_content(ws):
    with small_disk(ws):
        (ws / "a").write_text("old" * 80_000)
        async with open_tools(ws) as tools:
            for result in (
                await tools.write_file(path="a", content="x" * 300_000),
                await tools.write_file(path="a", content="x" * 60_000, append=True),
                await tools.write_file(path="new/folder/b", content="x" * 300_000),
            ):
                assert "the disk is full" in result.text
        assert (os.listdir(ws), (ws / "a").read_text()) == (["a"], "old" * 80_000)
        assert "no change left" in invoke("undo", ws).stderr


@root
@pytest.mark.parametrize(("options", "cause"), [("size=4k", "the disk is full"), ("ro", "read-only")])
async def test_with_no_room_for_history_nothing_changes_and_reads_go_on(ws, state_home, options, cause):
    (ws / "a").write_text("old" * 5000)
    with small_disk(state_home, options):
        async with open_tools(ws) as tools:
            result = await tools.write_file(path="a", content="new")
            assert "state folder" in result.text
            assert cause in result.text
            read = await tools.read_file(path="a")
    assert read.text == "old" * 5000
    assert options != "ro" or "missing from the audit log" in read.notice


@linux
async def test_a_state_folder_that_goes_missing_is_made_again(tools, ws, state_home):
    await tools.write_file(path="a", content="one")
    shutil.rmtree(state_home)
    assert not (await tools.write_file(path="a", content="two")).failed
    assert invoke("undo", ws).returncode == 0
    assert (ws / "a").read_text() == "one"


@linux
def test_running_out_of_descriptors_is_an_error_that_passes(ws):
    import resource

    # The threads of the snapshots and of the index would otherwise start midway, and open descriptors of their own.
    program = (
        "from tools.shell import recorder; from tools.workspace.search.index import index\n"
        "recorder._START_SECONDS += 3600; index.START_SECONDS += 3600\n"
        "from server.cli import main; main()"
    )
    with StdioServer(ws, command=[sys.executable, "-I", "-c", program]) as server:
        server.call("write_file", path="d/a", content="old")
        server.call("read_file", path="d/a")
        pid, outcomes = server.process.pid, set()
        usual, in_use = resource.prlimit(pid, resource.RLIMIT_NOFILE), len(os.listdir(f"/proc/{pid}/fd"))
        for spare in range(10):
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (in_use + spare, usual[1]))
            before = (ws / "d/a").read_text()
            result = server.call("write_file", path="d/a", content=f"new {spare}")
            outcomes.add(result["isError"])
            assert (ws / "d/a").read_text() == (before if result["isError"] else f"new {spare}")
            assert not result["isError"] or "too many files open" in text_of(result)
        assert outcomes == {True, False}
        assert len(os.listdir(f"/proc/{pid}/fd")) == in_use


@root
async def test_a_folder_that_stalls_ends_its_own_calls_only(tools, ws, monkeypatch):
    (ws / "share").mkdir()
    (ws / "a").write_text("local")
    assert (await tools.read_file(path="a")).text == "local"
    if not os.path.exists("/dev/fuse"):
        pytest.skip("needs FUSE")
    # Other calls wait once, for a small share of that time, until a new disk is known to have stalled.
    monkeypatch.setattr(scheduling, "STALL_SECONDS", 4)
    monkeypatch.setattr("tools.workspace.tree.submounts._PATIENCE_SECONDS", 0.2)
    # A FUSE mount whose server never answers.
    device = os.open("/dev/fuse", os.O_RDWR)
    mount = ["mount", "-i", "-t", "fuse", "-o", f"fd={device},rootmode=40000,user_id=0,group_id=0", "x", ws / "share"]
    subprocess.run(mount, pass_fds=[device], check=True)
    order = []

    async def read(path):
        order.append((await tools.read_file(path=path)).text)

    try:
        async with anyio.create_task_group() as tasks:
            for path in ["share/b"] * 50 + ["a"]:
                tasks.start_soon(read, path)
    finally:
        os.close(device)
        subprocess.run(["umount", "--lazy", ws / "share"], check=True)
    assert order[0] == "local"
    assert all("stalled" in text for text in order[1:])


@linux
@pytest.mark.skipif(not shutil.which("strace"), reason="makes system calls fail with strace")
def test_an_edit_lands_on_a_share_that_refuses_chmod(ws):
    (ws / "a").write_text("old")
    (ws / "a").chmod(0o666)
    refusing = ["strace", "-f", "-o", os.devnull, "-e", "inject=fchmod,fchown,flistxattr:error=EPERM", *COMMAND]
    with StdioServer(ws, command=refusing) as server:
        assert not server.call("edit_file", path="a", old="old", new="new")["isError"]
    assert (ws / "a").read_text() == "new"


def test_calls_sent_without_waiting_take_effect_in_order(ws):
    with StdioServer(ws) as server:
        for number in range(20):
            server.start_call("write_file", path=f"d{number}/a", content="0")
            for digit in "123":
                server.start_call("write_file", path=f"./d{number}/a", content=digit, append=True)
            server.start_call("edit_file", path=f"d{number}/a", old="12", new="-")
            server.start_call("move_file", path=f"d{number}", to=f"e{number}")
            server.start_call("read_file", path=f"e{number}/a")
        texts = [text_of(server.receive()["result"]) for _ in range(140)]
    assert texts.count("0-3") == 20
