"""What the .gitignore files above and in a folder say about its names."""

import contextlib
import functools
import re
import sys
from pathlib import Path
from typing import NamedTuple

from tools.base.encoding import decode
from tools.base.globs import Globs, globs_of, parse_glob
from tools.base.limits import KIB

GITIGNORE = ".gitignore"
GITIGNORE_BYTES = 256 * KIB

_MAX_LINE = 1000
# Git sets core.ignorecase where the disk ignores case, as these systems' disks do.
_IGNORE_CASE = sys.platform in ("darwin", "win32")
_WITHOUT_TRAILING_SPACES = re.compile(r"(?:\\.|[^ ]| ++(?!$))*")
# Only a glob that matches every name matches this one.
_ANY_NAME = "\0" * 8


class Ignores(NamedTuple):
    # One for each .gitignore, the deepest first.
    files: tuple[Globs, ...] = ()

    def with_file(self, content: bytes) -> "Ignores":
        return Ignores((_parse(content), *self.files)) if content else self

    def below(self, name: str) -> "Ignores":
        if not self.files:
            return self
        files = tuple([globs.below(name) for globs in self.files])
        return self if files == self.files else Ignores(files)

    def ignored(self, names: list[str], are_folders: bool) -> set[str]:
        ignored = set()
        for globs in reversed(self.files):
            for name in filter(globs.concerns, names):
                if verdict := globs.verdict(name, are_folders):
                    ignored.add(name)
                elif verdict is not None:
                    ignored.discard(name)
        return ignored

    def into(self, name: str) -> "Ignores":
        """Like `below`, for a folder that was asked for: rules that hide it have no say inside it."""
        return Ignores() if self.ignored([name], True) else self.below(name).unless_total()

    def unless_total(self) -> "Ignores":
        """No rules in place of those that hide a folder's whole content, as `*` in a virtual environment does."""
        return Ignores() if self.ignored([_ANY_NAME], True) and self.ignored([_ANY_NAME], False) else self


def inherited_by(root: str) -> Ignores:
    """The rules of the repository that `root` is a subfolder of. A repository that holds home is not its own."""
    home, way_down = Path.home().resolve(), [Path(root)]
    ignores = Ignores()
    with contextlib.suppress(OSError):
        while not (way_down[0] / ".git").exists():
            above = way_down[0].parent
            if above == way_down[0] or home.is_relative_to(above):
                return ignores
            way_down.insert(0, above)
        for folder in way_down[1:]:
            file = folder.parent / GITIGNORE
            if file.is_file() and not file.is_symlink():
                with file.open("rb") as opened:
                    ignores = ignores.with_file(opened.read(GITIGNORE_BYTES))
            ignores = ignores.into(folder.name)
        return ignores
    return Ignores()


@functools.lru_cache(maxsize=64)
def _parse(content: bytes) -> Globs:
    lines = decode(content).replace("\r\n", "\n").split("\n")
    if len(content) >= GITIGNORE_BYTES:
        lines.pop()  # Half a rule could hide anything.
    globs = []
    for line in lines:
        if len(line) <= _MAX_LINE and not line.startswith("#") and (kept := _WITHOUT_TRAILING_SPACES.match(line)):
            rule = kept[0].removeprefix("!")
            if body := rule.removesuffix("/"):
                globs.append(parse_glob(body, negated=rule != kept[0], folders_only=body != rule))
    return globs_of(tuple(globs), _IGNORE_CASE)
