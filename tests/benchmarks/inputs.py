"""Seeded inputs. The same seed gives the same files on every machine."""

import contextlib
import json
import random
import threading
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from tests.benchmarks import peers

FORMAT = 1
EXTENSIONS = ("py", "py", "py", "js", "js", "md", "txt", "c", "h", "json")
# How many files of a tree share one tag. All of them fit in one answer.
MATCHES = 20
LOG_LINES = 1_000_000


class File(NamedTuple):
    path: str
    size: int
    tag: str
    """Is in its name, and in capitals on one of its lines."""


class Text:
    """Lines that look like code. One in a hundred is not ASCII."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self._words = [self.word(self.random.randint(3, 8)) for _ in range(500)]
        self._lines = [self._line() for _ in range(5000)]

    def word(self, length):
        return "".join(self.random.choices("abcdefghiklmnoprstuvw", k=length))

    def words(self, count):
        return " ".join(self.random.choices(self._words, k=count))

    def of_size(self, size):
        """Whole lines, `size` characters in all."""
        text = ""
        while len(text) < size:
            text += "".join(self.random.choices(self._lines, k=size // 40 + 1))
        return text[: size - 2] + ".\n"

    def around(self, line, size):
        before = self.random.randrange(10, size - len(line) - 10)
        return self.of_size(before) + line + self.of_size(size - before - len(line))

    def _line(self):
        name, function, argument, value = self.random.choices(self._words, k=4)
        remark = "  # größer, 更大" if self.random.random() < 0.01 else ""
        return f'{"    " * self.random.randint(0, 3)}{name} = {function}({argument}, "{value}"){remark}\n'


class Tree:
    """`count` files of up to `largest` characters, in the folders that `folder_of` names."""

    def __init__(self, path, count, largest, seed, folder_of=lambda number: ""):
        self.path, self.count = path, count
        self._largest, self._seed, self._folder_of = largest, seed, folder_of

    @cached_property
    def files(self):
        text = Text(self._seed)
        tags = set()
        while len(tags) < self.count // MATCHES:
            tags.add(f"z{text.word(3)}")
        tagged = sorted(tags) * MATCHES
        text.random.shuffle(tagged)
        return [
            File(
                f"{self._folder_of(number)}{tag}{number}.{text.random.choice(EXTENSIONS)}",
                text.random.randint(100, self._largest),
                tag,
            )
            for number, tag in enumerate(tagged)
        ]

    def write(self, workspace):
        text = Text(self._seed)
        for file in self.files:
            path = workspace / self.path / file.path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.around(f"{file.tag.upper()} = 1\n", file.size), encoding="utf-8")


class Inputs:
    def __init__(self, seed):
        self.seed = seed
        self.text = Text(seed)
        self.small = Tree("folder", 400, 8000, seed)
        self.wide = Tree("wide", 5000, 500, seed)
        self.large = Tree("tree", 30_000, 4000, seed, lambda n: f"pkg{n // 1000}/mod{n // 100 % 10}/part{n // 25 % 4}/")

    def small_workspace(self, scratch):
        self.small.write(workspace := scratch / "workspace")
        return workspace

    def large_workspace(self):
        """Slow to make, and only read, so it is kept between runs."""

        def write(folder):
            self.large.write(folder / "workspace")
            self.wide.write(folder / "workspace")
            (folder / "workspace" / "big.log").write_text("".join(map(log_line, range(1, LOG_LINES + 1))))

        return peers.cached("inputs", [f"inputs of format {FORMAT}", f"seed {self.seed}"], write) / "workspace"


def log_line(number):
    return f"{number:07} INFO request served in {number * 7919 % 1000:03} ms by worker {number % 16:02}\n"


class _Searxng(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query)["q"][0]
        hits = [{"title": f"{query} {n}", "url": f"https://example.org/{n}", "content": query * 9} for n in range(20)]
        body = json.dumps({"query": query, "results": hits, "unresponsive_engines": []}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Requests are not news."""


@contextlib.contextmanager
def search_settings(folder):
    """A settings file whose search back end is a stand-in for SearXNG on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Searxng) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = folder / "settings.yaml"
        settings.write_text(json.dumps({"search": {"searxng_url": f"http://127.0.0.1:{server.server_port}"}}))
        try:
            yield settings
        finally:
            server.shutdown()
