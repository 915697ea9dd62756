"""Random input for the parsers that face strangers: python -m tests.fuzz {proxy,archives,terminal} SECONDS [SEED]

Each round is made from its seed alone, so a finding can be repeated. Memory is capped, and a slow round is a finding.
"""

import asyncio
import contextlib
import io
import os
import random
import sys
import tarfile
import tempfile
import time
import warnings
import zipfile
from pathlib import Path

from tests.support import open_tools
from tests.tools.shell.network.test_messages import check_request
from tools.base.limits import MIB, READ_BYTES
from tools.shell.output.output import Output

MEMORY_BYTES = 4096 * MIB
SLOW_SECONDS = 5
SECRET = "QWERTY-0123456789-ZXCVB"

STEPS = ("a", "b.txt", "..", ".", "", "c:", "é", "图", " ", "x" * 300, "\x1b[2J", "a\nb", "in.zip", "*", "%2e%2e", "~")
DENIED = (".env", ".env.local", ".ENV")
OUTPUT = (
    *(
        b"\n",
        b"\r",
        b"\r\n",
        b"\b",
        b"\t",
        b"\0",
        b"\x07",
        b"\xff",
        b"\xe5\x9b",
        "é图🧮".encode(),
        b"text ",
        b"x" * 159,
    ),
    *(b"\x1b", b"\x1b[", b"\x1b]", b"\x1bP", b"\x1b\\", b"\x1b7", b"\x1b8", b"\x1bM", b"\x1bc", b"\x1b(B", b"\x9b"),
    *(b"\x1b[%b%c" % (count, end) for count in (b"", b"2", b"999999999", b"3;4", b";") for end in b"ABCDEFGHJKPXd@m"),
    b"\n\n" + SECRET.encode() + b"\n",
)


async def proxy(chance, tools):
    for _ in range(100):
        check_request(chance)


async def terminal(chance, tools):
    with tempfile.TemporaryDirectory() as folder:
        output = Output(Path(folder), lambda: [SECRET], has_terminal=chance.random() < 0.5)
        for is_last in [False] * chance.randrange(1, 6) + [True]:
            data = b"".join(chance.choices(OUTPUT, k=chance.randrange(40))) * chance.choice((1, 1, 1, 10, 200))
            output.finish() if is_last else output.feed(data)
            excerpt = output.take(3000)
            assert len((excerpt.text + excerpt.notice).encode()) <= 3000
            assert not {"\x1b", "\r", "\0", "\b", "\x9b"} & set(excerpt.text)
            assert SECRET not in excerpt.text + output.recent()


def _name(chance, last):
    steps = [*chance.choices(STEPS, k=chance.randrange(4)), last]
    return "".join(chance.choice("///\\") + step for step in steps)[chance.randrange(2) :]


def _archive(chance, depth):
    """Its suffix, its bytes, and paths that lead into it. Only members with denied names hold the secret."""
    members, paths = {}, []
    for _ in range(chance.randint(1, 5)):
        if depth and chance.random() < 0.2:
            suffix, content, inner = _archive(chance, depth - 1)
            name = _name(chance, f"in{suffix}")
            paths += [f"{name}/{path}" for path in inner]
        elif chance.random() < 0.4:
            name, content = _name(chance, chance.choice(DENIED)), f"KEY={SECRET}\n".encode()
        else:
            name, content = _name(chance, chance.choice(STEPS)), b"KEY=plain\n"
        members[name] = content
        paths.append(name)
    packed, suffix = io.BytesIO(), chance.choice((".zip", ".tar.gz"))
    if suffix == ".zip":
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return suffix, packed.getvalue(), paths


async def archives(chance, tools):
    suffix, data, paths = _archive(chance, 2)
    if chance.random() < 0.2:
        data = data[: chance.randrange(len(data))]
    folder = tools.agent.settings.roots[0]
    (file := folder / f"top{suffix}").write_bytes(data)
    asked = ["", *paths, *(path.replace("\\", "/").replace("../", "") for path in paths), _name(chance, ".env")]
    results = [await tools.read_file(path=f"{file.name}/{path}".removesuffix("/")) for path in asked]
    results.append(await tools.search_files(text="KEY", include_hidden=True))
    file.unlink()
    for result in results:
        said = result.text + result.notice
        assert SECRET not in said
        assert "fault in the server" not in said
        assert "\x1b" not in said, said
        assert len(said.encode()) <= READ_BYTES
    assert not list(folder.iterdir())


TARGETS = {target.__name__: target for target in (proxy, archives, terminal)}


async def run(target, seconds, first):
    end, seed, findings = time.monotonic() + seconds, first, 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
        (folder := Path(scratch, "ws")).mkdir()
        async with open_tools(folder) as tools:
            while time.monotonic() < end:
                began = time.process_time()
                try:
                    await target(random.Random(seed), tools)
                    assert time.process_time() - began < SLOW_SECONDS, "it was slow"
                except Exception as error:
                    findings += 1
                    print(f"seed {seed}: {error!r:.300}", flush=True)
                seed += 1
    print(f"{seed - first:,} rounds, {findings} findings")
    return findings


def main(name, seconds, seed="0"):
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    sys.exit(bool(asyncio.run(run(TARGETS[name], float(seconds), int(seed)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
