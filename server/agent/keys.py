"""Agents' bearer keys. Each is a file named after its hash, so minting and revoking need no lock."""

import hashlib
import json
import os
import re
import secrets
from pathlib import Path

from tools.base.storage import agent_tag, write_private

FORMAT = 1
# The middle part is the same in all of one agent's keys, for a proxy to route by.
KEY_PATTERN = re.compile(rb"wt_[0-9a-f]{8}_[0-9a-f]{64}")
# A key that was cut short gives away nearly as much as a whole one.
KEY_START = re.compile(rb"wt_[0-9a-f]{8}_[0-9a-f]{1,64}")


def digest_of(key: bytes) -> str:
    """A key is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key).hexdigest()


class Keys:
    def __init__(self, state: Path) -> None:
        self.folder = state / "keys"

    def mint(self, agent: str) -> str:
        key = f"wt_{agent_tag(agent)}_{secrets.token_hex(32)}"
        write_private(self._path(digest_of(key.encode())), json.dumps({"format": FORMAT, "agent": agent}))
        return key

    def revoke(self, agent: str) -> int:
        """Returns how many keys the agent had."""
        digests = self.digests_of(agent)
        for digest in digests:
            self._path(digest).unlink(missing_ok=True)
        return len(digests)

    def agents(self) -> list[str]:
        """Those that have a key."""
        return sorted({agent for path in self.folder.glob("*.json") if (agent := self.agent_of(path.stem))})

    def digests_of(self, agent: str) -> list[str]:
        names = os.listdir(self.folder) if self.folder.exists() else []
        return [digest for name in names if self.agent_of(digest := name.removesuffix(".json")) == agent]

    def standing(self, digests: list[str]) -> set[str]:
        """Those that are not revoked. It opens nothing, so a shortage of descriptors does not look like revocation."""
        return {digest for digest in digests if os.path.exists(self._path(digest))}

    def agent_of(self, digest: str) -> str | None:
        try:
            record = json.loads(self._path(digest).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        match record:
            case {"format": version, "agent": str(agent)} if version == FORMAT:
                return agent
        return None

    def _path(self, digest: str) -> Path:
        return self.folder / f"{digest}.json"
