"""The runner's loop: start shells, watch them, report their ends, and leave nothing behind."""

import contextlib
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from tools.shell.runner import wire
from tools.shell.runner.processes import memory, tracking
from tools.shell.runner.processes.ports import Ports
from tools.shell.runner.terminal import relay

if sys.platform == "win32":
    raise ImportError("not for Windows")

# Between SIGTERM and SIGKILL. A process that ignores SIGTERM has no cleaning up to do, and gets only the shorter time.
GRACE_SECONDS, _SHORT_GRACE_SECONDS = 5.0, 0.3
_SHORTEST_PAUSE = 0.002
# Memory and ports are looked at most often just after a start, and less and less often while nothing new starts.
_WATCH_SECONDS, _LONGEST_WATCH_SECONDS = 0.1, 0.5


class _Stop(NamedTuple):
    began: float
    # The processes that did not ignore SIGTERM when it was sent. A handler may ignore it from then on.
    cleaners: frozenset[int]


class Spawner:
    def __init__(self, plan: wire.Plan) -> None:
        self._control = socket.socket(fileno=plan["control_fd"])
        self._control.set_inheritable(False)
        self._bash = plan["bash"]
        self._environment = plan["environment"]
        self._memory_limit = plan["memory_limit_mb"]
        self._has_overlays = bool(plan["overlays"])
        self._tracker = tracking.tracker()
        self._ports = Ports()
        # Each command that still has a process, with the pid of its shell.
        self._shells: dict[int, int] = {}
        # The command of each of our own children: a shell, or the relay in front of it.
        self._running: dict[int, int] = {}
        self._to_stop: set[int] = set()
        self._stopping: dict[int, _Stop] = {}
        self._is_unsure = False
        self._next_watch = self._last_start = 0.0
        # Under Landlock, only what is started through this is confined to the plan's files.
        self.run_confined: Callable[[Callable[[], tuple[int, int]]], tuple[int, int]] = lambda spawn: spawn()

    def serve(self, keeper: socket.socket) -> None:
        """Returns, with every command ended, when the server closes the socket, or it or the keeper dies."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # As PID 1 it is then immune to signals from inside.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        events = select.poll()
        events.register(woken, select.POLLIN)
        events.register(self._control, select.POLLIN)
        events.register(keeper, select.POLLIN)
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                while keeper.fileno() not in (ready := dict(events.poll(self._poll_milliseconds()))):
                    if self._control.fileno() in ready:
                        self._handle_requests(keeper)
                    if woken in ready:
                        os.read(woken, 4096)
                    if woken in ready or not ready or self._stopping:
                        self._report_ended()
                    if self._shells and time.monotonic() >= self._next_watch:
                        self._watch()
        finally:
            self._tracker.end_all(self._shells)

    def _poll_milliseconds(self) -> float | None:
        if not self._shells and not self._is_unsure:
            return None
        now = time.monotonic()
        pause = 0 if self._is_unsure else self._next_watch - now
        if self._stopping:
            # Most commands end at once, so the newest stop is looked at often at first.
            pause = min(pause, (now - max(stop.began for stop in self._stopping.values())) / 10)
        return 1000 * max(pause, _SHORTEST_PAUSE)

    def _send(self, kind: int, command: int, value: int = 0) -> None:
        self._control.sendall(wire.EVENT.pack(kind, command, value))

    def _handle_requests(self, keeper: socket.socket) -> None:
        """Stops that arrive together share one scan of the processes, or a storm of timeouts would take minutes."""
        while True:
            (command, request), descriptors = wire.receive(self._control)
            if isinstance(request, bytes):
                if self._has_overlays:
                    # The keeper answers once the overlays show the user's caches as they are now.
                    keeper.sendall(b".")
                    keeper.recv(1)
                self._start(command, request, descriptors)
            elif request == signal.SIGINT:
                if command in self._shells:
                    tracking.send(-self._shells[command], signal.SIGINT)
            else:
                self._send(wire.STOPPING, command)
                self._to_stop.add(command)
            if not select.select([self._control], [], [], 0)[0]:
                break
        if self._to_stop:
            members = self._tracker.members(self._shells)
            for command in self._to_stop & self._shells.keys() - self._stopping.keys():
                self._begin_stop(command, members.get(command, []))
            self._to_stop.clear()

    def _begin_stop(self, command: int, pids: list[int]) -> None:
        cleaners = frozenset(filter(tracking.heeds_sigterm, pids))
        self._stopping[command] = _Stop(time.monotonic(), cleaners)
        for pid in pids:
            tracking.send(pid, signal.SIGTERM)
            # A suspended process would not act on it.
            tracking.send(pid, signal.SIGCONT)

    def _start(self, command: int, script: bytes, descriptors: list[int]) -> None:
        """The first descriptor takes the command's output. A second one brings input, and asks for a terminal."""
        arguments = [b"bash", b"-c", b"--", script]

        def exec_shell(variables: dict[str, str]) -> NoReturn:
            for number in (*tracking.RESET_SIGNALS, signal.SIGTTOU):
                signal.signal(number, signal.SIG_DFL)
            os.execve(self._bash, arguments, variables | self._environment)

        def spawn() -> tuple[int, int]:
            if len(descriptors) > 1:
                return relay.start(descriptors[0], descriptors[1], exec_shell)
            output = [(os.POSIX_SPAWN_DUP2, descriptors[0], stream) for stream in (1, 2)]
            signals = tracking.RESET_SIGNALS
            pid = os.posix_spawn(
                self._bash, arguments, self._environment, file_actions=output, setpgroup=0, setsigdef=signals
            )
            return pid, pid

        try:
            self._tracker.tag_next(command)
            child, shell = self.run_confined(spawn)
        except OSError as error:
            self._send(wire.NOT_STARTED, command, error.errno or 0)
        else:
            self._last_start = time.monotonic()
            soon = self._last_start + _WATCH_SECONDS
            self._next_watch = min(self._next_watch, soon) if self._shells else soon
            self._shells[command] = shell
            self._running[child] = command
        for descriptor in descriptors:
            os.close(descriptor)

    def _watch(self) -> None:
        """Report ports that have opened or closed, and end the command that breaks the memory limit."""
        if sys.platform == "linux":
            members = self._tracker.members(self._shells)
            members.pop(tracking.STRAY, None)
            for kind, changes in zip((wire.PORT_OPENED, wire.PORT_CLOSED), self._ports.changes(members), strict=True):
                for command, port in changes:
                    self._send(kind, command, port)
            if self._memory_limit and (greediest := memory.greediest(members, self._memory_limit)):
                self._send(wire.OUT_OF_MEMORY, greediest, self._memory_limit)
                # It gets no time to clean up, in which it would go on allocating.
                self._stopping[greediest] = _Stop(time.monotonic() - GRACE_SECONDS, frozenset())
                self._report_ended()
        now = time.monotonic()
        self._next_watch = now + min(max(_WATCH_SECONDS, (now - self._last_start) / 10), _LONGEST_WATCH_SECONDS)

    def _is_due(self, command: int, pids: list[int]) -> bool:
        """Whether the time has come to kill what is left of a command."""
        if not (stop := self._stopping.get(command)):
            return command == tracking.STRAY
        age = time.monotonic() - stop.began
        if age < _SHORT_GRACE_SECONDS or age >= GRACE_SECONDS:
            return age >= GRACE_SECONDS
        return stop.cleaners.isdisjoint(pids) and not any(map(tracking.heeds_sigterm, pids))

    def _report_ended(self) -> None:
        events = [
            wire.EVENT.pack(wire.EXITED, self._running.pop(pid), code)
            for pid, code in tracking.reap()
            if pid in self._running
        ]
        if self._stopping or self._is_unsure or len(self._shells) > len(self._running):
            is_plain = not self._stopping and self._tracker.has_only(self._running)
            members = {} if is_plain else self._tracker.members(self._shells)
            self._is_unsure = tracking.STRAY in members
            for command, pids in members.items():
                if self._is_due(command, pids):
                    for pid in pids:
                        tracking.send(pid, signal.SIGKILL)
            for command in self._shells.keys() - members.keys() - set(self._running.values()):
                del self._shells[command]
                self._stopping.pop(command, None)
                events.append(wire.EVENT.pack(wire.GONE, command, 0))
        if events:
            self._control.sendall(b"".join(events))
