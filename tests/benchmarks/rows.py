"""The work that is timed, its peers, and what a right answer is.

A row's `case` lays out one call's input, off the clock, at a path that no call has used. It returns the call, and the
check of its answer and its effect.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.inputs import LISTED_FOLDER, Inputs

FILE_SIZE = 4096


class Place(NamedTuple):
    inputs: Inputs
    workspace: Path
    path: str

    @property
    def file(self):
        return self.workspace / self.path


class Case(NamedTuple):
    call: Callable
    is_right: Callable


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    case: Callable | None
    """None times the start itself."""
    peers: tuple
    in_tree: bool = False
    """Whether the workspace is the large tree, and not the project."""
    is_first: bool = False
    """Whether each call gets a new server."""
    settings: str = ""
    """A settings file for ours, in place of the defaults."""
    pause: float = 0
    on_every_interface: bool = False


def git_status(place):
    return Case(lambda server: server.run("git status"), lambda answer: "On branch work" in answer)


def ls(place):
    return Case(lambda server: server.run("ls"), lambda answer: "abc.py" in answer and "zipimport.py" in answer)


def touch(place):
    return Case(lambda server: server.run(f"touch {place.path}"), lambda _: place.file.exists())


def search(regex_of, place):
    regex, hits = place.inputs.tree.rare_text(regex_of)
    return Case(lambda server: server.grep(regex), lambda answer: all(hit in answer for hit in hits))


def shape_of(name):
    """A regex for the names that have their capitals and underscores where this one does."""
    shape = re.sub("[a-z]+", lambda letters: f"[a-z]{{{len(letters[0])}}}", re.sub("[A-Z]", "^", name))
    return r"\s" + shape.replace("^", "[A-Z]") + r"\("


def glob(place):
    pattern, files = place.inputs.tree.rare_glob()
    return Case(lambda server: server.glob(pattern), lambda answer: all(file in answer for file in files))


def read(place):
    place.file.write_text(content := place.inputs.text.of_size(FILE_SIZE), encoding="utf-8")
    return Case(lambda server: server.read(place.path), lambda answer: content.rstrip("\n") in answer)


def read_accents(place):
    """Only text that is not ASCII goes through our encoding detector, which remembers the lines that it was shown."""
    content = place.inputs.text.around(f"# Größere Dateien wie {place.path} werden später geprüft.\n", FILE_SIZE)
    place.file.write_text(content, encoding="utf-8")
    return Case(lambda server: server.read(place.path), lambda answer: content.rstrip("\n") in answer)


def list_sizes(place):
    def is_right(answer):
        return set(re.findall(r"(\w+\.py)\W+\d", answer)) == set(place.inputs.listed)

    return Case(lambda server: server.list_sizes(LISTED_FOLDER), is_right)


def write(place):
    content = place.inputs.text.of_size(FILE_SIZE)
    return Case(lambda server: server.write(place.path, content), lambda _: place.file.read_text("utf-8") == content)


def replace(place):
    place.file.write_text(place.inputs.text.of_size(FILE_SIZE), encoding="utf-8")
    return write(place)


def edit(place):
    old, new = "RETRIES = 3", "RETRIES = 12"
    place.file.write_text(content := place.inputs.text.around(f"{old}\n", FILE_SIZE), encoding="utf-8")
    edited = content.replace(old, new)
    return Case(lambda server: server.edit(place.path, old, new), lambda _: place.file.read_text("utf-8") == edited)


SHELLS, FILESYSTEM, RIPGREP = ("bash", "desktop-commander", "claude"), ("filesystem",), ("ripgrep",)
SERVERS = ("filesystem", "desktop-commander", "claude", "python-sdk")
# A model's commands never come back to back, and a core that has gone idle is slower to answer.
PAUSE = 0.02
# With no room for an index, a search goes as it does before the first one is built.
NO_INDEX = "history: {max_size: 0}"
SEARCHES = (
    ("word", "search for a word", partial(search, lambda name: name)),
    ("regex", "search for a regex", partial(search, lambda name: rf"(def|class|fn|func|function)\s+{name}\w*\(")),
    ("case", "search, ignoring case", partial(search, lambda name: f"(?i){name.upper()}")),
    ("wordless", "search for a regex with no word", partial(search, shape_of)),
    ("glob", "glob", glob),
)

ROWS = (
    Row("status", "`git status`", git_status, SHELLS, pause=PAUSE),
    Row("ls", "`ls`", ls, SHELLS, pause=PAUSE, on_every_interface=True),
    Row("touch", "`touch` a new file", touch, SHELLS, pause=PAUSE),
    *(Row(f"cold-{name}", f"Unindexed {title}", case, RIPGREP, True, True, NO_INDEX) for name, title, case in SEARCHES),
    *(Row(f"first-{name}", f"First {title}", case, RIPGREP, True, True) for name, title, case in SEARCHES),
    *(Row(f"later-{name}", f"Later {title}", case, RIPGREP, True) for name, title, case in SEARCHES),
    Row("read", "Read 4 KB of ASCII", read, FILESYSTEM, on_every_interface=True),
    Row("read-accents", "Read 4 KB of UTF-8 with accents", read_accents, FILESYSTEM),
    Row("list", "List 400 files with sizes", list_sizes, FILESYSTEM),
    Row("write", "Write a new file of 4 KB", write, FILESYSTEM),
    Row("replace", "Replace a file of 4 KB", replace, FILESYSTEM),
    Row("edit", "Edit a line in 4 KB", edit, FILESYSTEM),
    Row("start", "Start to first tool list", None, SERVERS, is_first=True),
)
