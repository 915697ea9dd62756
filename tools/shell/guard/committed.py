"""Asks git for its version of some files. Git obeys the workspace's settings, so it runs inside the sandbox."""

import asyncio
import contextlib
import itertools
import os
import secrets
import shlex

from tools.base.errors import ToolError
from tools.base.limits import MIB
from tools.shell.backend import Launcher

_SECONDS = 10.0
# A longer file counts as one that git does not track.
_FILE_BYTES = MIB // 4
_SCRIPT_BYTES = 50_000


class _Collector:
    def __init__(self, limit: int) -> None:
        self.output = bytearray()
        self.is_gone = asyncio.Event()
        self._limit = limit

    def on_output(self, data: bytes) -> None:
        self.output += data[: self._limit - len(self.output)]

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    on_exit = on_ports = on_activity = on_out_of_memory = _ignore

    def on_gone(self, failure: str) -> None:
        self.is_gone.set()


async def contents(launcher: Launcher, paths: list[str]) -> dict[str, bytes]:
    """What a checkout would write at each of `paths` that is in git's index."""
    batches: dict[int, list[str]] = {}
    # Quoting can make a path four times as long.
    for path, end in zip(paths, itertools.accumulate(map(len, paths)), strict=True):
        batches.setdefault(end * 4 // _SCRIPT_BYTES, []).append(path)
    found: dict[str, bytes] = {}
    for batch in batches.values():
        found |= await _ask(launcher, batch)
    return found


async def _ask(launcher: Launcher, paths: list[str]) -> dict[str, bytes]:
    mark = secrets.token_hex(8)
    # `git add -N` makes an empty entry for a file that has no committed version, so an empty one must be in HEAD.
    script = f"""exec 2>&-
for path in {shlex.join(paths)}; do
    cd "${{path%/*}}" && name=${{path##*/}} && git cat-file --filters ":./$name" &&
        {{ [ "$(git cat-file -s ":./$name")" != 0 ] || git cat-file -e "HEAD:./$name"; }}
    printf '{mark}%d{mark}' $?
done"""
    collector = _Collector(len(paths) * _FILE_BYTES + MIB)
    with contextlib.suppress(ToolError, OSError):
        process = launcher.start(script, collector, interactive=False)
        try:
            async with asyncio.timeout(_SECONDS):
                await collector.is_gone.wait()
        except TimeoutError:
            process.stop()
    parts = bytes(collector.output).split(os.fsencode(mark))
    answers = zip(paths, parts[::2], parts[1::2], strict=False)
    return {path: content for path, content, status in answers if status == b"0" and len(content) <= _FILE_BYTES}
