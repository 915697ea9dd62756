"""Loading a client's config, and replacing it in one step with a backup."""

import codecs
import contextlib
import itertools
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from server.installer.config_text import NotEditableError
from token_budget import BudgetError
from token_budget.client_configs import decode
from tools.base.errors import SetupError, ToolError, cause_of
from tools.base.private_folders import make_private
from tools.base.state import state_home
from tools.base.wording import readable, temporary_name
from tools.workspace.changes import writes
from tools.workspace.changes.locks import lock_paths
from tools.workspace.contents import files
from tools.workspace.paths.folder import Folder
from tools.workspace.paths.resolution import Location

# Configs hold other servers' keys.
_PRIVATE = 0o600


class ConfigFile:
    """The file that `path` leads to: a link on the way, as into a dotfiles repository, stays a link."""

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.realpath(path))
        self._old = None
        if os.path.lexists(self.path):
            with _located(self.path) as location:
                self._old = files.load(location)
        self.text = decode(self._old.data) if self._old else ""

    def save(self, text: str, backup: Path) -> Path | None:
        """Returns where the old content was kept: `backup`, or the first free name after it."""
        kept = None
        if self._old:
            if self._old.info.st_nlink > 1:
                raise NotEditableError("it has a second hard link, which would keep the old content")
            if not (self._old.info.st_mode & 0o200 and os.access(self.path, os.W_OK)):
                raise NotEditableError("it is read-only")
            names = itertools.chain([backup], (Path(f"{backup}.{number}") for number in itertools.count(2)))
            kept = next(name for name in names if not os.path.lexists(name))
            _store(kept, None, self._old.data)
        _store(self.path, self._old, self._encode(text))
        return kept

    def _encode(self, text: str) -> bytes:
        data = self._old.data if self._old else b""
        encoding = json.detect_encoding(data)
        if encoding not in ("utf-16", "utf-32"):
            return text.encode(encoding)
        # These two names stand for either byte order, and would write this machine's.
        order = "le" if data.startswith(codecs.BOM_LE) else "be"
        return f"\ufeff{text}".encode(f"{encoding}-{order}")


@contextlib.contextmanager
def editing(path: Path) -> Iterator[ConfigFile]:
    with lock_paths(state_home(), os.path.realpath(path)):
        yield ConfigFile(path)


@contextlib.contextmanager
def explained(path: Path, by_hand: str) -> Iterator[None]:
    """Turn a failure to read or edit the config at `path` into a sentence."""
    untouched = f"{path} was left as it is"
    try:
        yield
    except NotEditableError as error:
        raise ToolError(f"{untouched}, as {error}. {by_hand}") from None
    except BudgetError as error:
        raise SetupError(f"{untouched}: {readable(str(error))}. Mend it and try again.") from None
    except OSError as error:
        raise ToolError(f"{untouched}, as {cause_of(error)}.") from None


def _store(path: Path, old: files.LoadedFile | None, data: bytes) -> None:
    with _located(make_private(path.parent).resolve() / path.name) as location:
        writes.store(location, old, data, temporary_name(secrets.token_hex(4)), _PRIVATE)


def _located(path: Path) -> contextlib.closing[Location]:
    parent = str(path.parent)
    return contextlib.closing(
        Location(parent, [path.name], [Folder.open_root(parent, os.stat(parent))], None, str(path))
    )
