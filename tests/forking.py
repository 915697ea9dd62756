"""Starts a test's server as a fork of a process that has imported the libraries, which take most of a start's time.

The server is still a process of its own, a child of the test's, and imports all of the project afresh. Only what
/proc shows of its arguments and environment is not its own. This file is also the program that is forked.
"""

import atexit
import ctypes
import functools
import gc
import importlib
import inspect
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
import time

_LIBRARIES = ("anyio._backends._asyncio", "click", "mcp", "pydantic", "uvicorn", "uvloop", "yaml")
# Python reads these once, as it starts.
_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE")
_OPTIONS = {"stdin", "stdout", "stderr", "cwd", "env", "text"}
_PR_SET_CHILD_SUBREAPER = 36
_one_at_a_time = threading.Lock()
_locale_at_start = [os.environ.get(name) for name in _LOCALE]


def start(command, **options):
    """`subprocess.Popen` for `python -I -m MODULE ...`. Outside pytest, as in a benchmark, it is just that."""
    environment = options.get("env") or os.environ
    can_fork = (
        sys.platform == "linux"
        and "PYTEST_VERSION" in os.environ
        and command[:3] == [sys.executable, "-I", "-m"]
        and options.keys() <= _OPTIONS
        and [environment.get(name) for name in _LOCALE] == _locale_at_start
    )
    return (_Forked if can_fork else subprocess.Popen)(command, **options)


class _Forked(subprocess.Popen):
    def _execute_child(self, *values):
        import resource

        given = inspect.signature(super()._execute_child).bind(*values).arguments
        streams = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        order = {
            "argv": list(map(os.fspath, given["args"][3:])),
            "cwd": os.path.abspath(given["cwd"] or "."),
            "env": dict(given["env"] or os.environ),
            "files": resource.getrlimit(resource.RLIMIT_NOFILE),
        }
        with _one_at_a_time:
            channel, libc = _channel(), ctypes.CDLL(None)
            # The server's first parent exits at once, and so this process adopts it and can wait for it.
            libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            try:
                descriptors = [own if stream == -1 else stream for own, stream in enumerate(streams)]
                socket.send_fds(channel, [json.dumps(order).encode()], descriptors)
                self.pid, self._child_created = int(channel.recv(100)), True
            finally:
                libc.prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        self._close_pipe_fds(
            *(given[name] for name in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"))
        )


@functools.cache
def _channel():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        parent = subprocess.Popen([sys.executable, "-I", __file__], stdin=theirs, stdout=subprocess.DEVNULL, cwd="/")
    atexit.register(parent.wait)
    atexit.register(ours.close)
    ours.recv(100)
    return ours


def _serve_orders():
    """Returns only in a new process, with its order and its standard streams."""
    with socket.socket(fileno=os.dup(0)) as channel:
        channel.send(b"ready")
        while True:
            order, streams, _, _ = socket.recv_fds(channel, 1 << 20, 3)
            if not order:
                os._exit(0)
            reader, writer = os.pipe()
            if not (first_parent := os.fork()):
                if server := os.fork():
                    os.write(writer, b"%d" % server)
                    os._exit(0)
                os.close(reader)
                os.close(writer)
                return json.loads(order), streams
            os.waitpid(first_parent, 0)
            channel.send(os.read(reader, 100))
            for descriptor in (reader, writer, *streams):
                os.close(descriptor)


def _become(order, streams):
    import resource

    for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(stream, number)
        os.close(stream)
        old = getattr(sys, name)
        mode, buffering = "w" if number else "r", 1 if name == "stderr" else -1
        new = open(number, mode, buffering, old.encoding, old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    time.tzset()
    resource.setrlimit(resource.RLIMIT_NOFILE, order["files"])
    sys.argv = order["argv"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    gc.disable()
    for library in _LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    gc.enable()
    _become(*_serve_orders())
