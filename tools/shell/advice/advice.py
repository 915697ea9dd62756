"""A sentence for the model on what the sandbox did, with the grant that would have allowed it."""

from typing import NamedTuple

from tools.base.grant_kinds import KindName
from tools.base.grant_store import own_program, shell_word
from tools.base.grants import Grants


class Advice(NamedTuple):
    sentence: str
    request: tuple[KindName, str] | None = None
    # Another grant that the user may prefer. It is named, and not requested.
    otherwise: tuple[KindName, str] | None = None
    # What the user is asked, where the command alone would not tell them.
    question: str = ""

    def worded(self, grants: Grants, tried: str) -> str:
        """Makes the request."""
        if not self.request:
            return self.sentence
        request = grants.request(
            *self.request, f"{self.question}\nThe last command: {tried}" if self.question else tried
        )
        if not self.otherwise or request.obstacle:
            return f"{self.sentence} {request.sentence}"
        command = f"{own_program()} allow {shell_word(request.folder)} {self.otherwise[0]} {shell_word(request.value)}"
        return f"{self.sentence} If programs can do without it, the user can run `{command}`. {request.sentence}"
