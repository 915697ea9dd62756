"""Has ripgrep read the files of a walk on all cores, and name those that may match. The rest need not be opened.

ripgrep opens by path, so a link that is swapped in could lead it astray. Therefore nothing that it says is shown or
lets a file in, and its word counts only for folders that have not changed. Where there is Landlock, it is confined too.
"""

import collections
import contextlib
import os
import re
import stat
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tools.base.blocking import check_cancelled
from tools.base.errors import ToolError
from tools.base.limits import KIB, MIB
from tools.documents.kinds import FORMATS_BY_SUFFIX, TEXTUAL_SIGNATURES, format_named
from tools.workspace.search import ripgrep
from tools.workspace.search.needle import Needles
from tools.workspace.tree.scan import changed_at
from tools.workspace.tree.tree import is_placeholder, split
from tools.workspace.walking import walk as walking
from tools.workspace.walking.walk import TreeWalk, Visit

if sys.platform == "linux":
    import resource

# A file that changed more recently could change again within the same tick of the disk's clock.
SETTLED_SECONDS = 2
# ripgrep holds a whole line in memory, however long. Linux ends it past this. Elsewhere it gets no larger file.
_MEMORY_BYTES = 512 * MIB
_SHORTEST_WORD = 3
_POLL_SECONDS = 0.1
# Batches grow from the one size to the other, so that a search with early hits wastes little.
_FIRST_BATCH_FILES, _BATCH_FILES = 1000, 8000
# Of one batch's arguments, well within the system's limit.
_ARGUMENT_BYTES = 16 * KIB if sys.platform == "win32" else 256 * KIB
_BATCHES_AHEAD = 3
# It names the files that match, since naming a file costs ripgrep as much as searching one.
_OPTIONS = ("--no-ignore", "--files-with-matches", "--null", "--no-mmap", "--path-separator=/")
_FOLDERS_OWN_FILES = "--max-depth=1"
# Binary files, most documents and UTF-16 hold a NUL.
_ALWAYS_READ = (r"\x00", *TEXTUAL_SIGNATURES)
# Decoding changes a file that has a byte order mark, ISO 2022's escapes, a CR within a line, or is not valid UTF-8.
# The last four find that: a byte that UTF-8 never uses, a forbidden pair, a character cut short, and one too long.
_TAIL, _NO_TAIL = r"[\x80-\xbf]", r"(?:[^\x80-\xbf]|$)"
_CHANGED_BY_DECODING = (
    r"\xef\xbb\xbf|\x1b\$|\r.",
    r"[\xc0\xc1\xf5-\xff]",
    r"\xe0[\x80-\x9f]|\xed[\xa0-\xbf]|\xf0[\x80-\x8f]|\xf4[\x90-\xbf]",
    rf"(?:[\xc2-\xf4]|[\xe0-\xf4]{_TAIL}|[\xf0-\xf4]{_TAIL}{{2}}){_NO_TAIL}",
    rf"(?:^|[\x00-\x7f]|[\xc2-\xdf]{_TAIL}|[\xe0-\xef]{_TAIL}{{2}}|[\xf0-\xf4]{_TAIL}{{3}}){_TAIL}",
)
# Decoding also takes the CR from a line's end, which only a regex that looks for that end can tell.
_LINE_END = re.compile(r"\$|\\[zZ]")
_CONVERTED = re.compile(rf"(?:{'|'.join(FORMATS_BY_SUFFIX)})(?![^/])")


class _Part(NamedTuple):
    # A folder's real path, and what stands before its names in ripgrep's arguments.
    folder: str
    lead: str
    names: list[str]
    # Those that ripgrep is not given.
    withheld: set[str]


class _Batch(NamedTuple):
    parts: list[_Part]
    # None if ripgrep could not be started.
    process: "subprocess.Popen[bytes] | None"


