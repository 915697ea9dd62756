"""What undo restores is what was there just before the command, or the command's result said that it cannot."""

import contextlib
import mmap
import os
import sqlite3
import subprocess
import sys
import time

import pytest

from tests.tools.workspace.undo.support import fill, posix, run, texts, undo
from tools.workspace.undo.undo import ConflictError

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("feed"), posix]

RUNS = int(os.environ.get("UNDO_DATABASE_RUNS", "2"))
# Each commit moves an amount between rows that lie far apart, so a copy that mixes two moments does not add up.
WRITER = """
import random, sqlite3, sys, time
sql = sqlite3.connect("app.db", isolation_level=None)
sql.executescript(f'''PRAGMA journal_mode = {sys.argv[1]}; PRAGMA wal_autocheckpoint = 50;
    CREATE TABLE t (id INTEGER PRIMARY KEY, amount, filler); CREATE INDEX amounts ON t (amount);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 17000)
    INSERT INTO t SELECT i, 0, randomblob(900) FROM n''')
print(flush=True)
while True:
    sql.execute("BEGIN")
    for amount in (1, -1) * 10:
        sql.execute("UPDATE t SET amount = amount + ? WHERE id = ?", (amount, random.randint(1, 17000)))
    sql.execute("COMMIT")
    time.sleep(float(sys.argv[2]))
"""


@pytest.mark.parametrize("number", range(RUNS))
@pytest.mark.parametrize("mode", ["delete", "wal"])
async def test_a_database_under_a_busy_writer_is_intact_or_said_to_be_lost(tools, ws, mode, number, record_property):
    pause = ("0.05", "0", "0.2", "0.01")[number % 4]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", WRITER, mode, pause], cwd=ws, **pipes) as writer:
        try:
            writer.stdout.readline()
            result = await run(tools, "rm -f app.db*")
        finally:
            writer.kill()
    # The writer may have begun one more journal after the removal.
    await undo(ws, result.undo_id, overwrite=True, rest=True)
    is_lost = "Cannot be undone: app.db" in result.notice
    record_property("lost", is_lost)
    if is_lost:
        assert not (ws / "app.db").exists()
        return
    with contextlib.closing(sqlite3.connect(ws / "app.db")) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert sql.execute("SELECT count(*), sum(amount) FROM t").fetchone() == (17000, 0)


async def test_a_log_does_not_go_back_without_its_database(tools, ws):
    fill(ws, {"app.db": "old", "app.db-wal": "old"})
    await run(tools, "echo new > app.db-wal")
    os.utime(ws / "app.db", (time.time() + 5,) * 2)
    with pytest.raises(ConflictError, match=r"app\.db has changed since"):
        await undo(ws, overwrite=True)


async def test_a_write_that_raises_no_event_is_saved_before_a_removal(tools, ws):
    fill(ws, {"linked": "old", "mapped": "old"})
    with (ws / "mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        time.sleep(0.05)
        await run(tools, "touch first")
        os.link(ws / "linked", ws.parent / "outside")
        (ws.parent / "outside").write_text("new")
        memory[:] = b"new"
        await run(tools, "rm linked mapped")
    await tools.undo()
    assert texts(ws) == {"first": "", "linked": "new", "mapped": "new"}
