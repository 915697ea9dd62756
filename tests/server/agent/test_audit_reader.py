"""Reading the log from its end."""

import contextlib
import itertools
import random

import pytest

from server.agent import audit_reader
from server.agent.audit import AuditLog, log_files
from server.agent.audit_reader import AuditReader, moment_of
from tests.in_process import invoke
from tools.base.state import state_folder


@pytest.mark.parametrize("seed", range(20))
def test_backwards_gives_what_forwards_gives_and_following_goes_on_from_there(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(audit_reader, "_BLOCK_BYTES", chance.choice([1, 7, 150, 4096]))
    with contextlib.closing(AuditLog(tmp_path, file_bytes=1500)) as log:
        for number in range(60):
            log.record(chance.choice("abc"), "read_file", "ok", 0, id=number, path="é" * chance.randrange(99))
            if chance.random() < 0.1:
                with chance.choice(log_files(tmp_path)).open("ab") as file:
                    file.write(chance.choice([b'{"format":1,"ti', b"\n", b"\0\0\n"]))
        forwards, backwards = AuditReader(tmp_path), AuditReader(tmp_path)
        found = list(backwards.newest_first())[::-1]
        assert list(map(moment_of, found)) == list(map(moment_of, forwards.new_entries()))
        assert (sorted(entry["id"] for entry in found), backwards.skipped) == (list(range(60)), forwards.skipped)
        follower = AuditReader(tmp_path)
        list(itertools.islice(follower.newest_first(), 2))
        log.record("a", "read_file", "ok", 0, id=60)
        assert [entry["id"] for entry in follower.new_entries()] == [60]


def test_the_last_lines_are_shown_without_reading_the_earlier_ones(ws):
    state = state_folder(ws.resolve())
    with contextlib.closing(AuditLog(state)) as log:
        for number in range(9):
            log.record("ann", "read_file", "ok", 0, path=f"f{number}")
            if number == 2:
                with log_files(state)[0].open("ab") as file:
                    file.write(b"damaged\n")
    last = invoke("log", ws, "-n", "2")
    assert ([line.split()[-1] for line in last.stdout.splitlines()], last.stderr) == (["f7", "f8"], "")
    assert "1 damaged line" in invoke("log", ws).stderr
