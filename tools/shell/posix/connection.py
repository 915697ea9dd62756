"""The server's end of one keeper and its runner."""

import array
import asyncio
import contextlib
import errno
import functools
import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path

from tools.base.errors import ToolError
from tools.shell import runner
from tools.shell.access.places import interpreter
from tools.shell.backend import ProcessListener
from tools.shell.posix.pipes import Pipes
from tools.shell.runner import wire
from tools.shell.runner.terminal import relay_wire

if sys.platform == "win32":
    raise ImportError("not for Windows")

# The keeper's first program. It reads the runner package's code from the server, and imports from that alone.
_LOADER = """
import gc, marshal, os, sys
gc.disable()
from importlib.machinery import ModuleSpec
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit()
    return data
modules = marshal.loads(read(int.from_bytes(read(4), sys.byteorder)))
class FromServer:
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(modules[module.__name__], vars(module))
sys.meta_path.insert(0, FromServer())
from tools.shell.runner.keeper import main
gc.freeze()
gc.enable()
main()
os._exit(0)
"""
_TIMEOUT_SECONDS = 20
# How long the runner may stay silent after a stop. It is counted in ticks, which a suspended server does not use up.
ACKNOWLEDGE_SECONDS = 10.0
_ACKNOWLEDGE_TICKS = 10
_LOST = "The process that runs commands died, and the command was ended with it. The next command starts a new one."
_NOT_STARTED = "The shell could not be started: {}. If many processes are running, stop a job."


class StartError(Exception):
    """The sandbox could not be set up, or could not do as it was asked."""


def require_space(folder: str) -> None:
    """Raises OSError if the folder's disk is full, which is then the reason why a sandbox failed to start.

    The error of the step that failed cannot tell: `unshare` also gives ENOSPC, where user namespaces are turned off.
    """
    try:
        # Setting up a sandbox takes new folders, each of which needs an inode and, on most disks, a block.
        os.rmdir(tempfile.mkdtemp(dir=folder))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, error.strerror, folder) from None


