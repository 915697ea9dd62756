"""Has ripgrep go through a large tree on all cores, to name the files that cannot match. They need not be opened.

ripgrep walks by path, so nothing that it says is shown or trusted to let a file in. A file that it does not name is
searched as usual.
"""

import contextlib
import os
import re
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable

from tools.base.blocking import check_cancelled
from tools.base.errors import ToolError
from tools.base.limits import MIB
from tools.documents.kinds import FORMATS_BY_SUFFIX, TEXTUAL_SIGNATURES
from tools.workspace.paths.folder_names import SETTLED_SECONDS
from tools.workspace.search.needle import Needles
from tools.workspace.search.ripgrep import program
from tools.workspace.walking.walk import TreeWalk

# Past either, the kernel ends ripgrep. It holds a whole line in memory, however long.
_OUTPUT_BYTES = 16 * MIB
_MEMORY_BYTES = 512 * MIB
_POLL_SECONDS = 0.1
# Without --text, a file with a NUL is not named, which keeps binary files, documents and UTF-16.
_OPTIONS = ("--no-config", "--no-messages", "--files-without-match", "--null", "--encoding=none", "--no-mmap")
# Near enough to the walk's own rules. A difference costs only time.
_IGNORING = ("--no-require-git", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-exclude")


class Prefilter:
    def __init__(self, walk: TreeWalk, needles: Needles, confine: Callable[[str, str], None]) -> None:
        """`confine` keeps the calling thread, and what it starts, to running one program and reading one folder."""
        self._root, self._start = walk.location.root, walk.start.absolute
        self._settled_before = time.time() - SETTLED_SECONDS
        words = [re.sub(r"\W", lambda found: f"\\x{ord(found[0]):02x}", word) for word in needles.words]
        regexes = [*(f"(?i:{word})" if needles.ignore_case else word for word in words), *TEXTUAL_SIGNATURES]
        options = [*_OPTIONS, *_IGNORING, *(f"--regexp={regex}" for regex in regexes)]
        if walk.glob:
            options.append(f"--iglob={walk.glob}")
        if walk.includes_hidden:
            options += ["--hidden", "--iglob=!.git"]
        options += [f"--iglob=!*.{suffix}" for suffix in FORMATS_BY_SUFFIX]
        self._process: subprocess.Popen[bytes] | None = None
        self._started, self._ended = threading.Event(), threading.Event()
        self._output = b""
        threading.Thread(target=self._run, args=(options, confine), daemon=True).start()

    def cleared(self, seconds: float) -> set[str]:
        """The files that cannot match, each as `./` and its path from the start. Waits at most `seconds` for more."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._ended.wait(_POLL_SECONDS):
            check_cancelled()
        self.close()
        # What follows the last NUL is nothing, or a name that was cut short.
        return set(os.fsdecode(self._output).split("\0")[:-1])

    def unchanged(self, folders: Iterable[str]) -> set[str]:
        """Of these real paths, those in which no name, nor one on the way there, changed while ripgrep ran.

        Elsewhere a link may have led it to a denied file, and whether that file matched would show in the result.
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

    def close(self) -> None:
        self._started.wait()
        if self._process:
            self._process.kill()
        self._ended.wait()

    def _is_settled(self, path: str) -> bool:
        try:
            info = os.lstat(path)
        except OSError:
            return False
        return stat.S_ISDIR(info.st_mode) and info.st_ctime < self._settled_before

    def _run(self, options: list[str], confine: Callable[[str, str], None]) -> None:
        """If ripgrep cannot be confined or started, no file is cleared."""
        try:
            with contextlib.suppress(OSError, ValueError, ToolError):
                self._run_confined([program(), *options, "./"], confine)
        finally:
            self._started.set()
            self._ended.set()

    def _run_confined(self, command: list[str], confine: Callable[[str, str], None]) -> None:
        if sys.platform != "linux":
            raise NotImplementedError("only for Linux")
        import resource

        limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_DATA: _MEMORY_BYTES, resource.RLIMIT_FSIZE: _OUTPUT_BYTES}
        # Not a pipe: ripgrep writes each name by itself, and would wake this thread each time.
        with open(os.devnull, "r+b") as nowhere, open(os.memfd_create("cleared"), "r+b") as output:
            confine(command[0], self._root)
            self._process = subprocess.Popen(
                command, stdin=nowhere, stdout=output, stderr=nowhere, cwd=self._start, env={}
            )
            with self._process:
                self._started.set()
                with contextlib.suppress(OSError):
                    for kind, most in limits.items():
                        resource.prlimit(self._process.pid, kind, (most, most))
            output.seek(0)
            self._output = output.read()


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"
