"""One agent's view of its folders: what it may reach there, and what it has seen."""

import contextlib
import difflib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from tools.base.blocking import leave_event_loop
from tools.base.errors import RefusedError, ToolError, cause_of
from tools.base.grants import Grants
from tools.base.protection import Protection, fold, unprotected_places
from tools.base.safety import Safety
from tools.base.wording import is_within, readable
from tools.documents.converter import Converter
from tools.workspace.changes.changes import Changes
from tools.workspace.contents.pages import LineIndex
from tools.workspace.contents.seen import Seen
from tools.workspace.granted import GrantedPlaces
from tools.workspace.paths.disks import Disks
from tools.workspace.paths.resolution import Location, OutsideError, Resolver, Root
from tools.workspace.protection.env_files import EnvFiles
from tools.workspace.protection.files import ProtectedFiles
from tools.workspace.protection.listing import Listing
from tools.workspace.tree.known_folders import KnownFolders

# "create" is a change for which the path need not exist. "append" adds to a denied env file, and must show none of it.
Purpose = Literal["read", "change", "create", "append"]
# Work in the background waits this long, so that the handshake comes first.
START_SECONDS = 0.2


class Workspace:
    def __init__(
        self,
        roots: tuple[Path, ...],
        protection: Protection,
        state: Path,
        output_folder: Path | None = None,
        grants: Grants | None = None,
        converter: Converter | None = None,
        confine_thread: Callable[[str, str], None] | None = None,
    ) -> None:
        """`roots` are real paths. `state` holds the history; `output_folder`, commands' output, is for reading."""
        self.roots = roots
        self.protection = protection
        self.state = state
        self.grants = grants or Grants(Safety(), roots)
        self.granted = GrantedPlaces(roots, protection, self.grants, output_folder)
        self.changes = Changes(state, roots, self.grants.agent, self.granted.temp_holding)
        self.env_files = EnvFiles(roots, protection, state)
        self.changes.before_write = self._note_write
        self.converter = converter or Converter()
        # Lets a search have ripgrep walk the tree: see `search.prefilter`.
        self.confine_thread = confine_thread
        self.seen = Seen()
        # The indexes of the files that were paged through last.
        self.line_indexes = functools.lru_cache(maxsize=16)(lambda file: LineIndex())
        # By root. Empty in a process that will not live long enough to gain from it.
        self.known_folders: dict[str, KnownFolders[Any]] = {}
        self.disks = Disks(map(str, roots))
        self._served = [Root(str(root), root.stat()) for root in roots]
        self._served_prefixes = tuple(root.path.rstrip(os.sep) + os.sep for root in self._served)
        self.protected = ProtectedFiles.share(map(str, roots), protection)
        self._preparing: threading.Timer | None = None

    def prepare(self) -> None:
        """Start finding the protected files. The first call needs them, and in a large tree that takes a while."""
        if not self._preparing:
            self._preparing = threading.Timer(START_SECONDS, self._find_protected)
            self._preparing.daemon = True
            self._preparing.start()

    def _find_protected(self) -> None:
        # The first call meets the same failure, and reports it.
        with contextlib.suppress(OSError, ToolError):
            self.protected.current()

    def _note_write(self, path: str, data: bytes) -> None:
        if self.env_files.is_env_file(path):
            self.env_files.note_written(path, data)

    def remember_folders(self) -> None:
        """From now on, walks keep what they read."""
        if not self.known_folders:
            self.known_folders = {str(root): KnownFolders(str(root)) for root in self.roots}

    def close(self) -> None:
        if self._preparing:
            self._preparing.cancel()
        for known in self.known_folders.values():
            known.close()
        self.changes.close()
        self.protected.release()
        self.granted.close()
        self.disks.close()
        self.converter.close()

    @contextlib.contextmanager
    def locate(
        self, path: str, purpose: Purpose = "read", *, follow: bool = True, ask: bool = True
    ) -> Iterator[Location]:
        """Resolve and judge `path`. A system error inside the block becomes a sentence about the path.

        With `ask`, a path outside the workspace that no grant covers raises a request.
        """
        changing, may_be_new = purpose != "read", purpose in ("create", "append")
        if changing:
            leave_event_loop()
        resolver = self._resolver(self.granted.expand(path), changing, appending=purpose == "append")
        try:
            with contextlib.closing(resolver.resolve(follow=follow, creating=may_be_new)) as location:
                location.shown = self.shown(location.absolute)
                self.judge(location.absolute, changing, location.is_folder, appending=purpose == "append")
                # An editor's save may have taken the file away for the moment in which it was judged.
                was_a_file = location.info and not location.is_folder and purpose != "append"
                if (
                    was_a_file
                    and self.env_files.is_env_file(real := location.absolute)
                    and not self.env_files.is_ordinary(real)
                ):
                    raise ToolError(f"{location.shown} changed just now. Try again.")
                self._judge_other_names(location, changing)
                if location.info is None and not may_be_new:
                    raise self._not_found(location)
                yield location
        except OutsideError as outside:
            if not ask:
                raise
            # No grant would open a denied file, so the user is not asked for one.
            self._require_not_denied(outside.absolute, is_folder=False)
            raise self.granted.refusal(path, outside.absolute, changing) from None
        except OSError as error:
            raise ToolError(f"Cannot use {readable(path) or '.'}: {cause_of(error)}.") from error

    def _resolver(self, path: str, changing: bool, *, appending: bool = False) -> Resolver:
        return Resolver(
            self._served,
            path,
            lambda name: self.judge(name, changing, appending=appending),
            lambda absolute: self.granted.roots_for(absolute, changing),
        )

    def shown(self, absolute: str) -> str:
        """A real path as results give it: relative if it is in the working folder."""
        working = self._served[0].path
        if is_within(absolute, working):
            absolute = absolute[len(working) :].lstrip(os.sep) or "."
        else:
            absolute = self.granted.shown(absolute)
        return readable(absolute.replace(os.sep, "/"))

    def is_served(self, absolute: str) -> bool:
        return (absolute + os.sep).startswith(self._served_prefixes)

    def looks_outside(self, path: str) -> bool:
        """By its text alone, so it misses a link that leads out."""
        return path.startswith("~") or not self.is_served(os.path.normpath(os.path.join(self._served[0].path, path)))

    def relative_paths(self, absolute: str) -> list[str]:
        """A real path as `Protection` takes it, from each root that holds it."""
        if not self.is_served(absolute):
            return self.granted.rule_paths(absolute)
        holders = (root.path for root in self._served if absolute != root.path and is_within(absolute, root.path))
        return [absolute[len(holder) :].lstrip(os.sep).replace(os.sep, "/") for holder in holders]

    def judge(self, absolute: str, changing: bool, is_folder: bool = False, *, appending: bool = False) -> None:
        """Refuse a name that is protected."""
        if changing and any(is_within(fold(absolute), fold(str(own))) for own in self.protection.own_files):
            raise RefusedError(
                f"{self.shown(absolute)} is protected: it is this server's own settings or program. "
                "Ask the user to make this change."
            )
        if not self.is_served(absolute) and self.granted.is_closed(absolute, changing):
            raise RefusedError(
                f"{self.shown(absolute)} is off limits: no grant opens the state folder, another agent's workspace "
                "or the system's own files."
            )
        if not (appending and self.env_files.is_env_file(absolute)):
            self._require_not_denied(absolute, is_folder)
        if not changing or self.granted.temp_holding(absolute):
            return
        if any(self.protection.is_executable_config(path, is_folder) for path in self.relative_paths(absolute)):
            self._require_grant(absolute, self.shown(absolute))

    def _require_not_denied(self, absolute: str, is_folder: bool) -> None:
        for path in self.relative_paths(absolute):
            if rule := self.protection.denying_rule(path, is_folder):
                sentence = "Ask the user for what you need from it."
                if not is_folder and self.env_files.is_env_file(absolute):
                    if not self.is_secret_env_file(absolute):
                        return
                    sentence += " write_file with append adds a line unread, if the user allows it."
                raise RefusedError(
                    f"{self.shown(absolute)} is off limits: it matches {rule!r} in deny_paths. {sentence}"
                )

    def is_secret_env_file(self, absolute: str) -> bool:
        if not (self.env_files.is_env_file(absolute) and os.path.lexists(absolute)):
            return False
        # With `use`, a command could add the file to git. The user was told that the file tools would still refuse it.
        safety = self.grants.effective()
        granted = (os.path.normpath(self.roots[0] / path) for path in (*safety.use_paths, *safety.empty_paths))
        return absolute in granted or not self.env_files.is_ordinary(absolute)

    def require_grant_to_append(self, location: Location, text: str) -> None:
        if not any(
            is_within(location.absolute, one)
            for one in unprotected_places(self.grants.effective().write_paths, self.roots)
        ):
            request = self.grants.request(
                "write", location.absolute, f"Add to {location.shown}, unread: {text.rstrip()}"
            )
            raise RefusedError(f"{location.shown} is in deny_paths, so adding to it takes a grant. {request.sentence}")

    def _require_grant(self, absolute: str, name: str) -> None:
        if self.is_served(absolute):
            places = unprotected_places(self.grants.effective().write_paths, self.roots)
        else:
            # A granted folder is like a second workspace: its hooks and configs need a grant that names them.
            granted, is_config = self.granted.places(changing=True).values(), self.protection.is_executable_config
            places = [place for place in granted if any(map(is_config, self.relative_paths(place)))]
        if not any(is_within(absolute, place) for place in places):
            request = self.grants.request("write", absolute, f"Change {self.shown(absolute)} with a file tool")
            raise RefusedError(
                f"{name} is protected: a program outside the sandbox runs what it says. {request.sentence}"
            )

    def listings(self, absolute: str) -> list[Listing]:
        """The lists of protected files that bear on a real path: the workspace's, and those of granted folders."""
        return [self.protected.current(), *([] if self.is_served(absolute) else self.granted.listings(absolute))]

    def pinned_paths(self, near: str = "") -> list[str]:
        """Real paths that are protected for where they are, so that no folder above them may move.

        Those in a granted folder are included if it holds the path `near`.
        """
        links = (link for one in self.listings(near or self._served[0].path) for link in one.links.values())
        return [*map(str, self.protection.own_files), *(link.target for link in links)]

    def _judge_other_names(self, location: Location, changing: bool) -> None:
        absolute = location.absolute
        if self.granted.is_output(absolute):
            return
        listings, info = self.listings(absolute), location.info
        for listing in listings:
            twin = next((name for name, _ in listing.other_names(absolute, "denied")), None)
            if not twin and not self.is_served(absolute):
                links = listing.denied_links()
                twin = next((link.name for link in links if is_within(fold(absolute), fold(link.target))), None)
            if not twin and info and (path := listing.denied_twin(info)):
                twin = self.protected.name_of(path)
            if twin:
                raise RefusedError(f"{location.shown} is off limits: it is {readable(twin)}, which is in deny_paths.")
        for name, _ in listings[0].other_names(absolute, "config") if changing else ():
            if self.protection.is_executable_config(name, location.is_folder):
                self._require_grant(absolute, f"{location.shown}, as {readable(name)},")

    def _not_found(self, location: Location) -> ToolError:
        if "*" in location.shown:
            return ToolError(f"{location.shown} was not found: paths take no wildcards. Use search_files or a command.")
        leave_event_loop()
        found = location.steps[: len(location.folders) - 1]
        with location.folder.entries() as entries:
            names = {entry.name.lower(): entry.name for entry in itertools.islice(entries, 5000)}
        for near in difflib.get_close_matches(location.steps[len(found)].lower(), names, cutoff=0.7):
            candidate = os.path.join(location.root, *found, names[near], *location.steps[len(found) + 1 :])
            with contextlib.suppress(RefusedError):
                # Beside a granted file lie others, whose names are not for the agent to learn.
                if not self.is_served(candidate):
                    self._resolver(candidate, changing=False).resolve(follow=False, creating=False).close()
                self.judge(candidate, changing=False)
                return ToolError(f"{location.shown} was not found. Did you mean {self.shown(candidate)}?")
        return ToolError(f"{location.shown} was not found. Look for it with list_files or search_files.")
