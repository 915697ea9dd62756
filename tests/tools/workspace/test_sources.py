import bz2
import gzip
import io
import lzma
import random
import re
import struct
import tarfile
import zipfile

import pytest

from tests import samples
from tests.support import open_tools
from tests.tools.workspace.walking.trees import plant

pytestmark = pytest.mark.anyio

MEMBERS = {"src/a.py": b"one\nneedle\n", "notes.txt": "caf\u00e9 cr\u00e8me\n".encode("utf-16")}


def tar_of(members):
    """A member that is text, and not bytes, is a link to that name."""
    saved = io.BytesIO()
    with tarfile.open(fileobj=saved, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.LNKTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return saved.getvalue()


PACKERS = {
    "a.zip": samples.zip_of,
    "a.tar": tar_of,
    "a.tgz": lambda members: gzip.compress(tar_of(members)),
    "a.tar.bz2": lambda members: bz2.compress(tar_of(members)),
    "a.tar.xz": lambda members: lzma.compress(tar_of(members), preset=0),
}


@pytest.mark.parametrize("name", PACKERS)
async def test_an_archive_is_listed_read_and_searched(tools, ws, name):
    plant(ws, {name: PACKERS[name](MEMBERS)})
    listed = await tools.read_file(path=name)
    assert listed.text == "src/a.py 11 B\nnotes.txt 24 B\n"
    assert f"{name}/NAME" in listed.notice
    assert (await tools.read_file(path=f"{name}/src")).text == "src/a.py 11 B\n"
    assert (await tools.read_file(path=f"{ws}/{name}/src/a.py", offset=2)).text == "needle\n"
    assert (await tools.search_files(text="needle|crème", pattern=name)).text == (
        f"{name}/src/a.py:2:needle\n{name}/notes.txt:1:café crème"
    )
    assert (await tools.search_files(text="needle|crème", path=f"{name}/src")).text == f"{name}/src/a.py:2:needle"
    assert "was not found" in (await tools.read_file(path=f"{name}/b.py")).text
    assert "is a file, not a folder" in (await tools.read_file(path=f"{name}/notes.txt/x")).text
    assert [path.name for path in ws.iterdir()] == [name]


async def test_members_read_as_the_files_that_they_are(tools, ws):
    inner = {"a.pdf": samples.pdf("needle"), "b.png": samples.image(), "c.log.gz": gzip.compress(b"x\nneedle\n")}
    plant(ws, {"a.zip": samples.zip_of({"b.tar": tar_of(inner)})})
    assert (await tools.read_file(path="a.zip/b.tar/b.png")).image.media_type == "image/png"
    assert (await tools.read_file(path="a.zip/b.tar/c.log.gz")).text == "x\nneedle\n"
    found = await tools.search_files(text="needle", pattern="*.{zip,tgz,gz}")
    assert found.text == "a.zip/b.tar/a.pdf:2:needle\na.zip/b.tar/c.log.gz:2:needle"
    assert found.notice == "Left out: 1 binary."


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
async def test_a_denied_member_stays_denied(ws, name):
    secret = b"canary\n"
    members = {".env": secret, "app/.ENV": secret, "x\\.env": secret, "../../.env": secret, "p/keys/a.txt": secret}
    members |= {"in.zip": samples.zip_of({".env": secret}), "a.pem.gz": gzip.compress(secret), "ok": b"fine\n"}
    plant(
        ws,
        {
            name: PACKERS[name](members),
            "b.pem.gz": gzip.compress(secret),
            "l.tar": tar_of({".env": secret, "l": ".env"}),
        },
    )
    async with open_tools(ws, settings={"agent": {"safety": {"deny_paths": [".env", "/keys/", "*.pem"]}}}) as tools:
        inside = (".env", "app/.ENV", "x/.env", "p/keys/a.txt", "p/keys", "in.zip/.env", "a.pem.gz", "./app//.ENV")
        for path in ("b.pem.gz", *(f"{name}/{member}" for member in inside)):
            result = await tools.read_file(path=path)
            assert result.failed
            assert "deny_paths" in result.text
        assert (await tools.read_file(path="l.tar/l")).text == "Cannot read l.tar/l: it is a link."
        listed = await tools.read_file(path=name)
        assert [line.split()[0] for line in listed.text.splitlines()] == ["in.zip", "a.pem.gz", "ok"]
        found = await tools.search_files(text="canary", pattern="*.{zip,tgz,gz,tar}")
        assert found.text == ""
        assert "8 in deny_paths" in found.notice


async def test_names_that_lead_out_are_said_to_and_lead_nowhere(tools, ws):
    (ws.parent / "outside.txt").write_text("canary")
    plant(ws, {"a.zip": samples.zip_of({"../outside.txt": "packed", "/etc/x": "", "..": "", "two\nlines": ""})})
    listed = await tools.read_file(path="a.zip")
    assert listed.text == "outside.txt 6 B\netc/x 0 B\ntwo\\x0alines 0 B\n"
    assert "2 names with ../" in listed.notice
    assert (await tools.read_file(path="a.zip/outside.txt")).text == "packed"
    for path in ("a.zip/../outside.txt", "a.zip/../../outside.txt"):
        assert (await tools.read_file(path=path)).failed


async def test_fifty_archives_deep(tools, ws):
    data = samples.zip_of({"end.txt": "needle"})
    for _ in range(50):
        data = samples.zip_of({"z.zip": data})
    plant(ws, {"z.zip": data})
    assert (await tools.read_file(path="z.zip/z.zip")).text.startswith("z.zip ")
    assert "which is the limit" in (await tools.read_file(path="z.zip/" * 51 + "end.txt")).text
    assert "1 unreadable (z.zip/z.zip/" in (await tools.search_files(text="needle", pattern="*.{zip,tgz,gz}")).notice


async def test_an_archive_that_unpacks_to_100_gb(tools, ws):
    header = tarfile.TarInfo("huge.log")
    header.size = 10**11
    # Only its start is there, since no more than that may be read.
    start = gzip.compress(b"filler\n" * 2**20, 1) * 10
    plant(ws, {"a.tgz": gzip.compress(header.tobuf(tarfile.GNU_FORMAT)) + start, "b.gz": start})
    listed = await tools.read_file(path="a.tgz")
    assert listed.text == "huge.log 100.0 GB\n"
    assert "too large to go through" in listed.notice
    for path in ("a.tgz/huge.log", "b.gz"):
        result = await tools.read_file(path=path, limit=1)
        assert result.text == "filler\n"
        assert "the limit is 64 MiB" in result.notice
    assert (
        "2 only partly searched (a.tgz, b.gz)"
        in (await tools.search_files(text="needle", pattern="*.{zip,tgz,gz}")).notice
    )


async def test_a_locked_member_and_a_stream_that_is_cut_short(tools, ws):
    locked = bytearray(samples.zip_of({"a": "x"}))
    struct.pack_into("<H", locked, locked.index(zipfile.stringCentralDir) + 8, 1)
    lines = b"".join(b"%d\n" % number for number in range(50_000))
    plant(ws, {"a.zip": bytes(locked), "b.gz": gzip.compress(lines)[:-2000]})
    assert (await tools.read_file(path="a.zip/a")).text == "Cannot read a.zip/a: it is encrypted."
    cut = await tools.read_file(path="b.gz", limit=2)
    assert cut.text == "0\n1\n"
    assert "cut short" in cut.notice


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
async def test_any_damage_or_path_gives_a_result_or_a_sentence(tools, ws, name):
    chance, original = random.Random(1), PACKERS[name](MEMBERS)
    for _ in range(60):
        data = bytearray(original)
        for _ in range(chance.randint(0, 4)):
            data[chance.randrange(min(len(data), 2000))] = chance.randrange(256)
        plant(ws, {name: bytes(data)})
        steps = chance.choices(["src", "a.py", "..", ".", "", "notes.txt", "\\", "é"], k=chance.randint(0, 3))
        result = await tools.read_file(path="/".join([name, *steps]))
        assert re.search(f"{name}|is a folder|not found", result.text) if result.failed else any(result[:2])
