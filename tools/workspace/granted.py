"""The places outside the workspace that the file tools reach: granted ones, and the agent's own folders."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from tools.base.errors import RefusedError
from tools.base.grants import Grants
from tools.base.outside import is_private, resolve_links
from tools.base.protection import Protection, fold
from tools.base.state import state_home
from tools.base.wording import is_within, readable
from tools.workspace.paths.folder import may_stat
from tools.workspace.paths.resolution import Root
from tools.workspace.protection.files import ProtectedFiles
from tools.workspace.protection.listing import Listing

# Through these, the server would hand out its own environment and open files.
_SYSTEM_FOLDERS = () if sys.platform == "win32" else ("/proc", "/dev")
_TEMP_VARIABLES = ("$TMPDIR", "${TMPDIR}")


class TempFolder(NamedTuple):
    """Where an agent's commands keep temporary files."""

    real: str
    # The value of TMPDIR in a command. Under `namespaces` it is "/tmp".
    name: str


class GrantedPlaces:
    """Any thread may use it. It looks at the disk, so the event loop may not."""

    def __init__(
        self, roots: Sequence[Path], protection: Protection, grants: Grants, output_folder: Path | None
    ) -> None:
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._rule_starts = {rule.steps[0] for rule in protection.rules}
        self._roots = [str(root) for root in roots]
        self._protection, self._grants = protection, grants
        self._protected: dict[str, ProtectedFiles] = {}
        self._protecting = threading.Lock()
        self._output = [str(output_folder)] if output_folder else []
        # Gives the temp folder if the agent has one. With True, it first starts the sandbox that would make one.
        self.find_temp: Callable[[bool], TempFolder | None] = lambda start: None

    def closed(self) -> list[str]:
        """The real paths that stay out of reach even inside a granted folder."""
        others = (path for path in map(str, self._grants.hidden) if path not in self._roots)
        return [str(state_home()), *others, *_SYSTEM_FOLDERS]

    def is_closed(self, absolute: str, changing: bool) -> bool:
        if (self.is_output(absolute) and not changing) or self.temp_holding(absolute):
            return False
        return any(is_within(fold(absolute), fold(place)) for place in self.closed())

    def is_output(self, absolute: str) -> bool:
        return any(is_within(absolute, folder) for folder in self._output)

    def temp_holding(self, absolute: str) -> TempFolder | None:
        temp = self.find_temp(False)
        return temp if temp and is_within(absolute, temp.real) else None

    def places(self, changing: bool) -> dict[str, str]:
        """The real path of each granted place, by the name under which it was granted."""
        self._grants.refresh()
        safety = self._grants.effective()
        writable = list(map(self._whole, safety.write_paths))
        changeable = [*self._roots, *self.closed(), *map(os.path.realpath, writable)]
        found = {}
        readable_only = [] if changing else list(map(self._whole, safety.read_paths))
        for name in [*([] if safety.read_only else writable), *readable_only]:
            real, links = resolve_links(name)
            # An agent could have pointed such a link anywhere.
            if real and not any(is_within(link, folder) for link in links for folder in changeable):
                # Windows also has junctions and short names, which only this call resolves.
                found[name] = os.path.realpath(real) if sys.platform == "win32" else real
        return {name: real for name, real in found.items() if not any(is_within(real, root) for root in self._roots)}

    def listings(self, absolute: str) -> list[Listing]:
        """The protected files of each granted folder that holds this path. The first call walks the whole folder."""
        if self.is_output(absolute) or self.temp_holding(absolute):
            return []
        places = self.places(changing=False).values()
        # A walk of the whole disk would enter /proc, so there each top folder stands for itself.
        top = os.path.join(*PurePath(absolute).parts[:2])
        holders = {max(place, top, key=len) for place in places if is_within(absolute, place)}
        folders = sorted(filter(os.path.isdir, holders))
        with self._protecting:
            for revoked in [one for one in self._protected if not any(is_within(one, place) for place in places)]:
                self._protected.pop(revoked).release()
            for folder in folders:
                if folder not in self._protected:
                    self._protected[folder] = ProtectedFiles.share([folder], self._protection)
            lists = [self._protected[folder] for folder in folders]
        return [files.current() for files in lists]

    def close(self) -> None:
        with self._protecting:
            while self._protected:
                self._protected.popitem()[1].release()

    def roots_for(self, path: str, changing: bool) -> Iterator[Root]:
        """Where the absolute `path`, which is not in the workspace, may lead. The first that fits counts."""
        if not changing:
            yield from (Root(folder, None) for folder in self._output)
        places = self.places(changing)
        for name, real in places.items():
            yield _root_of(real, name)
        if temp := self.find_temp(is_within(path, "/tmp")):
            is_own = temp.name != "/tmp" or self._is_in_own_tmp(path, temp)
            yield Root(temp.real, None, temp.name if is_own else "")

    def expand(self, path: str) -> str:
        """Models pass on the variable as they would write it in a command."""
        first, _, rest = path.partition("/")
        temp = self.find_temp(True) if first in _TEMP_VARIABLES else None
        return f"{temp.real}/{rest}" if temp else path

    def shown(self, absolute: str) -> str:
        """A path in the temp folder goes by the name that commands see."""
        if not (temp := self.temp_holding(absolute)):
            return absolute
        return temp.name + absolute.removeprefix(temp.real)

    def rule_paths(self, absolute: str) -> list[str]:
        """A path outside the workspace as `Protection` takes it.

        Any folder on the way might be some project's root, so a rule counts from each of them. The folders that also
        hold the workspace are left out, or a rule that names one would deny everything. A rule may also be written as
        a whole path, from the top of the disk or from `~`.
        """
        if self.is_output(absolute):
            return []
        temp = self.temp_holding(absolute)
        steps, base = PurePath(absolute).parts, PurePath(temp.real if temp else self._roots[0]).parts
        shared = sum(steps[:count] == base[:count] for count in range(1, len(base) + 1)) or 1
        paths = ["/".join(steps[start:]) for start in range(shared, len(steps))]
        whole = [PurePath(absolute).as_posix().lstrip("/")]
        if is_within(absolute, self._home):
            whole.append(f"~/{PurePath(absolute).relative_to(self._home).as_posix()}")
        return paths if temp else [*paths, *(path for path in whole if fold(path).split("/")[0] in self._rule_starts)]

    def refusal(self, given: str, absolute: str, changing: bool) -> RefusedError:
        """For a path that no grant covers. It makes the request, unless the place is not one to ask for."""
        start = f"{readable(given)} leads outside the workspace, which is {readable(self._roots[0])}."
        # Resolving a path on another share would send its host the user's credentials.
        if not may_stat(absolute, self._roots[0]):
            return RefusedError(start)
        real = os.path.realpath(absolute)
        if is_private(absolute) or is_private(real) or any(is_within(real, folder) for folder in _SYSTEM_FOLDERS):
            return RefusedError(f"{start} It is private to the user, or holds what is: name a narrower place.")
        if changing and self._is_scratch_file(absolute):
            return RefusedError(f"{start} For temporary files, use $TMPDIR/NAME, in file tools and commands alike.")
        # The user is shown where the path really leads, and a link that changes later does not move the grant.
        action = "Change" if changing else "Read"
        request = self._grants.request("write" if changing else "read", real, f"{action} {given} with a file tool")
        return RefusedError(f"{start} {request.sentence}")

    def _is_scratch_file(self, path: str) -> bool:
        """A new name in /tmp needs no grant, which would not even let a command put its output beside that file."""
        top = os.sep.join(path.split(os.sep)[:3])
        return is_within(path, "/tmp") and not os.path.lexists(top) and self.find_temp(False) is not None

    def _whole(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._roots[0], os.path.expanduser(path)))

    def _is_in_own_tmp(self, path: str, temp: TempFolder) -> bool:
        """A name that only the machine's /tmp has, or that leads to a served or granted place, is not in it."""
        top = os.sep.join(path.split(os.sep)[:3])
        if top == temp.name:
            return True
        if any(is_within(place, top) for place in (*self._roots, *self.places(changing=False).values())):
            return False
        return os.path.lexists(os.path.join(temp.real, os.path.basename(top))) or not os.path.lexists(top)


def _root_of(real: str, name: str) -> Root:
    """A file, or a place that does not exist yet, is reached from the nearest folder above it."""
    folder = next((str(step) for step in (Path(real), *Path(real).parents) if os.path.isdir(step)), real)
    return Root(folder, None, name, real if folder != real else "")
