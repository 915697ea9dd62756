"""The keeper makes commands' changes to the workspace just as the kernel would, and no race gets past it."""

import os
import subprocess
import sys

import pytest

from tests.tools.shell.helpers import LINUX_ONLY, git, lay, needs, output_of, repository

pytestmark = [pytest.mark.anyio, LINUX_ONLY]
PYTHON = os.path.realpath(sys.executable)

RANDOM_CALLS = """
import fcntl, os, random, stat
random.seed(12)
def path():
    steps = random.choices(["a", "b", "c", ".", "a/.."], [5, 5, 5, 1, 1], k=random.choice([1, 1, 1, 2, 2, 3]))
    return "/".join(steps) + random.choice(["", "", "", "", "", "/"])
def write(name):
    extras = [os.O_CREAT] * 4 + [os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_NONBLOCK, 0, 0]
    flags = os.O_RDWR | random.choice(extras) | random.choice(extras)
    with open(os.open(name, flags, random.choice([0o666, 0o755])), "wb", buffering=0) as file:
        return file.write(b"x"), fcntl.fcntl(file, fcntl.F_GETFL)
calls = [
    write, write, os.mkdir, os.rmdir, os.unlink, os.unlink, os.mkfifo,
    lambda name: os.symlink(random.choice(["a", "b", "c", "a/b", "."]), name),
    lambda name: os.rename(name, path()),
    lambda name: os.link(name, path(), follow_symlinks=False),
    lambda name: os.truncate(name, 3),
    lambda name: os.umask(random.choice([0o22, 0o77, 0o2])) and None,
]
os.umask(0o22)
for case in range(40):
    os.mkdir(top := f"case{case}")
    os.chdir(top)
    for _ in range(40):
        call, name = random.choice(calls), path()
        try:
            outcome = call(name)
        except OSError:
            outcome = "failed"
        print(case, calls.index(call), name, outcome, file=open("../log", "a"))
    for folder, folders, files in sorted(os.walk(".")):
        for name in sorted(folders + files):
            found = os.lstat(f"{folder}/{name}")
            size = stat.S_ISREG(found.st_mode) and found.st_size
            print(folder, name, oct(found.st_mode), found.st_nlink, size, file=open("../log", "a"))
    os.chdir("..")
"""


async def test_random_calls_do_the_same_as_outside(shell, ws, tmp_path):
    outside = lay(tmp_path / "outside/calls.py", RANDOM_CALLS).parent
    subprocess.run([PYTHON, "calls.py"], cwd=outside, check=True)
    await output_of(shell, f"{PYTHON} {lay(ws / 'calls.py', RANDOM_CALLS)}")
    assert (ws / "log").read_text().splitlines() == (outside / "log").read_text().splitlines()


UNUSUAL_CALLS = """
import os
unnamed = os.open(".", os.O_TMPFILE | os.O_WRONLY)
open(f"/dev/fd/{unnamed}", "w").write("named later")
os.link(f"/proc/self/fd/{unnamed}", "named", src_dir_fd=os.open(".", os.O_RDONLY), follow_symlinks=True)
os.makedirs(deep := "/".join(["d" * 200] * 15))
os.makedirs(f"top/{deep}")
os.rename("d" * 200, f"top/{deep}/more")
"""


async def test_unusual_files_work(shell, ws):
    lay(ws / "calls.py", UNUSUAL_CALLS)
    assert await output_of(shell, f"{PYTHON} calls.py && rm -r top && cat named") == "named later"
    assert (
        await output_of(shell, "mkfifo pipe; echo first > pipe & sleep .05; touch other; cat pipe; wait") == "first\n"
    )
    assert await output_of(shell, "for i in {1..30}; do cp /bin/true program && ./program || exit; done") == ""
    assert await output_of(shell, "echo x > $TMPDIR/x && mv $TMPDIR/x x && mv x $TMPDIR/y && cat $TMPDIR/y") == "x\n"


ODD_CALLS = """
import contextlib, ctypes, errno, os, signal, threading
libc = ctypes.CDLL(None, use_errno=True)
def write(name):
    return os.open(name, os.O_WRONLY | os.O_CREAT)
def leave_removed(folder, action, name):
    os.makedirs(folder), os.chdir(folder), os.removedirs(f"{top}/{folder}"), action(name)
def reopen_removed(process, twin):
    file = write("removed")
    twin and os.link("removed", "twin"), os.unlink("removed")
    with contextlib.suppress(PermissionError):
        write(f"/proc/{process}/fd/{file}")
def wait_for_a_reader(restart):
    signal.signal(signal.SIGALRM, lambda *_: None), signal.siginterrupt(signal.SIGALRM, not restart)
    if restart and not os.fork():
        threading.Event().wait(0.1), os.open("pipe", os.O_RDONLY), os._exit(0)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    outcome = libc.open(b"pipe", os.O_WRONLY) >= 0 or errno.errorcode[ctypes.get_errno()]
    signal.setitimer(signal.ITIMER_REAL, 0)
    restart and os.wait(), print(outcome)
os.mkdir(top := os.path.abspath("top")), os.chdir(top), os.mkfifo("pipe"), os.mkdir("build (deleted)")
os.mkdir("folder"), os.symlink("circle", "folder/circle"), write("file")
for call in (
    lambda: os.rename("folder/circle/file", "moved"),
    lambda: write("folder/circle"),
    lambda: os.unlink("./" * 2046 + "file.bak"),
    lambda: os.mkdir("new", dir_fd=999),
    lambda: print(libc.unlinkat(-100, b"file", 1), libc.linkat(-100, b"file", -100, b"new", 1)),
    lambda: leave_removed("build", write, "stray"),
    lambda: leave_removed("build", os.mkdir, "../build"),
    lambda: leave_removed("a/b", write, "./../../climbed"),
    lambda: (os.chdir("build (deleted)"), write(f"/proc/self/fd/{write('real (deleted)')}")),
    lambda: reopen_removed(os.getpid(), twin=False),
    lambda: reopen_removed("self", twin=True),
    lambda: wait_for_a_reader(restart=False),
    lambda: wait_for_a_reader(restart=True),
    lambda: (threading.Thread(target=threading.Event().wait, daemon=True).start(), wait_for_a_reader(restart=False)),
):
    try:
        call()
    except OSError as error:
        print(errno.errorcode[error.errno])
    os.chdir(top)
    print(sorted(f"{folder}/{name}" for folder, folders, files in os.walk(".") for name in folders + files))
"""