def regexes_for(needles: Needles | None, spellings: Iterable[str]) -> list[str]:
    """Every file in which a search can find something matches one of these, byte for byte."""
    # Nearly every file holds a very short word.
    if not needles or min(map(len, needles.words)) < _SHORTEST_WORD:
        regexes = [*spellings]
        if any(map(_LINE_END.search, regexes)):
            regexes.append(r"\r")
        return [*regexes, *(f"(?-u:{regex})" for regex in _CHANGED_BY_DECODING), *_ALWAYS_READ]
    words = [re.sub(r"\W", lambda found: f"\\x{ord(found[0]):02x}", word) for word in needles.words]
    return [*(f"(?i:{word})" if needles.ignore_case else word for word in words), *_ALWAYS_READ]


class Prefilter:
    def __init__(self, walk: TreeWalk, regexes: list[str], deadline: float) -> None:
        self._walk, self._root, self._start, self._deadline = walk, walk.location.root, walk.start, deadline
        self._settled_before = walk.began - SETTLED_SECONDS
        self._options = [*_OPTIONS, _FOLDERS_OWN_FILES, *(f"--regexp={regex}" for regex in regexes), "--"]
        self._running: collections.deque[_Batch] = collections.deque()
        # Only this thread is confined.
        self._starter = ThreadPoolExecutor(1, "prefilter")
        self._confine = walk.workspace.confine_thread

    def narrow(self, visits: Iterable[Visit]) -> Iterator[tuple[str, list[str]]]:
        """Each folder's real path in the same order, with its files less those that cannot match."""
        waiting, paths, files, size, most = [], list[str](), 0, 0, _FIRST_BATCH_FILES
        for visit in visits:
            # Never a bare name: ripgrep takes "-" for its input.
            lead = f"{visit.absolute[len(self._start) :]}/".replace(os.sep, "/").lstrip("/") or "./"
            withheld = self._withheld(visit) if walking.HAS_CLOUD_FILES else set()
            waiting.append(_Part(visit.absolute, lead, visit.files, withheld))
            # ripgrep takes a folder faster than its files one by one, and then skips the hidden ones.
            is_whole = visit.is_whole and not withheld
            more = [lead + name for name in visit.files if (not is_whole or name[0] == ".") and name not in withheld]
            if is_whole:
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

    def _withheld(self, visit: Visit) -> set[str]:
        """ripgrep would download a file that is only in a cloud."""
        try:
            statuses = zip(visit.files, map(self._walk.folder(visit.absolute).lstat, visit.files), strict=True)
            return {name for name, info in statuses if not info or is_placeholder(info) or info.st_size > _MEMORY_BYTES}
        except OSError:
            return set(visit.files)

    def _begin(self, parts: list[_Part], paths: list[str]) -> None:
        process = None
        with contextlib.suppress(OSError, ValueError, ToolError):
            # With no path, ripgrep would search its whole folder.
            process = self._starter.submit(self._start_confined, paths).result() if paths else None
        self._running.append(_Batch(parts, process))

    def _start_confined(self, paths: list[str]) -> "subprocess.Popen[bytes]":
        confine, self._confine = self._confine, None
        if confine:
            with contextlib.suppress(OSError):
                confine(ripgrep.program(), self._root)
        process = ripgrep.start([*self._options, *paths], subprocess.PIPE, self._start)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, _MEMORY_BYTES)):
                    resource.prlimit(process.pid, kind, (most, most))
        return process

    def _finish(self) -> Iterator[tuple[str, list[str]]]:
        batch = self._running[0]
        named = self._named_by(batch.process) if batch.process else None
        self._running.popleft()
        unchanged = self._unchanged(part.folder for part in batch.parts) if named is not None else set()
        for folder, lead, names, withheld in batch.parts:
            if named is not None and folder in unchanged:
                found = withheld.union(named.get(lead, ()))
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
                path = split(path)[0]
        # Deepest first: a folder that is unchanged now was so when the paths through it were looked at.
        ordered = sorted(paths, key=len)
        settled = set(filter(self._is_settled, reversed(ordered)))
        unchanged: set[str] = set()
        for path in ordered:
            if path in settled and (path == self._root or split(path)[0] in unchanged):
                unchanged.add(path)
        return unchanged

    def _is_settled(self, path: str) -> bool:
        try:
            info = os.lstat(path)
        except OSError:
            return False
        return stat.S_ISDIR(info.st_mode) and changed_at(info) / 1e9 < self._settled_before
