"""The process that gives one job a terminal, and stands between that terminal and the server's two pipes.

It runs inside the sandbox, where the terminal has a name that programs may open. It leads the job's session and stays
until the job's last process has gone, as a session's end would hang up on what the shell left running. Along with the
output it reports what the job is doing, so that the server knows when a reply is complete.
"""

import contextlib
import fcntl
import os
import select
import signal
import struct
import sys
import termios
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from tools.shell.runner.processes import tracking
from tools.shell.runner.terminal import activity as processes_activity
from tools.shell.runner.terminal import relay_wire
from tools.shell.runner.terminal.keyboard import Keyboard
from tools.shell.runner.terminal.relay_wire import Activity

if sys.platform == "win32":
    raise ImportError("not for Windows")

if TYPE_CHECKING or sys.platform == "linux":
    from tools.shell.runner import kernel

# Replaces the calling process with the job's shell, given more variables for it.
Exec = Callable[[dict[str, str]], NoReturn]

_FROM_SERVER, _TO_SERVER = 0, 1
_CHUNK_BYTES = 65536
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.5
# An event loop watches the keyboard while it works, so it counts as waiting only after this much silence.
_POLLING_SECONDS = 0.15
# A program that waits for input while another of its threads works counts as waiting after this much silence.
_BACKGROUND_WORK_SECONDS = 1.0
_CANNOT_RUN = 126
_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_VARIABLES = {
    # Both pagers copy their input straight through when their output is a pipe.
    **{f"BASH_FUNC_{name}%%": f'() {{ command {name} "$@" | cat; }}' for name in ("less", "more")},
    # The only way to turn off gdb's built-in pager from outside.
    "INSIDE_EMACS": "1",
    # The home folder is read-only, about which Node would complain at each start.
    "NODE_REPL_HISTORY": "",
}
_EDITING_KEYS = ("VERASE", "VKILL", "VWERASE", "VLNEXT", "VREPRINT", "VDISCARD", "VSUSP", "VDSUSP", "VSTATUS")


def start(output: int, keys: int, exec_shell: Exec) -> tuple[int, int]:
    """Returns the pids of the relay and of the shell. The relay exits with the shell's status."""
    from_relay, to_runner = os.pipe()
    with open(from_relay, "rb", buffering=0) as answer, open(to_runner, "wb", buffering=0) as unused_end:
        if (pid := os.fork()) == 0:
            code = _CANNOT_RUN
            try:
                code = _run(output, keys, to_runner, exec_shell)
            except OSError as error:
                os.write(_TO_SERVER, f"The job's terminal failed: {error.strerror}.\n".encode())
            finally:
                os._exit(code)
        unused_end.close()
        return pid, int(answer.read(32) or pid)


def _run(output: int, keys: int, to_runner: int, exec_shell: Exec) -> int:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    for source, target in ((keys, _FROM_SERVER), (output, _TO_SERVER), (to_runner, 2)):
        os.dup2(source, target)
    # The runner's own descriptors are few, and so have low numbers.
    os.closerange(3, 1024)
    os.setsid()
    if sys.platform == "linux":
        kernel.adopt_orphans()
    try:
        master, terminal = _open_terminal()
    except OSError:
        # Some containers allow no terminal. The job then has plain pipes, which is what the server assumes at first.
        os.dup2(_TO_SERVER, 2)
        exec_shell({})
    _configure(terminal)
    if (shell := os.fork()) == 0:
        _become_shell(terminal, exec_shell)
    with contextlib.suppress(OSError):
        os.setpgid(shell, shell)
    relay = _Relay(master, terminal, shell)
    os.write(2, b"%d" % shell)
    os.dup2(_TO_SERVER, 2)
    return relay.serve()


def _open_terminal() -> tuple[int, int]:
    try:
        return os.openpty()
    except PermissionError:
        if sys.platform != "linux":
            raise
    # musl opens the far end by its name in /dev/pts, which Landlock keeps closed. This is glibc's way.
    flags = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
    master = os.open("/dev/ptmx", flags)
    fcntl.ioctl(master, _TIOCSPTLCK, bytes(4))
    return master, fcntl.ioctl(master, _TIOCGPTPEER, flags)


