"""Whatever agents do, and whenever their servers die, undo gives back the tree with the user's edits in it."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.in_process import invoke
from tests.support import StdioServer, open_tools
from tests.tools.workspace.undo.support import during, fill, history_of, posix, texts, tree, undo, undo_now
from tools.base.errors import ToolError
from tools.workspace.changes.history import attribution
from tools.workspace.snapshots.tracker import catch_up

pytestmark = [pytest.mark.anyio, posix]

SEEDS = range(int(os.environ.get("UNDO_SEEDS", "3")))
NAMES = ["a", "b", "c", "d", "d/e", "d/f", "d/f/g", "h", "h/i", "j/k"]
COMMANDS = [
    "echo {n} > {a}",
    "echo {n} >> {a}",
    "rm -r {a}",
    "mv {a} {b}",
    "cp -R {a} {b}",
    "mkdir -p {a}",
    "chmod {mode} {a}",
    "ln -s nowhere/{n} {a}",
    "rm -r {a}; mkdir {a}; echo {n} > {a}/x",
    "mv {a} t; mv {b} {a}; mv t {b}",
    "head -c 1100000 /dev/zero >> {a}",
]


class Story:
    """Random calls and outside edits. `expected` is a twin of the workspace that gets only the outside edits."""

    def __init__(self, ws, seed):
        self.ws, self.expected, self.chance = ws, ws.parent / "expected", random.Random(seed)
        fill(ws, {"a": "x a\n", "d/e": "x e\n", "d/f/g": "x g\n", "h/i": "x i\n", "mine/own": "x\n"})
        shutil.copytree(ws, self.expected)
        self._touched = set()

    def call(self):
        chance = self.chance
        a, b = chance.sample(NAMES, 2)
        self._touched |= {a.partition("/")[0], b.partition("/")[0]}
        n = str(chance.randrange(1000))
        command = chance.choice(COMMANDS).format(a=a, b=b, n=n, mode=chance.choice([700, 755, 750]))
        return chance.choice(
            [
                *[("run_command", {"command": command})] * 5,
                ("write_file", {"path": a, "content": f"x {n}\n", "append": chance.random() < 0.5}),
                ("edit_file", {"edits": [{"path": path, "old": "x", "new": f"x{n}"} for path in (a, b)]}),
                ("move_file", {"path": a, "to": b}),
                ("undo", {}),
            ]
        )

    def edit_outside(self):
        """Only where no agent has been yet, or its undo would rightly stop at a conflict."""
        names = [
            name
            for name in ("a", "d/e", "h/new", "mine/own", "mine/new", "top")
            if name.partition("/")[0] not in self._touched
        ]
        name, text = self.chance.choice(names), f"x the user's {self.chance.random()}\n"
        removes = self.chance.random() < 0.2
        for folder in (self.ws, self.expected):
            if removes:
                (folder / name).unlink(missing_ok=True)
            else:
                (folder / name).write_text(text)


@pytest.mark.parametrize("seed", SEEDS)
async def test_undoing_an_agent_keeps_every_outside_edit(feed, tools, ws, seed):
    story = Story(ws, seed)
    for _ in range(40):
        if story.chance.random() < 0.3:
            story.edit_outside()
        await tools.agent.call(*story.call())
    end = tree(ws)
    undone = await undo(ws, agent="default")
    assert tree(ws) == tree(story.expected) != end
    await undo(ws, undone.undo_id)
    assert tree(ws) == end
    with history_of(ws) as history, history.database.reading():
        saved = history.database.value("SELECT total(size) FROM entries WHERE digest NOT NULL")
        assert history.database.setting("covered") == saved


@pytest.mark.parametrize("seed", SEEDS[::3])
async def test_after_slow_commands_no_file_is_touched_unnamed_and_all_can_be_undone(feed, tools, ws, seed, monkeypatch):
    monkeypatch.setattr(attribution, "SLOW_SECONDS", 0)
    story = Story(ws, 50 + seed)
    for _ in range(30):
        name, arguments = story.call()
        if name != "run_command":
            continue
        start = tree(ws)
        async with during(tools, ws, f"({arguments['command']}) 2> /dev/null") as results:
            story.edit_outside()
        if change := results[0].undo_id:
            end = tree(ws)
            undos = [await undo(ws, change)]
            assert tree(ws).items() >= end.items()
            if undos[0].needs_paths:
                undos.append(await undo(ws, change, paths=["."]))
            assert tree(ws) == start
            for undone in reversed(undos):
                if undone.undo_id:
                    await undo(ws, undone.undo_id)
            assert tree(ws) == end


async def test_so_it_does_with_two_servers(feed, ws):
    story = Story(ws, 100)
    async with open_tools(ws, agent="one") as tools:
        with StdioServer(ws, "--agent", "two") as server:
            for _ in range(50):
                if story.chance.random() < 0.3:
                    story.edit_outside()
                name, arguments = story.call()
                if story.chance.random() < 0.5:
                    await tools.agent.call(name, arguments)
                else:
                    server.call(name, **arguments)
            with history_of(ws) as history:
                assert {change.agent for change in history.changes()} == {"one", "two"}
            await undo(ws, since=0.0, force=True)
    assert tree(ws) == tree(story.expected)


# One parent forks each victim, which saves a start of Python for each kill.
VICTIMS = """
import asyncio, json, os, sys
from tests.support import open_tools
import filelock, tools.shell.blocklist, tools.shell.posix.backend, tools.workspace.snapshots.report
import tools.workspace.undo.undo
from server.agent.catalog import TOOL_NAMES
for name in TOOL_NAMES:
    __import__(f"tools.{name}")
