"""What the page may send."""

import os
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, ConfigDict, Field

from tools.base.grant_kinds import Choice
from tools.workspace.undo.selection import Selection

Reply = dict[str, Any]

MOST_ROWS = 1000


class Query(BaseModel):
    """Each action reads the fields that it needs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # Of a request, a command, a result, a grant or a change.
    id: str | None = None
    agent: str | None = None
    # The id of the first change to include. Without it and without `id`, all changes are meant.
    since: str | None = None
    # As `files` gave them. A renamed file has two paths, of which the new one is first.
    paths: list[str] = []
    nth: int = Field(0, ge=0)
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=MOST_ROWS)
    search: str = ""
    changes_only: bool = False
    failures_only: bool = False
    # The page is on the screen, so somebody can answer.
    visible: bool = False
    # True for a plain yes, or one of the request's `further` choices.
    allow: bool | Choice = False
    dry_run: bool = False
    # From an earlier reply of `undo`. It keeps this undo to what that reply listed.
    listing: str = ""
    rest: bool = False
    configs: bool = False
    force: bool = False
    overwrite: bool = False

    @property
    def selection(self) -> Selection:
        paths = [os.fsdecode(unquote_to_bytes(path)) for path in self.paths]
        if self.id:
            return Selection(id=self.id, paths=paths)
        return Selection(agent=self.agent, since=self.since or 0.0, paths=paths)