def _configure(terminal: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    fcntl.ioctl(
        terminal, termios.TIOCSWINSZ, struct.pack("HHHH", relay_wire.TERMINAL_ROWS, relay_wire.TERMINAL_COLUMNS, 0, 0)
    )
    settings = termios.tcgetattr(terminal)
    # The agent knows what it typed, and its text must arrive as it is: no echo, flow control or editing keys.
    settings[0] &= ~termios.IXON
    settings[3] &= ~termios.ECHO
    for name in _EDITING_KEYS:
        if hasattr(termios, name):
            settings[6][getattr(termios, name)] = os.fpathconf(terminal, "PC_VDISABLE")
    termios.tcsetattr(terminal, termios.TCSANOW, settings)


def _become_shell(terminal: int, exec_shell: Exec) -> NoReturn:
    os.setpgid(0, 0)
    os.tcsetpgrp(terminal, os.getpid())
    if sys.platform == "linux" and not _can_open(terminal):
        # Landlock keeps /dev/pts closed, as the user's terminals are there. Under this name, /dev/stderr still opens.
        terminal = os.open("/dev/tty", os.O_RDWR)
    for stream in range(3):
        os.dup2(terminal, stream)
    exec_shell(_VARIABLES)


def _can_open(terminal: int) -> bool:
    try:
        os.close(os.open(os.ttyname(terminal), os.O_RDWR | os.O_NOCTTY))
    except OSError:
        return False
    return True


class _Relay:
    def __init__(self, master: int, terminal: int, shell: int) -> None:
        os.set_blocking(master, False)
        self._master, self._terminal, self._shell = master, terminal, shell
        self._sees_waits = processes_activity.is_available()
        self._keyboard = Keyboard(master, terminal, sees_waits=self._sees_waits)
        self._code: int | None = None
        self._active_at = time.monotonic()
        self._reported = b""
        self._report(Activity.BUSY)

    def serve(self) -> int:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        sources = [self._master, _FROM_SERVER, woken]
        while self._has_processes():
            # A reply is most likely just after something happened, so that is when to look most often.
            pause = min(max(_SHORTEST_PAUSE, (time.monotonic() - self._active_at) / 4), _LONGEST_PAUSE)
            ready = select.select(sources, [], [], pause)[0]
            if woken in ready:
                os.read(woken, _CHUNK_BYTES)
            if _FROM_SERVER in ready:
                if not (data := os.read(_FROM_SERVER, _CHUNK_BYTES)):
                    sources.remove(_FROM_SERVER)
                self._keyboard.add(data)
                self._active_at = time.monotonic()
            if ready and (self._copy_output() or _FROM_SERVER in ready):
                if self._master in ready:
                    # A program that never stops printing is never observed, yet must get its input.
                    self._keyboard.type_next(is_awaited=False)
                self._report(Activity.BUSY)
            else:
                self._observe()
        while self._copy_output():
            pass
        return _CANNOT_RUN if self._code is None else self._code

    def _has_processes(self) -> bool:
        for pid, code in tracking.reap():
            if pid == self._shell:
                self._code = code
        return self._code is None or tracking.has_leftovers(self._shell)

    def _copy_output(self) -> bool:
        data = b""
        with contextlib.suppress(OSError):
            while len(data) < _CHUNK_BYTES and (more := os.read(self._master, _CHUNK_BYTES)):
                data += more
        if data:
            self._active_at = time.monotonic()
            self._keyboard.saw_output(data)
            _send(data)
        return bool(data)

    def _observe(self) -> None:
        activity = self._activity()
        # What a program printed just before it began to wait must reach the server before the news that it waits.
        if self._copy_output():
            activity = Activity.BUSY
        elif self._keyboard.type_next(is_awaited=activity >= Activity.POLLING):
            self._active_at, activity = time.monotonic(), Activity.BUSY
        self._report(min(activity, Activity.BUSY) if self._keyboard.pending else activity)

    def _activity(self) -> Activity:
        if not self._sees_waits:
            return Activity.IDLE
        is_queued = self._keyboard.is_queued()
        activity, is_working = processes_activity.sample(self._terminal)
        silence = time.monotonic() - self._active_at
        is_early = (is_working and silence < _BACKGROUND_WORK_SECONDS) or (
            activity is Activity.POLLING and silence < _POLLING_SECONDS and not self._keyboard.is_pasting
        )
        return Activity.BUSY if activity >= Activity.POLLING and (is_queued or is_early) else activity

    def _report(self, activity: Activity) -> None:
        report = relay_wire.pack_report(activity, self._keyboard.received, len(self._keyboard.pending))
        if report != self._reported:
            self._reported = report
            _send(report)


def _send(data: bytes) -> None:
    while data:
        data = data[os.write(_TO_SERVER, data) :]
