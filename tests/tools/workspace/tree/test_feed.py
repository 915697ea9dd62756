import contextlib
import os
import queue
import sys
import time

import pytest

from tools.workspace.tree import feed, inotify
from tools.workspace.tree.feed import Cursor, Event

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")


@pytest.fixture(params=[pytest.param("inotify", marks=linux_only), "scans"])
def cursor(request, monkeypatch):
    if request.param == "scans":
        monkeypatch.setattr(inotify, "share_of_watches", lambda: 0)
    with contextlib.closing(Cursor()) as cursor:
        yield cursor


def settle(cursor):
    """A scan reports a change again until it is a clock tick old."""
    while cursor.take():
        time.sleep(0.03)


def mentions(changed, folder, name):
    return str(folder) in changed and (changed[str(folder)] is None or name in changed[str(folder)])


def test_a_change_is_there_as_soon_as_it_is_made(cursor, tmp_path):
    cursor.watch(str(tmp_path), contents=True)
    for round_number in range(50):
        (tmp_path / "a").write_text(str(round_number % 10))
        assert mentions(cursor.take(), tmp_path, "a")
    (tmp_path / "a").unlink()
    assert mentions(cursor.take(), tmp_path, "a")


def test_a_write_names_only_its_file(cursor, tmp_path):
    for name in "abc":
        (tmp_path / name).write_text("1")
    cursor.watch(str(tmp_path), contents=True)
    settle(cursor)
    (tmp_path / "b").write_text("2")
    assert cursor.take() == {str(tmp_path): {"b"}}


def test_each_cursor_hears_what_it_asked_for(cursor, tmp_path):
    (tmp_path / "a").write_text("1")
    with contextlib.closing(Cursor()) as names_only:
        names_only.watch(str(tmp_path))
        cursor.watch(str(tmp_path), contents=True)
        settle(names_only)
        (tmp_path / "a").write_text("2")
        assert not names_only.take()
        (tmp_path / "b").write_text("2")
        assert mentions(cursor.take(), tmp_path, "a")
        assert mentions(names_only.take(), tmp_path, "b")
    (tmp_path / "c").write_text("2")
    assert mentions(cursor.take(), tmp_path, "c")
    cursor.forget(str(tmp_path))
    (tmp_path / "d").write_text("2")
    assert not cursor.take()


def test_a_folder_that_is_made_again_is_reported_whole(cursor, tmp_path):
    folder = tmp_path / "sub"
    folder.mkdir()
    cursor.watch(str(folder))
    settle(cursor)
    folder.rmdir()
    folder.mkdir()
    assert cursor.take() == {str(folder): None}
    cursor.watch(str(folder))
    (folder / "a").write_text("1")
    assert mentions(cursor.take(), folder, "a")


@linux_only
def test_events_arrive_unasked_and_can_be_dropped(tmp_path):
    heard = queue.Queue()
    with contextlib.closing(Cursor(lambda event: heard.put(event) or event.is_folder)) as cursor:
        cursor.watch(str(tmp_path))
        (tmp_path / "file").touch()
        assert heard.get(timeout=60) == Event(str(tmp_path), "file", False, is_naming=True)
        assert not cursor.has_events()
        (tmp_path / "folder").mkdir()
        assert cursor.take() == {str(tmp_path): {"folder"}}


@linux_only
def test_lost_events_report_every_folder(tmp_path):
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        limit = int(setting.read())
    if limit > 100_000:
        pytest.skip("the queue is too long to fill quickly")
    quiet = tmp_path / "quiet"
    quiet.mkdir()
    files = [tmp_path / "a", tmp_path / "b"]
    for file in files:
        file.touch()
    with contextlib.closing(Cursor()) as cursor:
        cursor.watch(str(tmp_path), contents=True)
        cursor.watch(str(quiet))
        with feed._lock:
            for number in range(limit + 2):
                os.utime(files[number % 2])
        assert cursor.take() == {str(tmp_path): None, str(quiet): None}


@linux_only
def test_folders_past_the_budget_are_scanned(tmp_path, monkeypatch):
    monkeypatch.setattr(inotify, "share_of_watches", lambda: 1)
    with contextlib.closing(Cursor()) as cursor:
        for name in "abc":
            (tmp_path / name).mkdir()
            cursor.watch(str(tmp_path / name))
        assert cursor.scanned >= 2
        (tmp_path / "c" / "new").touch()
        assert mentions(cursor.take(), tmp_path / "c", "new")
