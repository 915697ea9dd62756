"""Checking each request's key, recording its use, logging failures, and noticing keys that end."""

import contextlib
import ipaddress
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread

from server.agent.audit import AuditLog
from server.agent.keys import KEY_PATTERN, Key, Keys, digest_of, id_of
from server.transports.http.exchange import Exchange, HttpError
from server.transports.http.listener import Listener
from tools.base.errors import cause_of
from tools.base.wording import STRANGER

WINDOW_SECONDS = 60
# In each window, so many different failures get a line, and as many again that involve a key which we once minted.
LINES_PER_WINDOW = 20
_CHALLENGE = (b"www-authenticate", b'Bearer realm="workspace-tools"')
_BAD_KEY = (b"www-authenticate", b'Bearer realm="workspace-tools", error="invalid_token"')
_WRONG = "The key is wrong, revoked, or was minted for another folder."


class EndedKey(NamedTuple):
    key: Key
    # Whether the agent had another valid key at that moment, as it does in a rotation.
    has_successor: bool


def refusal_of(key: Key) -> HttpError:
    """For a key that is no longer valid."""
    message = "The key was revoked." if key.is_revoked else "The key has expired. Ask the server's owner for a new one."
    return HttpError(401, message, _BAD_KEY)


class Authenticator:
    def __init__(self, state: Path, listener: Listener) -> None:
        self.keys, self.failures = Keys(state), FailureLog(state)
        self._listener = listener
        # By digest: the keys that were valid at the last sweep, and that this server has had to do with.
        self._valid: dict[str, Key] = {}
        self._unsaved_uses: dict[Key, float] = {}
        # Its own thread, so that neither busy agents nor a flood of wrong keys can delay a revocation.
        self._sweep_thread = anyio.CapacityLimiter(1)

    async def identify(self, exchange: Exchange) -> Key:
        """The request's valid key. Raises HttpError."""
        scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            self.note_failure(exchange, "no key")
            raise HttpError(401, "Send Authorization: Bearer KEY, with a key from `workspace-tools key`.", _CHALLENGE)
        digest = digest_of(token := token.strip())
        key = self._valid.get(digest) or await self._look_up(exchange, token, digest)
        self._unsaved_uses[key] = time.time()
        exchange.origin.update(self._address_of(exchange), key=key.id)
        return key

    async def _look_up(self, exchange: Exchange, token: bytes, digest: str) -> Key:
        if not KEY_PATTERN.fullmatch(token):
            # It may be a password for something else, so not even its hash is logged.
            self.note_failure(exchange, "malformed key")
            raise HttpError(401, _WRONG, _BAD_KEY)
        try:
            key = await anyio.to_thread.run_sync(self.keys.find, digest)
        except OSError as error:
            raise HttpError(503, f"The server cannot read its keys, as {cause_of(error)}.") from None
        if key is None:
            self.note_failure(exchange, "unknown key", key=id_of(digest))
            raise HttpError(401, _WRONG, _BAD_KEY)
        if not key.is_valid:
            self.note_failure(exchange, "revoked key" if key.is_revoked else "expired key", key=key.id, of=key.agent)
            raise refusal_of(key)
        self._valid[digest] = key
        return key

    def holds(self, key: Key) -> bool:
        """Whether the key was still valid at the last sweep."""
        return key.digest in self._valid

    def note_failure(self, exchange: Exchange, reason: str, **details: str) -> None:
        self.failures.add(reason=reason, **details, **self._address_of(exchange))

    def _address_of(self, exchange: Exchange) -> dict[str, str]:
        """Anybody can send X-Forwarded-For, so it counts only from a proxy, and never replaces the peer's address."""
        peer = exchange.peer
        if b"x-forwarded-for" in exchange.headers and self._listener.may_be_proxy(peer):
            # The proxy adds its own client at the end. An IPv6 zone is free text, and so is left out.
            last = exchange.header(b"x-forwarded-for").rpartition(",")[2].partition("%")[0].strip()
            with contextlib.suppress(ValueError):
                return {"peer": peer, "forwarded_for": str(ipaddress.ip_address(last))}
        return {"peer": peer}

    async def sweep(self) -> list[EndedKey]:
        """Save the keys' last uses, and forget the keys that were revoked or have expired."""
        self.failures.end_window_if_due()
        if not self._valid:
            return []
        uses, self._unsaved_uses = self._unsaved_uses, {}
        ended, others = await anyio.to_thread.run_sync(
            self._check, list(self._valid.values()), uses, abandon_on_cancel=True, limiter=self._sweep_thread
        )
        found = []
        for key in ended:
            del self._valid[key.digest]
            moment = min(key.expires, key.revoked)
            successors = {
                other.digest: other for other in others if other.agent == key.agent and other.created <= moment
            }
            # They are watched from now on, even if they are never used, since the agent's jobs now depend on them.
            self._valid |= successors
            found.append(EndedKey(key, bool(successors)))
        return found

    def _check(self, watched: list[Key], uses: dict[Key, float]) -> tuple[list[Key], list[Key]]:
        """Those of `watched` that have ended and, if there are any, all valid keys."""
        gone = [key for key in watched if not self.keys.is_still_valid(key)]
        self._save({key: moment for key, moment in uses.items() if key not in gone})
        # A record that was deleted, or cannot be read, counts as revoked before any other key was minted.
        try:
            ended = [self.keys.find(key.digest) or key._replace(revoked=0) for key in gone]
            return ended, [key for key in self.keys.all() if key.is_valid] if ended else []
        except OSError:
            return [key._replace(revoked=0) for key in gone], []

    def _save(self, uses: dict[Key, float]) -> None:
        for key, moment in uses.items():
            # A full disk must not lock the agents out.
            with contextlib.suppress(OSError):
                self.keys.note_use(key, moment)

    def close(self) -> None:
        self._save(self._unsaved_uses)
        self.failures.close()


