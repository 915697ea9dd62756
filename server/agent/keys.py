"""Agents' bearer keys. Each is a file named after its hash, so minting and revoking need no lock.

`HASH.json` is the key's record. Revoking renames it to `HASH.revoked`, whose modification time says when that was.
The modification time of the empty file `HASH.used` is the key's last use.
"""

import contextlib
import hashlib
import json
import math
import os
import re
import secrets
import time
from pathlib import Path
from typing import NamedTuple

from tools.base.storage import agent_tag, write_private

# A server that knows only format 1 refuses these keys, where it would otherwise overlook their expiry.
FORMAT = 2
# The middle part is the same in all of one agent's keys, for a proxy to route by.
KEY_PATTERN = re.compile(rb"wt_[0-9a-f]{8}_[0-9a-f]{64}")
# A key that was cut short gives away nearly as much as a whole one.
KEY_START = re.compile(rb"wt_[0-9a-f]{8}_[0-9a-f]{1,64}")
_ID_CHARACTERS = 12


def digest_of(key: bytes) -> str:
    """A key is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key).hexdigest()


def id_of(digest: str) -> str:
    """A key's name in lists and in the log. It gives nothing of the key away."""
    return digest[:_ID_CHARACTERS]


class Key(NamedTuple):
    """What is stored of a key. Times are in seconds since the epoch, and `math.inf` means never."""

    digest: str
    agent: str
    created: float
    expires: float = math.inf
    revoked: float = math.inf

    @property
    def id(self) -> str:
        return id_of(self.digest)

    @property
    def is_revoked(self) -> bool:
        return self.revoked != math.inf

    @property
    def is_valid(self) -> bool:
        return not self.is_revoked and time.time() < self.expires


class Keys:
    """The keys of one served folder. Methods raise OSError."""

    def __init__(self, state: Path) -> None:
        self.folder = state / "keys"

    def mint(self, agent: str, expires: float | None = None) -> str:
        key = f"wt_{agent_tag(agent)}_{secrets.token_hex(32)}"
        record = {"format": FORMAT, "agent": agent, "created": time.time(), "expires": expires}
        write_private(self._path(digest_of(key.encode()), "json"), json.dumps(record))
        return key

    def revoke(self, agent: str) -> list[Key]:
        """End all of the agent's keys, and return them."""
        ended = [key for key in self.all() if key.agent == agent]
        for key in ended:
            self.revoke_one(key)
        return ended

    def revoke_one(self, key: Key) -> None:
        """It writes no data, so it also works on a full disk."""
        record, now = self._path(key.digest, "json"), time.time()
        with contextlib.suppress(FileNotFoundError):
            os.utime(record, (now, now))
            os.replace(record, self._path(key.digest, "revoked"))
        self._path(key.digest, "used").unlink(missing_ok=True)

    def all(self) -> list[Key]:
        """Those that are not revoked, expired ones included, oldest first."""
        names = os.listdir(self.folder) if self.folder.exists() else []
        found = (self._read(name.removesuffix(".json"), "json") for name in names if name.endswith(".json"))
        return sorted(filter(None, found), key=lambda key: (key.created, key.digest))

    def find(self, digest: str) -> Key | None:
        """Also finds a key that is revoked or expired."""
        return self._read(digest, "json") or self._read(digest, "revoked")

    def is_still_valid(self, key: Key) -> bool:
        """It opens nothing, so a shortage of descriptors does not look like revocation."""
        return key.is_valid and os.path.exists(self._path(key.digest, "json"))

    def note_use(self, key: Key, moment: float) -> None:
        (mark := self._path(key.digest, "used")).touch(0o600)
        os.utime(mark, (moment, moment))

    def last_use(self, key: Key) -> float | None:
        try:
            return self._path(key.digest, "used").stat().st_mtime
        except FileNotFoundError:
            return None

    def _read(self, digest: str, suffix: str) -> Key | None:
        path = self._path(digest, suffix)
        try:
            record, modified = json.loads(path.read_bytes()), path.stat().st_mtime
        except (FileNotFoundError, ValueError):
            return None
        revoked = modified if suffix == "revoked" else math.inf
        match record:
            case {"format": 1, "agent": str(agent)}:
                return Key(digest, agent, modified, math.inf, revoked)
            case {"format": 2, "agent": str(agent), "created": float(created), "expires": float() | None as expires}:
                return Key(digest, agent, created, math.inf if expires is None else expires, revoked)
        return None

    def _path(self, digest: str, suffix: str) -> Path:
        return self.folder / f"{digest}.{suffix}"
