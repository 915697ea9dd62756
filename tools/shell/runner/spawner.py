"""The runner's loop: start shells, report their ends, and leave nothing behind."""

import contextlib
import os
import select
import signal
import socket
import sys
import time

from tools.shell.runner import processes, wire

assert sys.platform != "win32"

# Time to remove lock files between SIGTERM and SIGKILL.
_GRACE_SECONDS = 0.3
_POLL_MILLISECONDS = 2
_IGNORED_BY_PARENTS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)


class Spawner:
    def __init__(self, plan: wire.Plan) -> None:
        self._control = socket.socket(fileno=plan["control_fd"])
        self._control.set_inheritable(False)
        self._bash = plan["bash"]
        self._environment = plan["environment"]
        self._tracker = processes.tracker()
        # Each command that still has a process, with the pid of its shell.
        self._shells: dict[int, int] = {}
        self._running: dict[int, int] = {}
        self._kill_at: dict[int, float] = {}
        self._is_unsure = False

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
                while keeper.fileno() not in (ready := dict(events.poll(self._poll_timeout()))):
                    if self._control.fileno() in ready:
                        self._handle_request()
                    if woken in ready:
                        os.read(woken, 4096)
                    if woken in ready or not ready or self._kill_at:
                        self._report_ended()
        finally:
            self._tracker.end_all(self._shells)

    def _poll_timeout(self) -> int | None:
        if self._kill_at or self._is_unsure:
            return _POLL_MILLISECONDS
        # Where orphans are not adopted, their end sends no signal.
        return 1000 if len(self._shells) > len(self._running) else None

    def _handle_request(self) -> None:
        (command, script), descriptors = wire.receive(self._control)
        if script is not None:
            self._start(command, script, descriptors)
            return
        self._control.sendall(wire.EVENT.pack(wire.STOPPING, command, 0))
        if command in self._shells and command not in self._kill_at:
            self._kill_at[command] = time.monotonic() + _GRACE_SECONDS
            for pid in self._tracker.members(self._shells).get(command, ()):
                processes.send(pid, signal.SIGTERM)

    def _start(self, command: int, script: bytes, descriptors: list[int]) -> None:
        # The output pipe serves as stdout and stderr. An input pipe follows it if the command is interactive.
        streams = [(descriptors[0], 2), *zip(descriptors, (1, 0), strict=False)]
        try:
            self._tracker.tag_next(command)
            pid = os.posix_spawn(
                self._bash,
                [b"bash", b"-c", b"--", script],
                self._environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for source, target in streams],
                setpgroup=0,
                setsigdef=_IGNORED_BY_PARENTS,
            )
        except OSError as error:
            self._control.sendall(wire.EVENT.pack(wire.NOT_STARTED, command, error.errno or 0))
        else:
            self._shells[command] = pid
            self._running[pid] = command
        for descriptor in descriptors:
            os.close(descriptor)

    def _report_ended(self) -> None:
        events = [
            wire.EVENT.pack(wire.EXITED, self._running.pop(pid), code)
            for pid, code in processes.reap()
            if pid in self._running
        ]
        if self._kill_at or self._is_unsure or len(self._shells) > len(self._running):
            is_plain = not self._kill_at and self._tracker.has_only(self._running)
            members = {} if is_plain else self._tracker.members(self._shells)
            self._is_unsure = processes.STRAY in members
            now = time.monotonic()
            for command in (processes.STRAY, *(command for command, due in self._kill_at.items() if due <= now)):
                for pid in members.get(command, ()):
                    processes.send(pid, signal.SIGKILL)
            for command in self._shells.keys() - members.keys() - set(self._running.values()):
                del self._shells[command]
                self._kill_at.pop(command, None)
                events.append(wire.EVENT.pack(wire.GONE, command, 0))
        if events:
            self._control.sendall(b"".join(events))
