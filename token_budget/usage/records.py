"""Reading records of any size, a line at a time, and noting what could not be read."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from token_budget.text import counted

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE = 32 * 1024 * 1024
# What a record raises when it has another shape than the one that is known here.
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError, OverflowError)


@dataclass
class Call:
    """`name` is SERVER__TOOL, as the client spells both. `result` is the text that the model got, or its length."""

    name: str
    time: float
    id: str = ""
    target: str = ""
    """The `name` argument, which tells the tool if this is a call through the gateway."""
    failed: bool = False
    result: str | int = ""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str):
            raise TypeError("a call's id must be text")


@dataclass
class Reader:
    since: float = 0
    unread: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often each thing was passed over, by its noun and the reason."""

    def files(self, folder: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
        """The wanted files below `folder` that were written to in the period."""

        def note(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                self.unread["folder", f"that could not be read ({error.strerror})"] += 1

        for parent, _, names in os.walk(folder, onerror=note):
            for path in filter(is_wanted, (Path(parent, name) for name in sorted(names))):
                try:
                    if path.is_file() and path.stat().st_mtime >= self.since:
                        yield path
                except OSError as error:
                    note(error)

    def calls(self, path: Path, read_line: Callable[[bytes], Iterator[Call]]) -> Iterator[Call]:
        """The calls that `read_line` finds in each line of the file."""
        try:
            # Codex compresses its older chats.
            with zstd.open(path) if path.suffix == ".zst" else path.open("rb", buffering=1 << 20) as file:
                for line in iter(partial(file.readline, MAX_LINE), b""):
                    if len(line) == MAX_LINE:
                        self.unread["line", f"of more than {MAX_LINE >> 20} MiB"] += 1
                        while line and not line.endswith(b"\n"):
                            line = file.readline(1 << 20)
                        continue
                    try:
                        yield from read_line(line)
                    except MALFORMED:
                        self.unread["line", "that could not be understood"] += 1
        except OSError as error:
            self.unread["file", f"that could not be read ({error.strerror})"] += 1
        except (zstd.ZstdError, EOFError):
            self.unread["file", "that is damaged"] += 1

    def text_of(self, content: Any) -> str:
        """The text of a result, which is a string or a list of blocks."""
        if isinstance(content, str):
            return content
        texts = [block["text"] for block in content or () if "text" in block]
        if others := len(content or ()) - len(texts):
            self.unread["result part", "other than text, such as an image"] += others
        return "\n".join(texts)

    def problems(self) -> list[str]:
        return [f"{counted(number, noun)} {reason}" for (noun, reason), number in self.unread.items()]


def record_in(line: bytes) -> Any:
    """The line's JSON value. A client that was killed leaves half a line, which raises ValueError."""
    return json.loads(line.decode("utf-8-sig", "replace"))


def is_whole(line: bytes) -> bool:
    """A quick test for lines that need no parsing, so that damage to them is still reported."""
    return line.endswith((b"}\n", b"}\r\n", b"}")) or line.isspace()


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def target_of(arguments: Any) -> str:
    name = arguments.get("name") if isinstance(arguments, dict) else None
    return name if isinstance(name, str) else ""