class FailureLog:
    """Writes failed authentications to the audit log, in a bounded number of lines however many there are.

    A failure gets a line at once, unless it repeats one of this window or the window's lines are used up. Those
    without a line are counted, and the counts are written when the window ends.
    """

    def __init__(self, state: Path) -> None:
        self._audit = AuditLog(state)
        self._window_ends = 0.0
        # For each failure that has a line in this window, how often it came again.
        self._repeats: dict[tuple[tuple[str, str], ...], int] = {}
        # By whether the key is one of ours, so that a flood of guesses cannot hide the use of a revoked key.
        self._lines: Counter[bool] = Counter()
        self._others = 0
        # By reason, since the server started.
        self.totals: Counter[str] = Counter()

    def add(self, **details: str) -> None:
        self.end_window_if_due()
        self.totals[details["reason"]] += 1
        failure, is_ours = tuple(details.items()), "of" in details
        if failure in self._repeats:
            self._repeats[failure] += 1
        elif self._lines[is_ours] < LINES_PER_WINDOW:
            if not self._repeats:
                self._window_ends = time.monotonic() + WINDOW_SECONDS
            self._repeats[failure] = 0
            self._lines[is_ours] += 1
            self._write(**details)
        else:
            self._others += 1

    def end_window_if_due(self) -> None:
        if self._repeats and time.monotonic() >= self._window_ends:
            self._end_window()

    def close(self) -> None:
        self._end_window()
        self._audit.close()

    def _end_window(self) -> None:
        for failure, count in self._repeats.items():
            if count:
                self._write(**dict(failure), count=count)
        if self._others:
            self._write(reason="too many to list", count=self._others)
        self._repeats, self._lines, self._others = {}, Counter(), 0

    def _write(self, **details: str | int) -> None:
        # The request is refused either way, and `totals` still counts it.
        with contextlib.suppress(OSError):
            self._audit.record(STRANGER, "auth", "refused", 0, **details)
