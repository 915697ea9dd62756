"""The work that is timed, its peers and targets, and what a right answer is.

A row's `case` lays out one call's input, off the clock, at a path that no call has used. It returns the call, and the
check of its answer and its effect.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tests import samples
from tests.benchmarks.inputs import LOG_LINES, Inputs, log_line

ZONES = ("Asia/Tokyo", "Europe/Berlin", "America/Chicago", "Asia/Kolkata", "Australia/Sydney")
FIRST_CALLS = 100
SIZE = r"\d[\d.,]* ?(?:[KkM]i?B?|B)?"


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
    peers: dict
    """Each peer, with the least that its time over ours should be, or None."""
    setting: str = "small"
    """The workspace: "small", "large" or "web". With "new", it is the small one and each round starts a server."""
    pause: float = 0
    without: tuple = ()
    """Interfaces that cannot do this work."""
    least_node: int = 0
    """The peers are left out on an older Node."""


def read(size, place):
    place.file.write_text(content := place.inputs.text.of_size(size))
    return Case(lambda server: server.read(place.path), lambda answer: content.rstrip("\n") in answer)


def read_tail(place):
    count = place.inputs.text.random.randint(90, 110)
    last = "".join(map(log_line, range(LOG_LINES - count + 1, LOG_LINES + 1))).rstrip("\n")
    return Case(lambda server: server.tail("big.log", count), lambda answer: last in answer)


def read_pdf(place):
    pages = [[place.inputs.text.words(8) for _ in range(30)] for _ in range(10)]
    place.file.with_suffix(".pdf").write_bytes(samples.pdf(*map("\n".join, pages)))
    path = str(Path(place.path).with_suffix(".pdf"))
    return Case(lambda server: server.read(path), lambda answer: all(page[-1] in answer for page in pages))


def write(size, place, *, replacing=False):
    if replacing:
        place.file.write_text(place.inputs.text.of_size(size))
    content = place.inputs.text.of_size(size)
    return Case(lambda server: server.write(place.path, content), lambda _: place.file.read_text() == content)


def edit(size, place):
    old, new = "RETRIES = 3", "RETRIES = 12"
    place.file.write_text(content := place.inputs.text.around(f"{old}\n", size))
    edited = content.replace(old, new)
    return Case(lambda server: server.edit(place.path, old, new), lambda _: place.file.read_text() == edited)


def move(place):
    place.file.write_text(content := place.inputs.text.of_size(4096))
    moved = place._replace(path=f"{place.path}.moved")
    return Case(
        lambda server: server.move(place.path, moved.path),
        lambda _: not place.file.exists() and moved.file.read_text() == content,
    )


def list_sizes(tree_name, least, place):
    tree = getattr(place.inputs, tree_name)

    def is_right(answer):
        listed = set(re.findall(rf"(z\w+\.\w+)\W+{SIZE}", answer))
        return len(listed) >= least and listed <= {file.path for file in tree.files}

    return Case(lambda server: server.list_sizes(tree.path), is_right)


def search(tree_name, place, *, by_text=False):
    tree = getattr(place.inputs, tree_name)
    tag = place.inputs.text.random.choice(tree.files).tag

    def is_right(answer):
        lines_shown = not by_text or tag.upper() in answer
        return lines_shown and _names_in(answer) == {Path(file.path).name for file in tree.files if file.tag == tag}

    if by_text:
        return Case(lambda server: server.grep(tree.path, rf"{tag.upper()} = \d"), is_right)
    return Case(lambda server: server.glob(tree.path, f"{tag}*"), is_right)


def glob_changed(place):
    """Ours remembers the names in folders that have not changed, so this changes every one."""
    tree = place.inputs.large
    for folder in {parent for file in tree.files[::25] for parent in Path(file.path).parents}:
        (place.workspace / tree.path / folder).touch()
    return search("large", place)


def glob_common(place):
    def is_right(answer):
        return len(names := _names_in(answer)) == 50 and all(name.endswith(".py") for name in names)

    return Case(lambda server: server.glob(place.inputs.large.path, "*.py"), is_right)


def count_types(tree_name, place):
    tree = getattr(place.inputs, tree_name)

    def is_right(answer):
        rows = [set(re.findall(r"\w+", line.replace(",", ""))) for line in answer.splitlines()]
        counts = Counter(file.path.rpartition(".")[2] for file in tree.files)
        return all({extension, str(count)} in rows for extension, count in counts.items())

    return Case(lambda server: server.count_types(tree.path), is_right)


def now(place):
    zone = place.inputs.text.random.choice(ZONES)

    def is_right(answer):
        if not (found := re.search(r"\d{4}-\d\d-\d\dT[\d:]+[+-]\d\d:\d\d", answer)):
            return False
        told = datetime.fromisoformat(found[0])
        in_zone = told.utcoffset() == told.astimezone(ZoneInfo(zone)).utcoffset()
        return in_zone and abs((datetime.now(UTC) - told).total_seconds()) < 60

    return Case(lambda server: server.now(zone), is_right)


def echo(place):
    word = place.inputs.text.word(10)
    return Case(lambda server: server.run(f"echo {word}"), lambda answer: word in answer.splitlines())


def long_output(place):
    last = 100_000 + place.inputs.text.random.randrange(100)
    return Case(lambda server: server.run(f"seq {last}"), lambda answer: f"\n{last - 1}\n{last}" in answer)


def job(place):
    word = place.inputs.text.word(10)
    return Case(lambda server: server.converse("cat", word), lambda answer: word in answer.splitlines())


def search_web(place):
    query = place.inputs.text.words(3)
    return Case(
        lambda server: server.search_web(query),
        lambda answer: f"{query} 0" in answer and "https://example.org/0" in answer,
    )


def _names_in(answer):
    return set(re.findall(r"\bz[a-z]{3}\d+\.\w+", answer))


FILESYSTEM, DESKTOP, COMMANDS = "filesystem", "desktop-commander", "commands"
CHANGES = {FILESYSTEM: 1, DESKTOP: 10}
PACED = {COMMANDS: 2, DESKTOP: 10}
STARTS = {"python-sdk": 1, FILESYSTEM: None, COMMANDS: None}
CLI = ("cli",)

ROWS = (
    Row("read", "Read 4 KB, not read before", partial(read, 4096), {FILESYSTEM: 2, DESKTOP: 10}),
    Row(
        "read-first",
        f"Read 4 KB, a new server's first {FIRST_CALLS} calls",
        partial(read, 4096),
        {FILESYSTEM: 2},
        "new",
        without=("http", "http-new", "cli"),
    ),
    Row("read-large", "Read 28 KB, not read before", partial(read, 28_000), {FILESYSTEM: None, DESKTOP: 10}),
    Row("read-tail", "Read the last 100 lines of 50 MB", read_tail, {FILESYSTEM: None, DESKTOP: 10}, "large"),
    Row("read-pdf", "Read a PDF of 10 pages", read_pdf, {DESKTOP: None}, least_node=22),
    Row("write", "Write a new file of 4 KB", partial(write, 4096), CHANGES),
    Row("write-over", "Replace a file of 4 KB", partial(write, 4096, replacing=True), CHANGES),
    # Linux takes no argument over 128 KiB.
    Row("write-large", "Write a new file of 1 MB", partial(write, 1_000_000), CHANGES, without=CLI),
    Row("edit", "Edit a line in 4 KB", partial(edit, 4096), CHANGES),
    Row("edit-large", "Edit a line in 1 MB", partial(edit, 1_000_000), CHANGES),
    Row("move", "Move a file", move, {FILESYSTEM: None, DESKTOP: None}),
    Row("list", "List 400 files with sizes", partial(list_sizes, "small", 400), {FILESYSTEM: 3}),
    Row(
        "list-large",
        "List 5,000 files with sizes (ours shows the first 8 KB)",
        partial(list_sizes, "wide", 100),
        {FILESYSTEM: None},
        "large",
    ),
    Row("glob", "Glob in 400 files", partial(search, "small"), {FILESYSTEM: None, DESKTOP: None}),
    Row("glob-large", "Glob in 30,000 files", partial(search, "large"), {FILESYSTEM: 50, DESKTOP: None}, "large"),
    Row("glob-common", "Glob for 50 of the 9,000 `*.py` in 30,000 files", glob_common, {DESKTOP: None}, "large"),
    Row("search", "Text search in 400 files", partial(search, "small", by_text=True), {DESKTOP: 10}),
    Row("search-large", "Text search in 30,000 files", partial(search, "large", by_text=True), {DESKTOP: 10}, "large"),
    Row("count", "Count the types of 400 files", partial(count_types, "small"), {COMMANDS: None}),
    Row("count-large", "Count the types of 30,000 files", partial(count_types, "large"), {COMMANDS: None}, "large"),
    Row("glob-changed", "Glob in 30,000 files, every folder just changed", glob_changed, {FILESYSTEM: 50}, "large"),
    Row("time", "Time in a named zone", now, {"time": 3}),
    Row("echo", "`echo`, 20 ms between calls", echo, PACED, pause=0.02),
    Row("echo-burst", "`echo`, back to back", echo, {COMMANDS: 1, DESKTOP: 1}),
    Row("echo-large", "`echo`, 20 ms between calls, among 35,000 files", echo, PACED, "large", pause=0.02),
    Row("output", "A command that prints 590 KB (ours shows 8 KB)", long_output, {COMMANDS: None}),
    Row("job", "Start `cat`, send it a line, read it, stop it", job, {DESKTOP: None}, without=CLI),
    Row("web", "Web search, with a stand-in back end on loopback", search_web, {}, "web"),
    Row("start", "Start to first tool list", None, STARTS, "new", without=CLI),
)
