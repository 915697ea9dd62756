"""What snapshots cost, beside a shadow git repository on a copy of the same tree.

python -m tests.benchmarks.undo TREE      the first snapshot, and a command that changes 0, 1 and 1,000 files
python -m tests.benchmarks.undo --idle N  the memory of an idle server among N files (Linux)
python -m tests.benchmarks.undo --photos  removing 2 GB of photos through `call`, and undoing it
"""

import argparse
import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import StdioServer, cli
from tools.base.limits import HISTORY_BYTES
from tools.base.protection import Protection
from tools.base.safety import Safety
from tools.base.state import state_folder
from tools.shell import recorder
from tools.workspace.changes.history.history import History
from tools.workspace.tree import inotify
from tools.workspace.workspace import Workspace

ROUNDS = {0: 9, 1: 9, 1000: 3}


class Command:
    """Stands for a command, so that only what is done before and after it is timed."""

    command, id, is_gone, interactive, is_bash = "make", "", False, False, True

    def __init__(self):
        self.key = os.urandom(4).hex()


class Clock:
    """Wall time, and the CPU time of this process and its children."""

    def __init__(self):
        self.wall = self.cpu = 0.0

    @staticmethod
    def _now():
        import resource

        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    @contextlib.contextmanager
    def running(self):
        wall, cpu = self._now()
        yield self
        self.wall += self._now()[0] - wall
        self.cpu += self._now()[1] - cpu


def change(files):
    for file in files:
        with file.open("ab") as opened:
            opened.write(b"\n")


def files_in(tree):
    return sorted(
        Path(folder, name)
        for folder, _, names in os.walk(tree)
        for name in names
        if not Path(folder, name).is_symlink()
    )


async def measure(files, before, after):
    """The first snapshot's cost, and then the median cost of a command for each number of files changed."""
    with Clock().running() as first:
        await before()
    await after()
    costs = [first]
    for count, rounds in ROUNDS.items():
        clocks = []
        for number in range(rounds):
            # Both git and a scan look again at a file that has only just changed.
            await asyncio.sleep(0.05)
            with Clock().running() as clock:
                await before()
            change(files[number + 1 :: len(files) // 1001][:count])
            with clock.running():
                await after()
            clocks.append(clock)
        costs.append(median := Clock())
        median.wall, median.cpu = (statistics.median(getattr(one, name) for one in clocks) for name in ("wall", "cpu"))
    return costs


async def shadow_git(tree, files):
    git = ["git", f"--git-dir={tree.parent / 'shadow'}", f"--work-tree={tree}"]
    subprocess.run([*git, "init", "-q"], check=True)

    async def snapshot():
        for words in (["add", "-A"], ["write-tree"]):
            subprocess.run([*git, *words], check=True, capture_output=True)

    return await measure(files, snapshot, snapshot)


async def ours(tree, files, state):
    recorder.BEFORE_SECONDS = recorder.AFTER_SECONDS = 3600
    with contextlib.closing(Workspace((tree,), Protection(()), state)) as workspace:
        hook = recorder.Recorder(workspace, Safety(), HISTORY_BYTES, has_commands=True, secrets=re.compile(b"(?!)"))
        commands, notices = [], []

        async def before():
            commands.append(Command())
            await hook.before_start(commands[-1])

        async def after():
            await hook.after_end(commands[-1])
            notices.append((await hook.remark(commands[-1], False)).notice)

        costs = await measure(files, before, after)
        await hook.aclose()
        assert [bool(notice) for notice in notices[1:]] == [
            bool(n) for n, rounds in ROUNDS.items() for _ in range(rounds)
        ]
        assert "and 997 more" in notices[-1], notices[-1]
        return costs


def read_times(tree, file):
    """The slowest and the median read during the first snapshot, and then afterwards."""
    with StdioServer(tree) as server, History(state_folder(tree)) as history:
        while not history.exists():
            server.call("read_file", path=str(file))
        phases = [[], []]
        while len(phases[1]) < 200:
            time.sleep(0.01)
            started = time.perf_counter()
            assert not server.call("read_file", path=str(file))["isError"]
            seconds = time.perf_counter() - started
            phases[is_saved(history)].append(seconds * 1000)
    return [f"{statistics.median(times):.2f} ms, at most {max(times):.0f}" for times in phases]


def is_saved(history):
    database = history.database
    return bool(database.setting("covered")) and not database.value(
        "SELECT 1 FROM entries WHERE wanted > 0 AND wanted = 1"
    )


def compare(source, scratch):
    tree = Path(shutil.copytree(source, scratch / "tree", symlinks=True))
    files = files_in(tree)
    print(f"{len(files):,} files, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB. ms of CPU (of wall time)")
    rows = {
        "Shadow git": asyncio.run(shadow_git(tree, files)),
        "inotify": asyncio.run(ours(tree, files, scratch / "a")),
    }
    inotify.share_of_watches = lambda: 0
    rows["Scans"] = asyncio.run(ours(tree, files, scratch / "b"))
    print("| | First snapshot | No change | One file | 1,000 files |")
    for name, costs in rows.items():
        print(f"| {name} |", " | ".join(f"{cost.cpu * 1000:,.1f} ({cost.wall * 1000:,.1f})" for cost in costs), "|")
    small = next(file for file in files if file.suffix == ".py" and 1000 < file.stat().st_size < 8000)
    print("A read during the first snapshot: {}. Afterwards: {}.".format(*read_times(tree, small)))


def idle_memory(count, scratch):
    tree = scratch / "tree"
    for number in range(count):
        folder = tree / f"package{number // 1000}" / f"module{number // 10}"
        if number % 10 == 0:
            folder.mkdir(parents=True)
        (folder / f"file{number}.py").write_text(f"value = {number}\n")
    with StdioServer(tree) as server, History(state_folder(tree)) as history:
        while not (history.exists() and is_saved(history)):
            time.sleep(1)
        print(server.call("run_command", command="touch new")["content"][-1]["text"])
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        print(f"{count:,} files:", *re.findall(r"Vm(?:HWM|RSS):.*", status))


def photos(scratch):
    tree = scratch / "tree"
    (tree / "photos").mkdir(parents=True)
    for number in range(1000):
        (tree / "photos" / f"{number}.jpg").write_bytes(os.urandom(2_000_000))

    def fingerprint():
        return [(file, file.stat().st_mtime_ns, hashlib.sha256(file.read_bytes()).digest()) for file in files_in(tree)]

    before = fingerprint()
    for arguments in (("call", tree, "run_command", "command=rm -r photos"), ("undo", tree)):
        done = None
        while done is None or "Run it again" in done.stderr:
            started, done = time.perf_counter(), cli(*arguments)
            print(f"{time.perf_counter() - started:.1f} s:", *done.stdout.split(), *done.stderr.split())
    assert fingerprint() == before


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("tree", nargs="?", type=Path)
    choice.add_argument("--idle", type=int, metavar="N")
    choice.add_argument("--photos", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        os.environ["XDG_STATE_HOME"] = str(scratch / "state")
        if arguments.photos:
            photos(scratch)
        elif arguments.idle:
            idle_memory(arguments.idle, scratch)
        else:
            compare(arguments.tree, scratch)


if __name__ == "__main__":
    main()
