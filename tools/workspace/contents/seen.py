"""What one agent has seen of each file, so that a whole-file write never wipes what it has not."""

import os
import sys
from collections.abc import Hashable
from dataclasses import dataclass

from tools.base.errors import ToolError
from tools.base.protection import fold
from tools.workspace.contents.pages import CHUNK_BYTES
from tools.workspace.paths.resolution import Location


def version_of(info: os.stat_result, data: bytes) -> Hashable:
    """Changes when the file does. `data` is its content, or the first chunk of a larger one.

    Content is preferred to times: two changes can fall in one clock tick, and `touch` changes a time alone.
    """
    if info.st_size <= CHUNK_BYTES:
        return info.st_size, hash(data)
    return info.st_size, info.st_ino, info.st_mtime_ns


def _key(location: Location) -> str:
    # Where two spellings can name one file, both must find its record.
    return location.absolute if sys.platform == "linux" else fold(location.absolute)


@dataclass(slots=True)
class _Record:
    version: Hashable
    # The lines seen so far from the first, with no gap.
    lines: int = 0
    whole: bool = False


class Seen:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def read(self, location: Location, version: Hashable, first: int, lines: int, at_end: bool) -> None:
        """Note that `lines` lines were shown intact, from line `first`; it is negative for a tail."""
        key = _key(location)
        record = self._records.get(key)
        if record is None or record.version != version:
            record = self._records[key] = _Record(version)
        if 0 < first <= record.lines + 1:
            record.lines = max(record.lines, first + lines - 1)
            record.whole = record.whole or at_end

    def wrote(self, location: Location, version: Hashable) -> None:
        self._records[_key(location)] = _Record(version, whole=True)

    def edited(self, location: Location, before: Hashable, after: Hashable) -> None:
        record = self._records.setdefault(_key(location), _Record(before, whole=True))
        if record.version == before:
            record.version = after

    def moved(self, source: Location, target: Location) -> None:
        old, new = _key(source), _key(target)
        below = [key for key in list(self._records) if key.startswith(old + os.sep)] if source.is_folder else [old]
        for key in below:
            if record := self._records.pop(key, None):
                self._records[new + key[len(old) :]] = record

    def check_overwrite(self, location: Location, version: Hashable) -> None:
        record = self._records.get(_key(location))
        if record is None:
            return
        if record.version != version:
            raise ToolError(
                f"{location.shown} has changed since you last read or wrote it, so it was not replaced. "
                "Read it again, or use edit_file."
            )
        if not record.whole:
            record.whole = True
            raise ToolError(
                f"You have seen only a part of {location.shown}, and this would replace all of it. "
                "Use edit_file, or repeat this call to replace it anyway."
            )
