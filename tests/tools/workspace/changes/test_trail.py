import contextlib

import pytest

from tests.tools.workspace.changes.support import linux
from tools.shell.runner import trail

pytestmark = linux


@pytest.fixture
def ends(tmp_path, monkeypatch):
    monkeypatch.setattr(trail, "_FILE_BYTES", 100)
    path = str(tmp_path / "trail")
    with contextlib.closing(trail.TrailReader(lambda: path)) as reader:
        assert reader.read() is None
        yield trail.TrailWriter(path, ["/w"], ""), reader


def test_each_record_is_read_once_across_files(ends):
    writer, reader = ends
    for number in range(20):
        names = [f"/w/{number}\n\udce9", f"/w/node_modules-{number}"]
        for path in (*names, "/elsewhere", "/w/node_modules/a"):
            writer.opened(path)
        assert [record[2] for record in reader.read()] == names


def test_a_reader_that_falls_behind_says_so_and_goes_on(ends):
    writer, reader = ends
    assert reader.read() == []
    for number in range(20):
        writer.made(f"/w/{number}")
    assert reader.read() is None
    reader.read()
    writer.moved("/w/a", "/w/b")
    assert [record[::2] for record in reader.read()] == [("moved", "/w/b")]
