"""Has ripgrep read the files of a walk on all cores, and name those that may match. The rest need not be opened.

ripgrep opens by path, so the kernel keeps it inside the root, and nothing that it says is shown or lets a file in.
"""

import collections
import contextlib
import os
import re
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tools.base.blocking import check_cancelled
from tools.base.errors import ToolError
from tools.base.limits import KIB, MIB
from tools.documents.kinds import FORMATS_BY_SUFFIX, TEXTUAL_SIGNATURES, format_named
from tools.workspace.search.needle import Needles
from tools.workspace.search.ripgrep import program
from tools.workspace.walking.walk import TreeWalk, Visit

# A file that changed more recently could change again within the same tick of the disk's clock.
SETTLED_SECONDS = 2
# Past this, the kernel ends ripgrep. It holds a whole line in memory, however long.
_MEMORY_BYTES = 512 * MIB
_POLL_SECONDS = 0.1
# Batches grow from the one size to the other, so that a search with early hits wastes little.
_FIRST_BATCH_FILES, _BATCH_FILES = 1000, 8000
# Of one batch's arguments, well within the kernel's limit.
_ARGUMENT_BYTES = 256 * KIB
_BATCHES_AHEAD = 3
# It names the files that match, since naming a file costs ripgrep as much as searching one.
_OPTIONS = ("--no-config", "--no-ignore", "--files-with-matches", "--null", "--text", "--encoding=none", "--no-mmap")
_FOLDERS_OWN_FILES = "--max-depth=1"
# Binary files, most documents and UTF-16 hold a NUL.
_ALWAYS_READ = (r"\x00", *TEXTUAL_SIGNATURES)
_CONVERTED = re.compile(rf"(?:{'|'.join(FORMATS_BY_SUFFIX)})(?![^/])")


class _Batch(NamedTuple):
    # Each folder's real path, what stands before its names in ripgrep's arguments, and the names.
    folders: list[tuple[str, str, list[str]]]
    # None if ripgrep could not be confined or started.
    process: "subprocess.Popen[bytes] | None"


class Prefilter:
    def __init__(self, walk: TreeWalk, needles: Needles, confine: Callable[[str, str], None], deadline: float) -> None:
        """`confine` keeps the calling thread, and what it starts, to running one program and reading one folder."""
        self._root, self._start, self._confine, self._deadline = walk.location.root, walk.start, confine, deadline
        self._settled_before = walk.began - SETTLED_SECONDS
        words = [re.sub(r"\W", lambda found: f"\\x{ord(found[0]):02x}", word) for word in needles.words]
        regexes = [*(f"(?i:{word})" if needles.ignore_case else word for word in words), *_ALWAYS_READ]
        self._options = [*_OPTIONS, _FOLDERS_OWN_FILES, *(f"--regexp={regex}" for regex in regexes), "--"]
        self._running: collections.deque[_Batch] = collections.deque()
        # Only this thread is confined.
        self._starter = ThreadPoolExecutor(1, "prefilter")
        self._is_confined = False

    def narrow(self, visits: Iterable[Visit]) -> Iterator[tuple[str, list[str]]]:
        """Each folder's real path in the same order, with its files less those that cannot match."""
        waiting, paths, files, size, most = [], list[str](), 0, 0, _FIRST_BATCH_FILES
        for visit in visits:
            # Never a bare name: ripgrep takes "-" for its input.
            lead = f"{visit.absolute[len(self._start) :]}/".lstrip("/") or "./"
            waiting.append((visit.absolute, lead, visit.files))
            # ripgrep takes a folder faster than its files one by one, and then skips the hidden ones.
            more = [lead + name for name in visit.files if not visit.is_whole or name[0] == "."]
            if visit.is_whole:
                more.append(lead)
            paths += more
            files, size = files + len(visit.files), size + sum(map(len, more))
            if files > most or size > _ARGUMENT_BYTES:
                self._begin(waiting, paths)
                waiting, paths, files, size, most = [], [], 0, 0, min(2 * most, _BATCH_FILES)
                if len(self._running) > _BATCHES_AHEAD:
                    yield from self._finish()
        if waiting:
            self._begin(waiting, paths)
        while self._running:
            yield from self._finish()

    def close(self) -> None:
        while self._running:
            if process := self._running.pop().process:
                with process:
                    process.kill()
        self._starter.shutdown()

    def _begin(self, folders: list[tuple[str, str, list[str]]], paths: list[str]) -> None:
        process = None
        with contextlib.suppress(OSError, ValueError, ToolError):
            process = self._starter.submit(self._start_confined, [program(), *self._options, *paths]).result()
        self._running.append(_Batch(folders, process))

    def _start_confined(self, command: list[str]) -> "subprocess.Popen[bytes]":
        if sys.platform != "linux":
            raise NotImplementedError("only for Linux")
        import resource

        if not self._is_confined:
            self._confine(command[0], self._root)
            self._is_confined = True
        # Pipes, since this thread may not open /dev/null.
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self._start, env={})
        with contextlib.suppress(OSError):
            for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, _MEMORY_BYTES)):
                resource.prlimit(process.pid, kind, (most, most))
        return process

    def _finish(self) -> Iterator[tuple[str, list[str]]]:
        batch = self._running[0]
        named = self._named_by(batch.process) if batch.process else None
        self._running.popleft()
        unchanged = self._unchanged(folder for folder, _, _ in batch.folders) if named is not None else set()
        for folder, lead, names in batch.folders:
            if named is not None and folder in unchanged:
                found = named.get(lead, ())
                # Only its name tells a notebook or mail from text.
                if not found and not _CONVERTED.search("/".join(names).lower()):
                    continue
                names = [name for name in names if name in found or format_named(name)]
            yield folder, names

    def _named_by(self, process: "subprocess.Popen[bytes]") -> dict[str, set[str]] | None:
        """None unless ripgrep read every file. It gets half of the time that is left."""
        give_up_at = (time.monotonic() + self._deadline) / 2
        with process:
            try:
                while time.monotonic() < give_up_at:
                    check_cancelled()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        output, errors = process.communicate(timeout=_POLL_SECONDS)
                        break
                else:
                    return None
            finally:
                process.kill()
        if errors or process.returncode not in (0, 1):
            return None
        named = collections.defaultdict(set)
        for path in os.fsdecode(output).split("\0")[:-1]:
            folder, _, name = path.rpartition("/")
            named[f"{folder}/"].add(name)
        return named

    def _unchanged(self, folders: Iterable[str]) -> set[str]:
        """Of these real paths, those in which no name, nor one on the way there, has changed since the walk began.

        Elsewhere a link may have led ripgrep to a denied file, and whether that file matched would show in the result.
        """
        paths = {self._root}
        for path in folders:
            while path not in paths:
                paths.add(path)
                path = _parent(path)
        # Deepest first: a folder that is unchanged now was so when the paths through it were looked at.
        ordered = sorted(paths, key=len)
        settled = set(filter(self._is_settled, reversed(ordered)))
        unchanged: set[str] = set()
        for path in ordered:
            if path in settled and (path == self._root or _parent(path) in unchanged):
                unchanged.add(path)
        return unchanged

    def _is_settled(self, path: str) -> bool:
        try:
            info = os.lstat(path)
        except OSError:
            return False
        return stat.S_ISDIR(info.st_mode) and info.st_ctime < self._settled_before


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"
