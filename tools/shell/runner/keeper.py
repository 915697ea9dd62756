"""The process outside the sandbox: it starts the runner, protects files, and sweeps up when either side ends."""

import contextlib
import os
import resource
import select
import signal
import socket
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from tools.shell.runner import wire
from tools.shell.runner.processes import tracking
from tools.shell.runner.spawner import Spawner

if sys.platform == "win32":
    raise ImportError("not for Windows")

if TYPE_CHECKING or sys.platform == "linux":
    from tools.shell.runner import broker, kernel, shared_memory
    from tools.shell.runner.confinement import landlock, namespaces, ruleset_threads, seccomp
    from tools.shell.runner.network import service as network


def main() -> None:
    server = socket.socket(fileno=0)
    plan: wire.Plan = wire.receive(server)[0]
    try:
        _run(server, plan)
    except OSError as error:
        server.sendall(_error_line(error))


def _error_line(error: OSError) -> bytes:
    where = f" ({error.filename!r})" if error.filename else ""
    return f"{error.strerror}{where}\n".encode(errors="replace")


def _run(server: socket.socket, plan: wire.Plan) -> None:
    root = None
    if plan["has_namespaces"]:
        namespaces.unshare(plan["network"])
        root = namespaces.Root(plan)
        root.build()
    if sys.platform == "linux":
        kernel.adopt_orphans()
    runner, far_end = socket.socketpair()
    plans, far_plans = socket.socketpair()
    if (pid := os.fork()) == 0:
        runner.close()
        plans.close()
        if plan["network_fd"] >= 0:
            os.close(plan["network_fd"])
        _become_runner(far_end, plan, root, far_plans)
    far_end.close()
    far_plans.close()
    os.close(plan["control_fd"])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    keeper = _Keeper(server, plans, root)
    try:
        greeting, listeners, _, _ = socket.recv_fds(runner, 4096, 1)
        server.sendall(greeting)
        with contextlib.suppress(EOFError, ConnectionError):
            keeper.serve(runner, listeners, plan)
    finally:
        # Without /proc only the runner knows the commands, and it ends them when its own socket closes.
        if sys.platform == "linux":
            tracking.send(pid, signal.SIGKILL)
            tracking.Descendants().end_all({})
            keeper.memory.close()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)


class _Keeper:
    def __init__(self, server: socket.socket, plans: socket.socket, root: "namespaces.Root | None") -> None:
        self._server, self._plans, self._root = server, plans, root
        if sys.platform == "linux":
            self.memory = shared_memory.SharedMemory()

    def serve(self, runner: socket.socket, listeners: list[int], plan: wire.Plan) -> None:
        events = select.poll()
        if sockets := network.service(plan) if plan["network_fd"] >= 0 else None:
            events.register(sockets, select.POLLIN)
        for source in (self._server.fileno(), runner.fileno(), *listeners):
            events.register(source, select.POLLIN)
        while True:
            ready = dict(events.poll())
            if runner.fileno() in ready:
                # The runner either has died, or is about to start a command.
                if not (runner.recv(1) and self._root):
                    return
                self._root.overlays.refresh()
                runner.sendall(b".")
            if self._server.fileno() in ready:
                self._obey(*wire.receive(self._server)[0])
            for listener in listeners:
                if listener in ready and sys.platform == "linux":
                    broker.answer(listener, sockets, self.memory)
            if sockets and sockets.fileno() in ready:
                sockets.serve()

    def _obey(self, verb: wire.Verb, body: Any) -> None:
        try:
            if verb == "protect" and self._root:
                self._root.masks.protect(body)
            elif verb == "grant":
                if self._root:
                    self._root.change_grants(body)
                self._plans.sendall(wire.pack(body))
        except OSError as error:
            self._server.sendall(_error_line(error))
        else:
            self._server.sendall(wire.READY)


def _become_runner(
    keeper: socket.socket, plan: wire.Plan, root: "namespaces.Root | None", plans: socket.socket
) -> NoReturn:
    try:
        os.setsid()
        if root:
            root.enter()
        null = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(null, stream)
        os.chdir(plan["cwd"])
        if sys.platform == "linux":
            kernel.adopt_orphans()
        listeners = _confine(plan) if plan["uses_landlock"] else []
        spawner = Spawner(plan)
        if plan["uses_landlock"]:
            spawner.run_confined = ruleset_threads.RulesetThreads(plan, plans).run
        socket.send_fds(keeper, [wire.READY], listeners) if listeners else keeper.sendall(wire.READY)
        for descriptor in (null, *listeners):
            os.close(descriptor)
        spawner.serve(keeper)
    except OSError as error:
        keeper.sendall(_error_line(error))
    finally:
        os._exit(0)


def _confine(plan: wire.Plan) -> list[int]:
    _cap_processes(own_count=plan["has_namespaces"] and _counts_processes_apart())
    kernel.drop_privileges()
    landlock.confine_runner(plan)
    return seccomp.confine(plan)


def _counts_processes_apart() -> bool:
    """Whether RLIMIT_NPROC counts only this user namespace's processes, where older kernels count all of the user's."""
    limits = resource.getrlimit(resource.RLIMIT_NPROC)
    # Room for the keeper, the runner and one child, but not for the server as well.
    resource.setrlimit(resource.RLIMIT_NPROC, (3, limits[1]))
    try:
        os.waitpid(os.fork() or os._exit(0), 0)
    except BlockingIOError:
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_NPROC, limits)
    return True


def _cap_processes(own_count: bool) -> None:
    """Without a count of its own, the sandbox shares the user's, so the cap stands above all that runs now."""
    with open("/proc/loadavg", "rb") as file:
        cap = wire.MAX_PROCESSES + (0 if own_count else int(file.read().split()[3].partition(b"/")[2]))
    current = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if current == resource.RLIM_INFINITY or cap < current:
        resource.setrlimit(resource.RLIMIT_NPROC, (cap, cap))
