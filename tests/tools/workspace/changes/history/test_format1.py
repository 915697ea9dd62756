"""The history that release 1 stored opens whole, and its ids still undo."""

import hashlib
import json
import random

import pytest

from tests.in_process import invoke
from tests.support import open_tools
from tests.tools.workspace.undo.support import fill, history_of, tree, undo, undo_now
from tools.base.errors import ToolError
from tools.base.state import state_folder

pytestmark = pytest.mark.anyio


class OldServer:
    """Writes format 1, and makes the change too."""

    def __init__(self, ws):
        self.ws, self.state = ws.resolve(), state_folder(ws.resolve())
        self.index = self.state / "history" / "20270101T000000-000000.index"
        fill(self.index.parent, {self.index.name: "", "20270101T000000-000000.bytes": ""})

    def _add(self, name, mark, removed=b"", **fields):
        store = self.index.with_suffix(".bytes")
        change_id = f"{self.index.stat().st_size:012x}"
        line = {
            "format": 1,
            "id": change_id,
            "start": store.stat().st_size,
            "size": len(removed),
            "roots": [str(self.ws)],
        }
        line |= {"path": str(self.ws / name), "to": None, "before": None, "after": None, "head": 0, "tail": 0}
        line |= {"mode": 0o644, "made": 0, "undoes": None, **fields}
        with store.open("ab") as bytes_file, self.index.open("ab") as index:
            bytes_file.write(removed)
            index.write(f"\n{mark}{json.dumps(line)}".encode())
        return change_id

    def write(self, name, data, *, mark="+", lands=True, shared=0, **fields):
        file = self.ws / name
        old = file.read_bytes() if file.exists() else None
        if lands:
            fill(self.ws, {name: data})
        removed = (old or b"")[shared : len(old or b"") - shared]
        return self._add(
            name, mark, removed, before=digest(old), after=digest(data), head=shared, tail=shared, **fields
        )

    def move(self, name, to):
        content = digest((self.ws / name).read_bytes()) if (self.ws / name).is_file() else None
        (self.ws / name).rename(self.ws / to)
        return self._add(name, "+", to=str(self.ws / to), before=content, after=content)


def digest(data):
    return None if data is None else hashlib.sha256(data).hexdigest()[:32]


def test_every_kind_of_old_change_is_undone_in_turn(ws):
    edge = random.Random(0).randbytes(8192).hex().encode()
    fill(ws, {"a": "old", "large": edge + b"0" + edge})
    old, trees = OldServer(ws), []
    for change in (
        lambda: old.write("a", b"new"),
        lambda: old.write("d/e/f", b"made", made=2),
        *(
            lambda middle=middle: old.write("large", edge + middle + edge, shared=16384)
            for middle in (b"1", b"0", b"22")
        ),
        lambda: old.move("a", "b"),
        lambda: old.move("d", "moved"),
        lambda: old.write("b", b"killed after it landed", mark="?"),
    ):
        trees.append(tree(ws))
        change()
    old.write("b", b"failed", mark="-", lands=False)
    old.write("b", b"killed before it landed", mark="?", lands=False)
    with old.index.open("a") as index:
        index.write('\n?{"torn')
    end, undone = tree(ws), []
    for expected in reversed(trees):
        undone.append(undo_now(ws).undo_id)
        assert tree(ws) == expected
    with pytest.raises(ToolError, match="no change left"):
        undo_now(ws)
    for undo_id in reversed(undone):
        undo_now(ws, undo_id)
    assert tree(ws) == end
    undo_now(ws, since=0.0)
    assert tree(ws) == trees[0]


async def test_old_ids_and_agents_hold_beside_a_new_server(ws):
    fill(ws, {"a": "0\n"})
    old = OldServer(ws)
    first = old.write("a", b"1\n")
    mistake = old.write("a", b"mistake\n")
    old.write("a", b"1\n", undoes=mistake)
    logged = {"format": 1, "time": "2099-01-01T00:00:00.000Z", "agent": "coder", "tool": "write_file", "undo": first}
    fill(old.state, {"audit/00000001.jsonl": json.dumps(logged, separators=(",", ":")) + "\n"})
    async with open_tools(ws) as tools:
        await tools.edit_file(path="a", old="1", new="2")
        old.write("a", b"3\n")
    for expected in (b"2\n", b"1\n"):
        await undo(ws)
        assert (ws / "a").read_bytes() == expected
    assert "-0\n+1\n" in invoke("diff", ws, "--agent", "coder").stdout
    await undo(ws, first)
    assert (ws / "a").read_bytes() == b"0\n"
    with history_of(ws) as history:
        assert len(history.changes()) == 8
