"""The server's TLS certificate, which is renewed while the server runs."""

import logging
import os
import ssl
import sys
from collections.abc import Sequence
from pathlib import Path

import anyio
import anyio.to_thread

from server.settings.reload import Stamp, stamp_of
from tools.base.errors import SetupError
from tools.base.wording import plain

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class Certificate:
    """Listen with `context`, and run `follow`. Each handshake then gets the newest pair of files that could be loaded.

    Open connections keep the certificate that they started with, so a renewal drops nothing.
    """

    def __init__(self, chain: Path, private_key: Path | None, reachable: Sequence[Path]) -> None:
        """`reachable` holds the places that the settings open to agents. Raises SetupError."""
        self._chain, self._private_key, self._reachable = chain, private_key or chain, reachable
        self._applied = self._stamps()
        self._is_reload_due = False
        self.context = self._newest = self._load()
        # Loading new files into the context in use would leave it broken if the key did not match the certificate.
        self.context.sni_callback = self._choose

    def reload_soon(self) -> None:
        self._is_reload_due = True

    async def follow(self) -> None:
        """Until cancelled."""
        seen = self._applied
        # An agent could swap a chain in its workspace for one that no client trusts, so that one waits for SIGHUP.
        is_watched = not self._is_reachable(self._chain)
        while True:
            await anyio.sleep(_POLL_SECONDS)
            before, seen = seen, await anyio.to_thread.run_sync(self._stamps, abandon_on_cancel=True)
            # A renewal writes the two files one after the other, so both must have been still for a moment.
            if self._is_reload_due or (is_watched and seen == before and seen != self._applied):
                self._applied, self._is_reload_due = seen, False
                try:
                    self._newest = await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)
                    logger.warning("The certificate was reloaded.")
                except SetupError as error:
                    logger.warning("%s", plain(f"The earlier certificate stays in use. {error}"))

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, context: ssl.SSLContext) -> None:
        """OpenSSL calls this in every handshake, also when the client names no host."""
        connection.context = self._newest

    def _stamps(self) -> tuple[Stamp, Stamp]:
        return stamp_of(self._chain), stamp_of(self._private_key)

    def _is_reachable(self, file: Path) -> bool:
        real = Path(os.path.realpath(file))
        return any(real.is_relative_to(os.path.realpath(place)) for place in self._reachable)

    def _load(self) -> ssl.SSLContext:
        if self._is_reachable(self._private_key):
            raise SetupError(
                "The TLS private key is in a served folder, or under read_paths or write_paths, where agents could "
                "read it. Move it out."
            )
        if sys.platform != "win32":
            from tools.shell.access.places import is_in_readable_system_folder

            if is_in_readable_system_folder(os.path.realpath(self._private_key)):
                raise SetupError(
                    "The TLS private key is in a system folder that agents' commands can read. Move it to your home, "
                    "or to a folder in /etc that is closed to other users."
                )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would stop to ask for one.
            context.load_cert_chain(self._chain, self._private_key, password="")
        except OSError as error:
            raise SetupError(
                "--tls-cert and --tls-key must be a PEM certificate and its private key, with no password: "
                f"{error.strerror or error}."
            ) from None
        return context