async def test_circles_removed_folders_and_signals_do_the_same_as_outside(shell, ws, tmp_path):
    outside = lay(tmp_path / "outside/calls.py", ODD_CALLS).parent
    expected = subprocess.run([PYTHON, "calls.py"], cwd=outside, check=True, capture_output=True, text=True).stdout
    assert await output_of(shell, f"{PYTHON} {lay(ws / 'calls.py', ODD_CALLS)}", timeout=20) == expected


async def test_the_keeper_lends_commands_no_right(open_shell, mode, ws, tmp_path):
    outside, hidden = lay(tmp_path / "shown/file"), lay(ws / "above/hidden/file")
    shell = open_shell(mode, read_paths=(str(outside.parent),), hidden=(hidden.parent,))
    attempts = (
        "touch own; chmod 444 own; echo x > own",
        "mkdir -m 555 closed; touch closed/new",
        "mknod device c 1 3",
        f"ln -s {outside} link; echo x > link",
        f"ln {outside} twin",
        f"ln -s {outside.parent} way; rm way/file",
        "echo x >> above/hidden/file",
        "cat <> above/hidden/file",
        "ln above/hidden/file twin",
        "mv above moved; echo x >> moved/hidden/file",
    )
    for attempt in attempts:
        assert (await shell.run(attempt)).failed, attempt
    assert [path.read_text() for path in (outside, *ws.glob("*/hidden/file"))] == ["canary"] * 2


# One thread changes the path that the other passes to the kernel, between one outside the workspace and `argv[2]`.
RACE = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static char name[64], *names[2];
static void *flip(void *_) { for (unsigned i = 0;; i++) { strcpy(name, names[i & 1]); if (i % 999 == 0) usleep(1); } }
int main(int count, char **argv) {
    pthread_t thread;
    names[0] = argv[1], names[1] = argv[2];
    pthread_create(&thread, 0, flip, 0);
    for (int i = 0; i < 1500; i++) {
        if (count > 3) { unlink(name); continue; }
        int file = open(name, O_WRONLY | O_CREAT | O_APPEND, 0644);
        write(file, "planted", 7);
        close(file);
    }
}
"""


@needs("gcc", "git")
async def test_changing_a_path_during_the_check_gains_nothing(shell, ws):
    subprocess.run(["gcc", "-w", "-pthread", "-o", ws / "race", lay(ws / "race.c", RACE)], check=True)
    users = lay(ws / ".vscode/tasks.json")
    git(repository(ws), "config", "user.name", "mine")
    await output_of(shell, "git init -q nested")
    for target in (".mcp.json", "nested/.git/config", ".git/config", ".vscode/tasks.json unlink"):
        await output_of(shell, f"./race /dev/null {target}")
    assert not (ws / ".mcp.json").exists()
    assert "planted" not in (ws / "nested/.git/config").read_text() + (ws / ".git/config").read_text()
    assert users.read_text() == "canary"


CLOSE_AND_REMOVE = """
import contextlib, os
folder = os.open("app", os.O_RDONLY)
if not (child := os.fork()):
    while True:
        os.fchmod(folder, 0), os.sched_yield(), os.fchmod(folder, 0o755), os.sched_yield()
for _ in range(1000):
    with contextlib.suppress(OSError):
        os.unlink("app/.cursor/mcp.json")
os.kill(child, 9), os.wait(), os.fchmod(folder, 0o755)
"""


async def test_closing_a_folder_during_the_check_gains_nothing(shell, ws):
    users = lay(ws / "app/.cursor/mcp.json")
    await output_of(shell, f"{PYTHON} {lay(ws / 'race.py', CLOSE_AND_REMOVE)}")
    assert users.read_text() == "canary"


async def test_a_kernel_without_landlock_reports_what_it_cannot_account_for(open_shell, ws, old_landlock):
    old_landlock(0)
    shell = open_shell("namespaces")
    assert ".held" in (await shell.run("echo x > .mcp.json")).alert
    await shell.run("cat", background=True)
    saved = lay(ws / ".cursor/mcp.json")
    assert "changed while a command ran" in (await shell.run("true")).alert
    assert saved.exists()
