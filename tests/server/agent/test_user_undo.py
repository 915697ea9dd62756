import json
import os
import subprocess

import pytest

from tests.http_support import RawClient, audited
from tests.in_process import invoke
from tests.server.review.conftest import review_server


@pytest.fixture
def change_with_later_work(ws):
    (ws / "a.txt").write_text("first words\n")
    invoke("call", ws, "edit_file", "path=a.txt", "old=first", "new=second")
    (ws / "a.txt").write_text("third words\n")
    return audited(ws)[0]["undo"]


def test_an_undo_that_takes_nothing_back_is_logged_without_the_files_lines(ws, change_with_later_work):
    assert "third words" in invoke("undo", ws).stderr
    for option in ("--dry-run", "--rest", "--force"):
        invoke("undo", ws, option)
    _, conflict, nothing_else, forced = entries = audited(ws)
    assert [(entry["agent"], entry["tool"]) for entry in entries[1:]] == [("(user)", "undo")] * 3
    assert [entry["outcome"] for entry in (conflict, nothing_else, forced)] == ["failed", "failed", "ok"]
    assert f"change {change_with_later_work} would overwrite later work: a.txt" in conflict["status"]
    assert "words" not in json.dumps(entries)


def test_the_page_logs_it_in_the_same_way(ws, change_with_later_work):
    with review_server(ws, "--no-open") as url:
        base, secret = url.split("#")
        with RawClient(base, None, secret) as client:
            for dry_run in (True, False):
                client.fetch("POST", "/api/undo", json.dumps({"id": change_with_later_work, "dry_run": dry_run}))
    _, conflict = audited(ws)
    assert (conflict["tool"], conflict["outcome"], conflict["via"]) == ("undo", "failed", "review")


def test_the_command_that_takes_an_undo_back_needs_no_program_on_the_path(ws, change_with_later_work):
    command = invoke("undo", ws, "--force").stdout.rpartition("To take this back: ")[2]
    assert (ws / "a.txt").read_text() == "first words\n"
    subprocess.run(command.strip(), shell=True, env=os.environ | {"PATH": os.defpath}, check=True, capture_output=True)
    assert (ws / "a.txt").read_text() == "third words\n"
