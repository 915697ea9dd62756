"""Takes in write journal 1, in which earlier releases listed the protected files that commands wrote.

Each sandbox had one, `agents/NAME/writes/ID.jsonl`, and held a lock on it. Each line is a JSON list whose first item
says what it is.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.base.errors import ToolError
from tools.base.limits import MIB
from tools.base.locks import is_locked
from tools.shell.guard.store import Store
from tools.shell.guard.versions import Version, read_version


def take_in(agent_folder: Path, store: Store) -> set[str]:
    """Notes which files are still the commands' own. Returns those that no guard had reviewed yet."""
    unreviewed = set()
    for journal in (agent_folder / "writes").glob("*.jsonl"):
        with contextlib.suppress(OSError, ToolError, ValueError):
            if is_locked(journal.parent, journal.name):
                continue
            for digest, path, is_denied, *is_harmless in _written(journal.read_bytes()):
                if (version := read_version(path)) and digest in ("*", _digest_of(version)):
                    store.add("made", path, version.digest)
                    if not (is_denied or any(is_harmless) or version.data is None):
                        unreviewed.add(path)
            journal.unlink()
    return unreviewed


def _written(data: bytes) -> Iterator[list[Any]]:
    files: dict[str, list[Any]] = {}
    for line in filter(None, data.splitlines()):
        # A full disk may have cut a line short.
        with contextlib.suppress(ValueError):
            match json.loads(line):
                case ["wrote", file, *fields]:
                    files[file] = fields
                case ["harmless", file, digest] if file in files and files[file][0] == digest:
                    files[file] = [*files[file][:3], True]
                case ["released" | "held", file, *_]:
                    files.pop(file, None)
    return iter(files.values())


def _digest_of(version: Version) -> str:
    if version.data is None:
        return ""
    start = hashlib.sha256(version.data[:MIB]).hexdigest()[:32]
    return f"link:{start}:0" if version.is_link else f"{start}:{len(version.data)}"