from tools.workspace.changes.applying import Applier
from tools.workspace.changes.history import attribution
from tools.workspace.tree import inotify
attribution.SLOW_SECONDS = float("inf")
if sys.argv[2] == "scans":
    inotify.share_of_watches = lambda: 0

async def serve(calls, fatal_step):
    steps, apply = iter(range(10**9)), Applier.apply
    Applier.apply = lambda *step: (apply(*step), next(steps) == fatal_step and os._exit(9))[0]
    async with open_tools(sys.argv[1], sandbox="none") as tools:
        for name, arguments in calls:
            await tools.agent.call(name, arguments)
            os.write(1, b"called\\n")

for line in sys.stdin:
    if (child := os.fork()) == 0:
        os.write(1, b"%d\\n" % os.getpid())
        asyncio.run(serve(*json.loads(line)))
        os._exit(0)
    # Not reaped until the test asks, so that its id cannot be another process's when the test kills it.
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    os.write(1, b"dead\\n")
    sys.stdin.readline()
    os.waitpid(child, 0)
"""


@pytest.fixture
def victim(feed, ws):
    """Makes calls in a new server, which dies after its `fatal_step`th step, or is killed when the block ends."""
    if sys.platform != "linux":
        pytest.skip("forks a running Python")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", VICTIMS, ws, feed], cwd=Path(__file__).parents[4], **pipes) as parent:

        @contextlib.contextmanager
        def serve(calls, fatal_step=None):
            print(json.dumps([calls, fatal_step]), file=parent.stdin)
            child, lines = int(parent.stdout.readline()), iter(parent.stdout.readline, "dead\n")
            try:
                yield lines
            finally:
                os.kill(child, signal.SIGKILL)
                list(lines)
                print(file=parent.stdin)

        yield serve


def wait_for_commands_to_die(ws):
    def is_inside(process):
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{process}/cwd") == str(ws.resolve())

    while any(map(is_inside, filter(str.isdigit, os.listdir("/proc")))):
        time.sleep(0.01)


def test_so_it_does_with_kills_at_random_moments(ws, victim):
    story = Story(ws, 200)
    # How many changes stand after a round depends on when the kill lands, since some of the calls are undos.
    for rounds in range(1, 40):
        story.edit_outside()
        with victim([("run_command", {"command": "exec true"}), *(story.call() for _ in range(6))]) as answers:
            for _ in range(story.chance.randint(1, 4)):
                next(answers)
            time.sleep(story.chance.uniform(0, 0.01))
        wait_for_commands_to_die(ws)
        with history_of(ws) as history:
            catch_up(history)
            standing = [change for change in history.changes() if not change.undone and change.kind != "undo"]
        if rounds >= 8 and len(standing) > 2:
            break
    assert len(standing) > 2
    for change in standing:
        undo_now(ws, change.id)
    assert tree(ws) == tree(story.expected)


def test_what_a_killed_servers_command_deleted_comes_back_and_what_the_user_did_next_stays(ws, victim, monkeypatch):
    monkeypatch.setattr(attribution, "SLOW_SECONDS", 0)
    fill(ws, {"d/a": "a", "b": "b"})
    with victim([("run_command", {"command": "rm d/a; echo x > c; sleep 100"})]):
        while not ((ws / "c").exists() and (ws / "c").read_text()):
            time.sleep(0.01)
    fill(ws, {"b": "the user's"})
    assert "changed b; created c." in undo_now(ws).summary
    assert texts(ws) == {"d/a": "a", "b": "the user's", "c": "x\n"}
    assert invoke("log", ws, "--outcome", "failed").stdout.count("$ rm d/a; echo x > c") == 1


@pytest.mark.parametrize("fatal_step", range(3))
async def test_a_set_of_edits_is_finished_or_taken_back_across_a_kill(ws, victim, fatal_step):
    fill(ws, dict.fromkeys("abc", "old"))
    with victim(
        [("edit_file", {"edits": [{"path": name, "old": "old", "new": "new"} for name in "abc"]})], fatal_step
    ) as answers:
        assert not list(answers)
    assert [(ws / name).read_text() for name in "abc"].count("new") == fatal_step + 1
    async with open_tools(ws) as tools:
        assert {(await tools.read_file(path=name)).text for name in "abc"} == {"new" if fatal_step == 2 else "old"}
        await tools.undo()
    assert [(ws / name).read_text() for name in sorted(os.listdir(ws))] == ["old"] * 3


def test_an_undo_survives_a_kill_after_any_of_its_steps(ws, victim):
    fill(ws, {"a": "a", "d/b": "b", "d/c": "c", "e": "e"})
    with victim([("write_file", {"path": "earlier", "content": ""})]) as answers:
        next(answers)
    before = tree(ws)
    for fatal_step in range(7):
        with victim(
            [("run_command", {"command": "rm -r d; mv a d; chmod 600 e; mkdir f; touch f/g"}), ("undo", {})], fatal_step
        ) as answers:
            assert len(list(answers)) == 1
        undo_now(ws)
        assert tree(ws) == before
    undo_now(ws)
    with pytest.raises(ToolError, match="no change left"):
        undo_now(ws)
