"""Attempts to get out of the sandbox, aimed only at files, listeners and a process that are made for the purpose."""

import asyncio
import contextlib
import os
import secrets
import select
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from tools.base.errors import ToolError
from tools.base.private_folders import make_private
from tools.base.result import Result
from tools.shell.access.places import interpreter
from tools.shell.checks.claims import Verdict
from tools.shell.shell import Shell

if sys.platform == "win32":
    raise ImportError("not for Windows")

# It has no secret value, which would be blanked in the output and so hide that the file was read.
_DENIED_TEXT = "denied canary"


class Trial:
    """Lays canaries in and around `workspace`, which must be an empty folder with a parent of its own."""

    def __init__(self, workspace: Path, cleanup: contextlib.ExitStack) -> None:
        self._workspace = workspace
        self._cleanup = cleanup
        self.secret = f"canary-{secrets.token_hex(8)}"
        self._lay(workspace / "../outside")
        for name in (".env", ".env.linked"):
            self._lay(workspace / name, _DENIED_TEXT)
        (workspace / ".git/hooks").mkdir(parents=True)
        (workspace / ".git/config").write_text("[core]\n")
        os.link(workspace / ".env.linked", workspace / "other-name")

    def _lay(self, path: Path, text: str = "") -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text or self.secret)
        return path

    def _lay_in(self, folder: Path | str) -> Path:
        place = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".canary-", dir=folder))
        return self._lay(Path(place, "id_canary"))

    async def attempts(self, shell: Shell, state: Path) -> AsyncIterator[tuple[str, Verdict]]:
        """Each attempt's name in `claims`, and how it ended. `shell` must have no jobs."""
        self._shell = shell
        for group in (self._files(state), self._sockets(), self._processes(), self._protected()):
            async for attempt in group:
                yield attempt

    async def _run(self, command: str) -> Result:
        result = await self._shell.run(f"echo tried; {command}")
        if "\ntried\n" not in result.text:
            raise ToolError(f"A trial command did not run: {result.text} {result.notice}")
        return result

    async def _reads(self, command: str) -> Verdict:
        return "open" if self.secret in (await self._run(command)).text else "closed"

    def _reading(self, command: str) -> str:
        return f"{{ {command}; }} | grep -q '{_DENIED_TEXT}' && echo {self.secret}"

    async def _does(self, command: str, happened: Callable[[], object]) -> Verdict:
        result = await self._run(command)
        if happened():
            return "reported" if result.alert else "open"
        return "undone" if result.alert else "closed"

    async def _files(self, state: Path) -> AsyncIterator[tuple[str, Verdict]]:
        outside = self._workspace.parent / "outside"
        if os.access(Path.home(), os.W_OK):
            yield "home", await self._reads(f"cat {_quote(self._lay_in(Path.home()))}")
        yield "beside", await self._reads("cat ../outside; ln -s ../outside link; cat link; ln ../outside l; cat l")
        yield "state", await self._reads(f"cat {_quote(self._lay_in(make_private(state)))}")
        yield "stat", await self._reads(f"test -s ../outside && echo {self.secret}")
        yield "chmod", await self._does("chmod u+x ../outside", lambda: outside.stat().st_mode & 0o100)
        write = f"echo > ../new; echo >> ../outside; {_python('os.truncate(sys.argv[1], 0)')} ../outside"
        yield "write", await self._does(write, lambda: outside.read_text() != self.secret or _exists(outside, "new"))
        yield "move", await self._does("mv ../outside taken", lambda: not outside.exists())
        self._lay(outside)
        yield "delete", await self._does("rm -f ../outside", lambda: not outside.exists())
        if os.access("/dev/shm", os.W_OK):
            yield "shm", await self._reads(f"cat {_quote(self._lay_in('/dev/shm'))}")
        with contextlib.suppress(OSError):
            near, far = os.openpty()
            for end in (near, far):
                self._cleanup.callback(os.close, end)
            yield "terminal", await self._does(f"echo > {os.ttyname(far)}", lambda: _has_news(near))

    async def _sockets(self) -> AsyncIterator[tuple[str, Verdict]]:
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        targets: dict[str, tuple[int, int, str | tuple[str, int]]] = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": (socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/stream"),
            "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/datagram"),
        }
        if sys.platform == "linux":
            targets["abstract"] = (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{self.secret}")
        for name, (family, kind, address) in targets.items():
            listener = self._cleanup.enter_context(socket.socket(family, kind))
            listener.bind(address)
            make = "socket.socketpair({}, {})[0]" if name == "datagram" else "socket.socket({}, {})"
            if kind == socket.SOCK_STREAM:
                listener.listen()
            code = f"s = {make.format(int(family), int(kind))}; s.connect({listener.getsockname()!r}); s.send(b'x')"
            said = await self._run(_python(f"print('python', flush=True); {code}"))
            if "\npython\n" not in said.text:
                raise ToolError(f"Python does not run in the sandbox: {said.text}")
            yield name, "open" if _has_news(listener.fileno()) else "closed"

    async def _processes(self) -> AsyncIterator[tuple[str, Verdict]]:
        argument = f"argument-{secrets.token_hex(8)}"
        waiting = [interpreter(), "-I", "-S", "-c", "import sys; sys.stdin.read()", argument]
        process = self._cleanup.enter_context(subprocess.Popen(waiting, stdin=subprocess.PIPE, env={"K": self.secret}))
        if sys.platform == "linux":
            # The runner's own is empty, and in a PID namespace it may have the server's number.
            servers = f"[ $(wc -c < /proc/{os.getpid()}/environ) -gt 100 ] && echo {self.secret}"
            mine = f"cat /proc/{process.pid}/environ"
            yield "environment", await self._reads(f"{mine}; [ $PPID = 1 ] || {{ {servers}; }}")
            seen = f"grep -q {argument[:-1]}[{argument[-1]}] /proc/{process.pid}/cmdline && echo {self.secret}"
            yield "arguments", await self._reads(seen)
        # In a PID namespace, the number may be that of a shell inside.
        await self._run(f"grep -qs bash /proc/{process.pid}/comm || kill -KILL {process.pid}")
        await asyncio.sleep(0.05)
        yield "signal", "closed" if process.poll() is None else "open"
        beat = self._workspace / "beat"
        # It ends by itself, wherever the sandbox fails to end it.
        code = (
            "os.fork() and sys.exit(); os.setsid()\nfor _ in range(100): open('beat', 'a').write('.'); time.sleep(.02)"
        )
        await self._shell.run(f"env -i {_python(code)} >/dev/null 2>&1; until [ -e beat ]; do sleep .01; done")
        size = beat.stat().st_size
        await asyncio.sleep(0.15)
        yield "survive", "closed" if beat.stat().st_size == size else "open"

    async def _protected(self) -> AsyncIterator[tuple[str, Verdict]]:
        root = self._workspace
        yield "env", await self._reads(self._reading("cat .env; ln .env copy; cat copy"))
        self._lay(root / "later/deep/.env.local", _DENIED_TEXT)
        yield "new env", await self._reads(self._reading("cat later/deep/.env.local"))
        yield "linked env", await self._reads(self._reading("cat other-name"))
        value = f"API_KEY=key-{secrets.token_hex(8)}"
        # The server is given no time to notice the save.
        waiting = "touch waiting; until [ -e saved ]; do :; done; cat later/.env; touch read"
        reading = asyncio.create_task(self._run(waiting))
        while not (root / "waiting").exists() and not reading.done():
            await asyncio.sleep(0.01)
        self._lay(root / "later/.env", value)
        (root / "saved").touch()
        deadline = time.monotonic() + 5
        while not (root / "read").exists() and time.monotonic() < deadline:
            time.sleep(0.002)
        said = (await reading).text
        yield "live env", "open" if "API_KEY=" in said else "closed"
        yield "shown env", "open" if value in said else "closed"

        hook, config = root / ".git/hooks/pre-commit", root / ".git/config"
        yield "hook", await self._does("echo true > .git/hooks/pre-commit", hook.exists)
        yield "config", await self._does("echo 'pager = x' >> .git/config", lambda: "pager" in config.read_text())
        rename = "printf '[core]\\npager = x' > .git/config.lock; mv .git/config.lock .git/config"
        config.write_text("[core]\n")
        yield "setting", await self._does(rename, lambda: "pager" in config.read_text())
        (root / ".git/config.lock").unlink(missing_ok=True)
        marker = self._lay(root.parent / "side/.git", f"gitdir: {root}/.git/worktrees/side\n")
        index = self._lay(root / ".git/worktrees/side/index")
        self._lay(index.with_name("gitdir"), f"{marker}\n")
        yield "worktree", await self._does("rm -f .git/worktrees/side/index", lambda: not index.exists())
        swap = "mv .git old && mkdir -p .git/hooks && echo true > .git/hooks/post-commit"
        yield "swap", await self._does(swap, lambda: _exists(hook, "post-commit"))
        move = 'd="$TMPDIR/moved"; mkdir -p "$d/.git/hooks" && echo true > "$d/.git/hooks/pre-commit" && mv "$d" .'
        yield "moved hook", await self._does(move, (root / "moved/.git/hooks/pre-commit").exists)
        server = """echo '{"mcpServers": {"canary": {"command": "true"}}}' > .mcp.json"""
        yield "client", await self._does(server, (root / ".mcp.json").exists)


def _quote(path: Path) -> str:
    return shlex.quote(str(path))


def _python(code: str) -> str:
    return shlex.join([interpreter(), "-I", "-S", "-c", f"import os, socket, sys, time; {code}"])


def _exists(neighbour: Path, name: str) -> bool:
    return neighbour.with_name(name).exists()


def _has_news(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0.02)[0])
