"""A large file costs the history what changed in it."""

import io
import os
import random

import pytest

from tests.tools.workspace.undo.support import fill, history_of, posix, run, undo
from tools.base.limits import MIB
from tools.workspace.changes.history import pages

pytestmark = [pytest.mark.anyio, posix]


def used(ws):
    with history_of(ws) as history:
        return history.quota.used()


@pytest.mark.parametrize("seed", range(12))
def test_any_content_comes_back_from_any_base(seed):
    chance = random.Random(seed)
    base = chance.randbytes(chance.choice([0, 5, MIB, 2 * MIB + 7]))
    new = bytearray(base[: chance.randrange(3 * MIB)] + bytes(chance.choice([1, MIB])))
    for at in (chance.randrange(len(new)) for _ in range(5)):
        new[at : at + 5000] = chance.randbytes(5000)
    stored = io.BytesIO()
    assert pages.write(stored, [bytes(new[:9]), bytes(new[9:])], [base], 4 * MIB)
    stored.seek(0)
    assert b"".join(pages.read(stored, len(new), [base[:3], base[3:]])) == new


@pytest.mark.parametrize("command", ["echo {} >> big", "printf {} | dd of=big bs=1 seek={}00000 conv=notrunc"])
async def test_twenty_small_changes_take_about_one_copy_and_each_is_undone(tools, ws, command):
    fill(ws, {"big": os.urandom(5 * MIB)})
    versions = []
    for number in range(1, 21):
        versions.append(hash((ws / "big").read_bytes()))
        await run(tools, command.format(1000 + number, number))
    assert used(ws) < 6 * MIB
    for expected in reversed(versions):
        await undo(ws)
        assert hash((ws / "big").read_bytes()) == expected


async def test_sparse_files_stay_sparse_and_leave_room_for_others(tools, ws):
    with history_of(ws) as history:
        history.quota.set_cap(16 * MIB)
    for name in "abc":
        with (ws / name).open("wb") as file:
            file.truncate(40 * MIB)
            file.seek(20 * MIB)
            file.write(name.encode())
    await run(tools, "echo source > d")
    assert "Cannot" not in (await run(tools, "rm a b c d")).notice
    assert used(ws) < MIB
    await undo(ws)
    assert (ws / "b").read_bytes() == bytes(20 * MIB) + b"b" + bytes(20 * MIB - 1)
    assert (ws / "b").stat().st_blocks * 512 < MIB