@functools.cache
def runner_code() -> bytes:
    """Read once, before any command runs: the files may lie where a command can write."""
    folder = Path(runner.__path__[0])
    modules: dict[str, object] = {"tools": "", "tools.shell": ""}
    for path in folder.rglob("*.py"):
        name = ".".join([runner.__name__, *path.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__")
        modules[name] = SourceFileLoader(name, str(path)).get_code(name)
    return wire.pack(modules)


class RunnerProcess:
    """One command in the runner, from before it starts until its last process has gone."""

    def __init__(
        self, connection: "Connection", number: int, pipes: Pipes, listener: ProcessListener, interactive: bool
    ) -> None:
        self._connection, self._pipes = connection, pipes
        self._number, self.listener = number, listener
        self.write, self.close_input = pipes.write, pipes.close_input
        self._ports: frozenset[int] = frozenset()
        # True until the shell of a foreground command exits.
        self.is_foreground = not interactive
        self.is_gone = False

    @property
    def has_terminal(self) -> bool:
        return self._pipes.has_terminal

    def interrupt(self) -> None:
        if self.has_terminal:
            self.write(relay_wire.INTERRUPT)
        else:
            self._connection.interrupt(self._number)

    def stop(self) -> None:
        self._connection.stop(self._number)

    def on_event(self, kind: int, value: int) -> None:
        if kind == wire.EXITED:
            self.is_foreground = False
            self.listener.on_exit(value)
        elif kind == wire.OUT_OF_MEMORY:
            self.listener.on_out_of_memory(value)
        elif kind in (wire.PORT_OPENED, wire.PORT_CLOSED):
            self._ports = self._ports | {value} if kind == wire.PORT_OPENED else self._ports - {value}
            self.listener.on_ports(self._ports)

    def finish(self, failure: str) -> None:
        self.is_gone = True
        self._pipes.drain_and_close()
        self.listener.on_gone(failure)


class Connection:
    """The constructor, `ask_keeper` and `wait` block, so they run in a thread."""

    def __init__(self, code: bytes, plan: wire.Plan, wrapper: Sequence[str]) -> None:
        self._keeper, keeper_end = socket.socketpair()
        self._control, runner_end = socket.socketpair()
        self._keeper.settimeout(_TIMEOUT_SECONDS)
        self._control.setblocking(False)
        self._numbers = itertools.count(1)
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self._inbox = b""
        self._unacknowledged: set[int] = set()
        self._silent_ticks = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self.commands: dict[int, RunnerProcess] = {}
        self._process: subprocess.Popen[bytes] | None = None
        try:
            with keeper_end, runner_end:
                plan["control_fd"] = runner_end.fileno()
                self._process = subprocess.Popen(
                    [*wrapper, interpreter(), "-I", "-S", "-B", "-X", f"utf8={sys.flags.utf8_mode}", "-c", _LOADER],
                    stdin=keeper_end.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=keeper_end.fileno(),
                    pass_fds=[fd for fd in (plan["control_fd"], plan["network_fd"]) if fd >= 0],
                    env={name: os.environ[name] for name in ("LANG", "LC_ALL", "LC_CTYPE") if name in os.environ},
                    cwd="/",
                    start_new_session=True,
                )
            self.ask_keeper(code + wire.pack(plan))
        except BaseException as error:
            self._control.close()
            self.wait()
            if isinstance(error, StartError):
                require_space(plan["temp"])
            raise

    def ask_keeper(self, message: bytes) -> None:
        answer = b""
        with contextlib.suppress(OSError):
            self._keeper.sendall(message)
        with contextlib.suppress(OSError):
            while not answer.endswith(b"\n") and (more := self._keeper.recv(4096)):
                answer += more
        if answer != wire.READY:
            lines = answer.decode(errors="replace").strip().splitlines()
            raise StartError(lines[-1] if lines else "its helper process ended or did not answer")

    def listen(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._control.fileno(), self._take_events)

    @property
    def is_open(self) -> bool:
        return self._loop is not None

    def start(self, script: str, listener: ProcessListener, *, interactive: bool) -> RunnerProcess:
        if not self._loop:
            raise ToolError(_LOST)
        number, pipes = next(self._numbers), Pipes(self._loop, listener, interactive)
        self.commands[number] = command = RunnerProcess(self, number, pipes, listener, interactive)
        self._send((number, script.encode(errors="surrogateescape")), pipes.far_ends)
        return command

    def stop(self, number: int) -> None:
        if self._loop:
            self._unacknowledged.add(number)
            self._send((number, int(signal.SIGTERM)))
            if not self._watchdog:
                self._silent_ticks = 0
                self._require_acknowledged()

    def interrupt(self, number: int) -> None:
        self._send((number, int(signal.SIGINT)))

    def _require_acknowledged(self) -> None:
        """Under Landlock a command can suspend the runner. If it answers no stop, the keeper ends everything."""
        self._watchdog = None
        if self._loop and self._unacknowledged:
            self._silent_ticks += 1
            if self._silent_ticks > _ACKNOWLEDGE_TICKS:
                self.hang_up()
            else:
                tick = ACKNOWLEDGE_SECONDS / _ACKNOWLEDGE_TICKS
                self._watchdog = self._loop.call_later(tick, self._require_acknowledged)

    def _send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """Queue a message for the runner. The descriptors are closed once they are sent."""
        if self._loop:
            self._outbox.append((wire.pack(message), list(descriptors)))
            if len(self._outbox) == 1 and not self._flush():
                self._loop.add_writer(self._control.fileno(), self._flush_later)

    def _flush_later(self) -> None:
        if self._loop and self._flush():
            self._loop.remove_writer(self._control.fileno())

    def _flush(self) -> bool:
        while self._outbox:
            data, descriptors = self._outbox[0]
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
            try:
                sent = self._control.sendmsg([data], rights)
            except BlockingIOError:
                return False
            except OSError:
                # The runner is dead or cannot be reached. This makes `_take_events` see it so.
                with contextlib.suppress(OSError):
                    self._control.shutdown(socket.SHUT_RDWR)
                sent = len(data)
            for descriptor in descriptors:
                os.close(descriptor)
            self._outbox.popleft()
            if sent < len(data):
                self._outbox.appendleft((data[sent:], []))
        return True

    def _take_events(self) -> None:
        try:
            data = self._control.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.hang_up()
            return
        self._silent_ticks = 0
        self._inbox += data
        whole = len(self._inbox) - len(self._inbox) % wire.EVENT.size
        events, self._inbox = self._inbox[:whole], self._inbox[whole:]
        for kind, number, value in wire.EVENT.iter_unpack(events):
            if kind == wire.STOPPING:
                self._unacknowledged.discard(number)
                continue
            if not (command := self.commands.get(number)):
                continue
            if kind in (wire.GONE, wire.NOT_STARTED):
                del self.commands[number]
                command.finish(_NOT_STARTED.format(os.strerror(value)) if kind == wire.NOT_STARTED else "")
            else:
                command.on_event(kind, value)

    def hang_up(self, failure: str = _LOST) -> None:
        """Both the runner and the keeper take this as the order to end every command."""
        if self._loop:
            self._loop.remove_reader(self._control.fileno())
            self._loop.remove_writer(self._control.fileno())
            self._loop = None
        self._control.close()
        with contextlib.suppress(OSError):
            self._keeper.shutdown(socket.SHUT_WR)
        while self._outbox:
            for descriptor in self._outbox.popleft()[1]:
                os.close(descriptor)
        while self.commands:
            self.commands.popitem()[1].finish(failure)

    def wait(self) -> None:
        self._keeper.close()
        if self._process:
            try:
                self._process.wait(_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
