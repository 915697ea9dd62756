"""After any mix of changes, saves, undos and redos, `diff` and the page agree with the disk.

Every edit inserts a line that is unique, so the disk alone tells whether that edit stands.
"""

import contextlib
import os
import random

import anyio
import pytest

from server.review.desk import Desk
from server.review.query import Query
from tests.in_process import invoke
from tests.tools.workspace.undo.support import fill, history_of, posix, run, texts, undo
from tools.base.errors import ToolError
from tools.documents.converter import Converter

pytestmark = [pytest.mark.anyio, posix]

NAMES = ["a", "b", "d/c"]


class Story:
    def __init__(self, ws, tools, desk, seed):
        self.ws, self.tools, self.desk, self.chance = ws, tools, desk, random.Random(seed)
        # For each change, the line that it put in each file. None stands for a deletion.
        self.changes, self.undos, self.saved, self.jobs = {}, [], set(), 0

    def _pick(self, most):
        """Some files, each with one of its first lines, before which a new one goes."""
        names = sorted(texts(self.ws))
        names = self.chance.sample(names, min(len(names), self.chance.randint(1, most)))
        return {name: f"{name[-1]}{self.chance.randrange(8)}." for name in names}

    async def change(self, kind, line):
        places, before = self._pick(1 if kind == "rm" else 3), texts(self.ws)
        command = "; ".join(
            f'awk \'$0 == "{old}" {{print "{line}"}} 1\' {name} > t; mv t {name}' for name, old in places.items()
        )
        if not places:
            return
        if kind == "edit":
            edits = [{"path": name, "old": old, "new": f"{line}\n{old}"} for name, old in places.items()]
            result = await self.tools.edit_file(edits=edits)
        elif kind == "job":
            result = await run(self.tools, f"{command}; echo ready; exec sleep 100", background=True)
            while any(line not in (self.ws / name).read_text() for name in places):
                await anyio.sleep(0.01)
            self.jobs += 1
            stopped = await self.tools.manage_job(id=str(self.jobs), stop=True)
            result = stopped if stopped.undo_id else result
        else:
            result = await run(self.tools, f"rm {' '.join(places)}" if kind == "rm" else command)
        self.changes[result.undo_id] = dict.fromkeys(places, None if kind == "rm" else line)
        assert self._diff(result.undo_id) == lines_of(texts(self.ws), "+", before) | lines_of(
            before, "-", texts(self.ws)
        )

    def save(self, line):
        for name, old in self._pick(1).items():
            fill(self.ws, {name: texts(self.ws)[name].replace(old, f"{line}\n{old}")})
            self.saved.add(line)

    async def take_back(self, ids):
        chance, before = self.chance, texts(self.ws)
        standing = [one for one in ids if not all(file["undone"] for file in self._files(one))]
        if not standing:
            return
        options = chance.choice([{}, {}, {"rest": True}, {"overwrite": True}])
        paths = chance.sample(NAMES, chance.choice([0, 0, 1, 2]))
        try:
            undone = await undo(self.ws, chance.choice(standing), paths=paths, force=True, **options)
        except ToolError:
            assert texts(self.ws) == before
            return
        if undone.undo_id and chance.random() < 0.3:
            self.undos.append((await undo(self.ws, undone.undo_id)).undo_id)
            assert texts(self.ws) == before
        elif undone.undo_id:
            self.undos.append(undone.undo_id)

    def _files(self, change):
        return self.desk.actions["files"](Query(id=change))["files"]

    def _diff(self, *arguments):
        found, name = set(), ""
        for line in invoke("diff", self.ws, *arguments).stdout.splitlines():
            if line.startswith("diff --git"):
                name = line.rpartition(" b/")[2]
            elif line[0] in "+-" and not line.startswith(("+++", "---")):
                found.add((name, line))
        return found

    def check(self):
        disk, standing = texts(self.ws), set()
        rows = {
            item["change"]["id"]: item["change"]
            for item in self.desk.overview(Query(limit=200))["timeline"]
            if "change" in item
        }
        for change, lines in self.changes.items():
            undone = {file["name"]: file["undone"] for file in self._files(change)}
            assert undone.keys() == lines.keys()
            assert (rows[change]["undone"], rows[change]["undoneCount"]) == (all(undone.values()), sum(undone.values()))
            standing |= {(name, line) for name, line in lines.items() if not undone[name]}
        assert {name for name, line in standing if line is None} == set(NAMES) - disk.keys()
        on_disk = {(name, line) for name, line in lines_of(disk, "+", {}) if line.startswith("+agent")}
        assert {(name, f"+{line}") for name, line in standing if name in disk} == on_disk
        assert {one for one in self._diff("--agent", "default") if one[0] in disk} == on_disk
        assert {file["name"] for file in self.desk.actions["files"](Query())["files"]} == {name for name, _ in standing}
        with history_of(self.ws) as history:
            replaced = {step.before.digest for step in history.steps(history.changes()) if step.before}
            kept = "".join([*disk.values(), *(history.contents.read(digest).decode() for digest in replaced)])
        assert self.saved <= set(kept.splitlines())


def lines_of(files, sign, others):
    """The lines that `files` have and `others` lack."""
    return {
        (name, sign + line)
        for name, text in files.items()
        for line in set(text.splitlines()) - set(others.get(name, "").splitlines())
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", "3"))))
async def test_every_view_agrees_with_the_disk_and_no_save_is_lost(tools, ws, seed):
    fill(ws, {name: "".join(f"{name[-1]}{number}.\n" for number in range(8)) for name in NAMES})
    with history_of(ws) as history, contextlib.closing(Converter()) as converter:
        story = Story(ws, tools, Desk(ws.resolve(), history, converter), seed)
        for number in range(30):
            kind = story.chance.choice(
                ["edit", "edit", "command", "job", "rm", "save", "save", *["undo", "redo"] * 2, "undo"]
            )
            if kind == "save":
                story.save(f"user {number}")
            elif kind in ("undo", "redo"):
                await story.take_back(story.changes if kind == "undo" else story.undos)
            else:
                await story.change(kind, f"agent {number}")
            story.check()
