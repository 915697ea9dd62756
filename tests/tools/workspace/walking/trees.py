"""Folders with given content, and the names in a result."""

import os
import re
import sys

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links, pipes or names")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a disk that takes any name, or /proc")


def plant(folder, files):
    """From {path: text or bytes}, or from paths alone. A path that ends in a slash is a folder."""
    for name in files:
        content = files[name] if isinstance(files, dict) else "x\n"
        path = folder / name
        os.makedirs(path if name.endswith("/") else path.parent, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def names(result):
    assert not result.failed, result.text
    return [re.sub(r" [\d.]+ [KMG]?B$", "", line) for line in result.text.splitlines()]


def file_names(result):
    return [name for name in names(result) if not name.endswith("/")]


def hit_paths(result):
    assert not result.failed, result.text
    return [line.split(":")[0] for line in result.text.splitlines()]


def size_of(result):
    return len(result.text.encode()) + len(result.notice.encode())
