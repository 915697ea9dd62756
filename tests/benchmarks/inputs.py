"""The two workspaces, which are copies of real trees, and seeded text for the files that are read and written."""

import random
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cached_property
from pathlib import Path

from tests.benchmarks import peers

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
RIPGREP = Path(sys.executable).with_name("rg")
LISTED_FOLDER = "folder"
# All of them fit in one of our answers. With more, ours would stop early and ripgrep would not.
MOST_HITS = 30
_FUNCTION = re.compile(r"^\s*(?:def|fn|func|function) ([A-Za-z_]{12,})\(", re.MULTILINE)
_INSTALLED = ("__pycache__", "site-packages", ".git")


class Text:
    """ASCII lines that look like code."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self._words = [self.word(self.random.randint(3, 8)) for _ in range(500)]
        self._lines = [self._line() for _ in range(5000)]

    def word(self, length):
        return "".join(self.random.choices("abcdefghiklmnoprstuvw", k=length))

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
        return f'{"    " * self.random.randint(0, 3)}{name} = {function}({argument}, "{value}")\n'


class Tree:
    """A large tree to search. Plain ripgrep says what a search in it has to find."""

    def __init__(self, source, seed):
        self._source = source.resolve()
        self._random = random.Random(seed)

    @cached_property
    def workspace(self):
        """Slow to copy, and only read, so it is kept between runs."""

        def copy(folder):
            shutil.copytree(self._source, folder / "tree", symlinks=True, ignore=shutil.ignore_patterns(*_INSTALLED))
            # ripgrep follows .gitignore files only in a repository.
            git(folder / "tree", "init")

        return peers.cached("tree", [f"a copy of {self._source}"], copy) / "tree"

    @cached_property
    def files(self):
        return sorted(self._ripgrep("--files"))

    def rare_text(self, regex_of):
        """A regex made from the name of a random function, and the `path:line:` of each of its few hits."""
        for path in self._shuffled_sources():
            if names := _FUNCTION.findall((self.workspace / path).read_text("latin-1")):
                regex = regex_of(self._random.choice(names))
                if 0 < len(hits := self._ripgrep("-n", "-e", regex)) <= MOST_HITS:
                    return regex, [re.match(r".*?:\d+:", hit)[0] for hit in hits]
        sys.exit(f"{self._source} has no rare Python, JavaScript, Rust or Go function to search for.")

    def rare_glob(self):
        """A glob made from the name of a random file, and the few files that it matches."""
        for path in self._shuffled_sources():
            stem = Path(path).stem
            matches = [file for file in self.files if file.rpartition("/")[2].startswith(stem)]
            # Ours also lists folders, and ignores case. All of that has to fit in its answer too.
            similar = [file for file in self.files if f"/{stem.lower()}" in f"/{file.lower()}"]
            if len(stem) >= 8 and len(similar) <= MOST_HITS:
                return f"{stem}*", matches
        sys.exit(f"{self._source} has no rare Python, JavaScript, Rust or Go file to search for.")

    def describe(self):
        size = sum((self.workspace / file).stat().st_size for file in self.files)
        return f"{len(self.files):,} files, {size / 1e6:,.0f} MB"

    def _shuffled_sources(self):
        sources = [file for file in self.files if file.endswith((".py", ".js", ".rs", ".go"))]
        return self._random.sample(sources, len(sources))

    def _ripgrep(self, *arguments):
        options = {"cwd": self.workspace, "stdin": subprocess.DEVNULL, "encoding": "utf-8", "errors": "replace"}
        found = subprocess.run([RIPGREP, "--no-config", *arguments], stdout=subprocess.PIPE, check=False, **options)
        return found.stdout.split("\n")[:-1]


class Inputs:
    def __init__(self, seed, tree):
        self.text = Text(seed)
        self.tree = Tree(tree, seed)
        self.listed = [f"{self.text.word(4)}{number}.py" for number in range(400)]

    def project(self, scratch):
        """A git repository of this Python's standard library, without its tests, and a folder of 400 files."""
        left_out = shutil.ignore_patterns(*_INSTALLED, "test", "config-*", "lib-dynload")
        workspace = shutil.copytree(STANDARD_LIBRARY, scratch / "project", ignore=left_out)
        (workspace / LISTED_FOLDER).mkdir()
        for name in self.listed:
            content = self.text.of_size(self.text.random.randint(100, 8000))
            (workspace / LISTED_FOLDER / name).write_text(content, encoding="utf-8")
        commit_all(workspace)
        return workspace


def commit_all(folder):
    """Makes `folder` a repository with one commit, on the branch `work`."""
    git(folder, "init", "-b", "work")
    git(folder, "config", "user.name", "Benchmark")
    git(folder, "config", "user.email", "benchmark@example.org")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Import")


def git(folder, *arguments):
    env = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
    command = [peers.program("git"), "-C", folder, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
