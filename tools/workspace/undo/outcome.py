"""The state in which an undo's plan leaves each step that it concerns."""

import os
from collections.abc import Sequence

from tools.workspace.changes.applying import paths_of
from tools.workspace.changes.history import states
from tools.workspace.changes.history.history import Change, History, Recorded
from tools.workspace.changes.history.states import State
from tools.workspace.changes.history.versions import Step
from tools.workspace.changes.plans import Plan


def new_states(
    history: History,
    changes: Sequence[Change],
    recorded: Sequence[Recorded],
    every_step: Sequence[Step],
    taken: Sequence[Step],
    plan: Plan,
) -> dict[int, State]:
    """By step number. `every_step` is `recorded` with folder moves put together, and `plan` is for those `taken`."""
    known, chosen, left = set(every_step), set(taken), plan.lost | plan.configs | plan.in_use
    moves = {path: step for step in every_step if step.source for path in (step.path, step.source)}
    found: dict[int, State] = {}
    for one in recorded:
        step = one.step if one.step in known else _move_of(one.step.path, moves)
        if step in chosen and step.path not in plan.blocked:
            found[one.number] = State.LEFT if step.path in left else State.UNDONE
    done = [one for one in recorded if found.get(one.number) == State.UNDONE]
    # A file that is restored anyway, or brought back, is whole as it was then, whatever later changes did to it.
    whole = plan.overwritten | {step.path for step in plan.steps if step.after and not (step.before or step.source)}
    first = {one.step.path: one for one in reversed(done) if one.step.path in whole}
    replaced = [one for path, one in first.items() if path in plan.overwritten or not one.step.after]
    with history.database.reading() as sql:
        for change in changes:
            if change.kind == "undo":
                found |= states.before(sql, change.number, paths_of(one.step for one in done))
        for one in replaced:
            found |= states.rewound(sql, one.step.path, one.number, one.change)
    return found


def _move_of(path: str, moves: dict[str, Step]) -> Step:
    """The move that stands for the steps on `path`."""
    while path not in moves and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return moves[path]
