"""The server's end of one keeper and its runner."""

import array
import asyncio
import contextlib
import importlib.machinery
import itertools
import os
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from types import CodeType

from tools.errors import ToolError
from tools.shell import runner
from tools.shell.access import interpreter
from tools.shell.backend import Listener
from tools.shell.pipes import Kind, Pipes
from tools.shell.runner import wire

if sys.platform == "win32":
    raise ImportError("not for Windows")

_LINUX_MODULES = ("kernel", "landlock", "seccomp", "broker", "namespaces") if sys.platform == "linux" else ()
_MODULES = ("wire", "paths", "processes", "spawner", *_LINUX_MODULES, "keeper")
_LOADER = """
import marshal, os, sys
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit()
    return data
for name in ("tools", "tools.shell", "tools.shell.runner"):
    package = sys.modules[name] = type(sys)(name)
for name, code in marshal.loads(read(int.from_bytes(read(4), sys.byteorder))):
    module = sys.modules[f"{package.__name__}.{name}"] = vars(package)[name] = type(sys)(name)
    exec(code, vars(module))
module.main()
"""
_PATIENCE_SECONDS = 20
HEED_SECONDS = 3.0
_LOST = "The process that runs commands died, and the command was ended with it. The next command starts a new one."


class StartError(Exception):
    """The sandbox could not be set up, or could not do as it was asked."""


def runner_code() -> bytes:
    """Read once, before any command runs: the files may lie where a command can write."""

    def compiled(name: str) -> CodeType | None:
        path = os.path.join(runner.__path__[0], f"{name}.py")
        return importlib.machinery.SourceFileLoader(name, path).get_code(name)

    return wire.pack([(name, compiled(name)) for name in _MODULES])


class Command:
    """One shell in the runner, from before it starts until its last process has gone."""

    def __init__(self, connection: "Connection", number: int, pipes: Pipes) -> None:
        self._connection = connection
        self.number = number
        self.pipes = pipes
        self.listener: Listener | None = None
        self.has_exited = False
        self.write = pipes.write
        self.close_input = pipes.close_input

    def attach(self, listener: Listener) -> None:
        self.listener = listener
        self.pipes.deliver_to(listener.on_output)

    def stop(self) -> None:
        self._connection.stop(self.number)

    def finish_early(self, code: int) -> None:
        """The shell has nothing left to do but exit, which takes it longer than the command did."""
        self.pipes.drain()
        if listener := self.listener:
            self.listener = None
            self.has_exited = True
            listener.on_exit(code)
            listener.on_gone("")

    def finish(self, failure: str) -> None:
        self.pipes.drain()
        self.pipes.close()
        if self.listener:
            self.listener.on_gone(failure)


class Connection:
    """The constructor, `ask_keeper` and `wait` block, so they run in a thread."""

    def __init__(self, code: bytes, plan: wire.Plan, wrapper: Sequence[str]) -> None:
        self._keeper, keeper_end = socket.socketpair()
        self._control, runner_end = socket.socketpair()
        self._keeper.settimeout(_PATIENCE_SECONDS)
        self._control.setblocking(False)
        self._numbers = itertools.count(1)
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self._inbox = b""
        self._unheeded: set[int] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.on_finish: Callable[[], None] = lambda: None
        self.commands: dict[int, Command] = {}
        self._process: subprocess.Popen[bytes] | None = None
        try:
            with keeper_end, runner_end:
                plan["control_fd"] = runner_end.fileno()
                self._process = subprocess.Popen(
                    [*wrapper, interpreter(), "-I", "-S", "-B", "-X", f"utf8={sys.flags.utf8_mode}", "-c", _LOADER],
                    stdin=keeper_end.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=keeper_end.fileno(),
                    pass_fds=[runner_end.fileno()],
                    env={name: os.environ[name] for name in ("LANG", "LC_ALL", "LC_CTYPE") if name in os.environ},
                    cwd="/",
                    start_new_session=True,
                )
            self.ask_keeper(code + wire.pack(plan))
        except BaseException:
            self._control.close()
            self.wait()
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

    def start(self, script: str, kind: Kind = "plain") -> Command:
        if not self._loop:
            raise ToolError(_LOST)
        pipes = Pipes(self._loop, kind)
        command = Command(self, next(self._numbers), pipes)
        self.commands[command.number] = command
        self._send((command.number, script.encode(errors="surrogateescape")), pipes.far_ends)
        return command

    def stop(self, number: int) -> None:
        if self._loop:
            self._unheeded.add(number)
            self._send((number, None))
            self._loop.call_later(HEED_SECONDS, self._require_heeded, number)

    def _require_heeded(self, number: int) -> None:
        """Under Landlock a command can suspend the runner. The keeper, outside, then ends them all."""
        if self._loop:
            self._take_events()
            if number in self._unheeded:
                self.hang_up()

    def _send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """Takes over the descriptors."""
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
        self._inbox += data
        whole = len(self._inbox) - len(self._inbox) % wire.EVENT.size
        events, self._inbox = self._inbox[:whole], self._inbox[whole:]
        for kind, number, value in wire.EVENT.iter_unpack(events):
            if kind == wire.STOPPING:
                self._unheeded.discard(number)
                continue
            if not (command := self.commands.get(number)):
                continue
            if kind != wire.EXITED:
                del self.commands[number]
                command.finish(_not_started(value) if kind == wire.NOT_STARTED else "")
                if command.listener:
                    self.on_finish()
            elif command.listener:
                command.has_exited = True
                command.listener.on_exit(value)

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
                self._process.wait(_PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()


def _not_started(code: int) -> str:
    return f"The shell could not be started: {os.strerror(code)}. If many processes are running, stop a job."
