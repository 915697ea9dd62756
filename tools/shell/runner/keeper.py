"""The process outside the sandbox: it starts the runner, mounts on request, and sweeps up when either side ends."""

import contextlib
import os
import resource
import select
import signal
import socket
import sys
from typing import TYPE_CHECKING, NoReturn

from tools.shell.runner import processes, wire
from tools.shell.runner.spawner import Spawner

assert sys.platform != "win32"

if TYPE_CHECKING or sys.platform == "linux":
    from tools.shell.runner import broker, kernel, landlock, namespaces, network, seccomp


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
    if (pid := os.fork()) == 0:
        runner.close()
        if plan["network_fd"] >= 0:
            os.close(plan["network_fd"])
        _become_runner(far_end, plan, root)
    far_end.close()
    os.close(plan["control_fd"])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        greeting, listeners, _, _ = socket.recv_fds(runner, 4096, 1)
        server.sendall(greeting)
        with contextlib.suppress(EOFError, ConnectionError):
            _serve(server, runner, listeners, root, plan)
    finally:
        # Without /proc only the runner knows the commands, and it ends them when its own socket closes.
        if sys.platform == "linux":
            processes.send(pid, signal.SIGKILL)
            processes.Descendants().end_all({})
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)


def _serve(
    server: socket.socket, runner: socket.socket, listeners: list[int], root: "namespaces.Root | None", plan: wire.Plan
) -> None:
    events = select.poll()
    if sockets := network.service(plan) if plan["network_fd"] >= 0 else None:
        events.register(sockets, select.POLLIN)
    for source in (server.fileno(), runner.fileno(), *listeners):
        events.register(source, select.POLLIN)
    while runner.fileno() not in (ready := dict(events.poll())):
        if server.fileno() in ready:
            mounts = wire.receive(server)[0]
            assert root is not None
            try:
                root.protect(mounts)
            except OSError as error:
                server.sendall(_error_line(error))
            else:
                server.sendall(wire.READY)
        for listener in ready.keys() & listeners:
            broker.answer(listener, sockets)
        if sockets and sockets.fileno() in ready:
            sockets.serve()


def _become_runner(keeper: socket.socket, plan: wire.Plan, root: "namespaces.Root | None") -> NoReturn:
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
        socket.send_fds(keeper, [wire.READY], listeners) if listeners else keeper.sendall(wire.READY)
        for descriptor in (null, *listeners):
            os.close(descriptor)
        Spawner(plan).serve(keeper)
    except OSError as error:
        keeper.sendall(_error_line(error))
    finally:
        os._exit(0)


def _confine(plan: wire.Plan) -> list[int]:
    _cap_processes(own_count=plan["has_namespaces"] and kernel.is_at_least(5, 14))
    kernel.drop_privileges()
    if plan["has_namespaces"]:
        landlock.confine_in_new_root(plan)
    else:
        landlock.confine_alone(plan)
    return seccomp.confine(plan)


def _cap_processes(own_count: bool) -> None:
    """Without a count of its own, the sandbox shares the user's, so the cap stands above all that runs now."""
    with open("/proc/loadavg", "rb") as file:
        cap = wire.MAX_PROCESSES + (0 if own_count else int(file.read().split()[3].partition(b"/")[2]))
    current = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if current == resource.RLIM_INFINITY or cap < current:
        resource.setrlimit(resource.RLIMIT_NPROC, (cap, cap))
