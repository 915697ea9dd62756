"""What changes did to each file, in the format of `git diff`. Listing the files reads no content."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tools.base import hunks
from tools.base.encoding import encoding_of, is_binary
from tools.base.limits import KIB, WHOLE_FILE_BYTES
from tools.base.wording import readable_size
from tools.documents.converter import Converter, document_text
from tools.documents.kinds import DOCUMENT_SUFFIXES
from tools.workspace.changes import repositories
from tools.workspace.changes.disk import Disk
from tools.workspace.changes.history.contents import DamagedError, read_start, shared_ends
from tools.workspace.changes.history.history import Change, History
from tools.workspace.changes.history.states import State
from tools.workspace.changes.history.versions import (
    DENIED,
    HOLDS_SECRET,
    SECRET_ALIAS,
    Step,
    Version,
    identity_of,
    same,
    same_content,
)
from tools.workspace.tree.tree import Tree, is_placeholder, relative_to, shown_from
from tools.workspace.undo.selection import named_steps

Status = Literal["added", "deleted", "modified", "moved"]

_STRIDE = 64 * KIB
_ESCAPES = {'"': '\\"', "\\": "\\\\"}


class FileChange(NamedTuple):
    root: str
    step: Step
    # It has been taken back.
    undone: bool = False

    @property
    def path(self) -> str:
        """The real path, as `Selection.paths` takes it."""
        return self.step.path

    @property
    def shown(self) -> str:
        return shown_from(self.root, self.path) + ("/" if self.is_folder else "")

    @property
    def shown_source(self) -> str:
        """Where it was moved from."""
        return shown_from(self.root, self.step.source or self.path)

    @property
    def status(self) -> Status:
        if self.step.source:
            return "moved"
        return "added" if not self.step.before else "modified" if self.step.after else "deleted"

    @property
    def is_folder(self) -> bool:
        return all(version.is_folder for version in (self.step.before, self.step.after) if version)

    @property
    def is_document(self) -> bool:
        return os.path.splitext(self.path)[1].lower() in DOCUMENT_SUFFIXES

    @property
    def is_git(self) -> bool:
        """One of git's own files, such as a ref or the index."""
        return repositories.git_folder_of(self.path) is not None


class FileDiff(NamedTuple):
    # The hunks, without a header.
    text: str = ""
    # Why there are none, as in "binary".
    note: str = ""
    is_cut: bool = False
    # Lines. If the diff is cut, only those in `text`.
    added: int = 0
    removed: int = 0


def files_of(
    history: History, changes: Sequence[Change], paths: Sequence[str] = (), *, undone_too: bool = False
) -> list[FileChange]:
    """One for each file, unless somebody else changed it in between. Git's objects are left out.

    So are the files that have gone back, unless `undone_too` is set or the changes are wholly undone.
    """
    recorded, files = history.recorded(changes), list[FileChange]()
    for undone in (False, True) if undone_too or all(change.undone for change in changes) else (False,):
        steps = [one.step for one in recorded if (one.state == State.UNDONE) == undone]
        steps = named_steps(steps, changes, paths) if paths else steps
        files += [FileChange(changes[-1].roots[0], step, undone) for step in _folded(steps)]
    return sorted(files, key=lambda file: (file.is_git, file.path))


def _folded(steps: Sequence[Step]) -> list[Step]:
    folded: list[Step] = []
    last: dict[str, int] = {}
    for step in steps:
        at = last.get(step.path)
        if step.source:
            last.pop(step.source, None)
            last.pop(step.path, None)
            folded.append(step)
        elif at is not None and same_content(folded[at].after, step.before):
            folded[at] = folded[at]._replace(after=step.after)
        elif not repositories.is_object(step.path):
            last[step.path] = len(folded)
            folded.append(step)
    return [step for step in folded if not same(step.before, step.after)]


def without_comparing(file: FileChange) -> FileDiff | None:
    """The diff of a file whose contents need not, or may not, be read."""
    _, before, after, source = file.step
    versions = [version for version in (before, after) if version]
    if any(version.flags & (DENIED | SECRET_ALIAS) for version in versions):
        return FileDiff(note="denied, so never saved")
    if any(version.flags & HOLDS_SECRET for version in versions):
        return FileDiff(note="holds a secret, so never saved")
    if source or file.is_folder or same_content(before, after):
        return FileDiff(note="not covered" if any(version.is_opaque for version in versions) else "")
    if (size := max(version.size for version in versions)) > WHOLE_FILE_BYTES:
        return FileDiff(note=f"too large to compare, at {readable_size(size)}")
    return None


def diff_of(
    history: History,
    file: FileChange,
    max_bytes: int | None = None,
    *,
    exact: bool = False,
    converter: Converter | None = None,
) -> FileDiff:
    """With `max_bytes`, the text and the time spent comparing are bounded, however large the file.

    With `exact`, each character of the text stands for one byte of the file, as in Latin-1, so that it can be applied.
    With `converter`, documents are compared by their text. That diff has a note too, since it cannot be applied.
    """
    if settled := without_comparing(file):
        return settled
    _, before, after, _ = file.step
    versions = [version for version in (before, after) if version]
    try:
        is_document = converter and file.is_document
        if not is_document and any(_is_large_binary(history, version) for version in versions):
            return FileDiff(note="binary")
        new, old = (content_of(history, file, version) for version in (after, before))
    except DamagedError as error:
        return FileDiff(note=str(error))
    note = ""
    if converter and is_document:
        texts = [document_text(converter, file.shown, data) if data else "" for data in (old, new)]
        if None not in texts:
            note, (old, new) = "the document's text", ((text or "").encode() for text in texts)
    encodings = [encoding_of(data) for data in (old, new)]
    if any(map(is_binary, (old, new), encodings)):
        return FileDiff(note="binary")
    if any(encoding.unit > 1 for encoding in encodings):
        old, new = encodings[0].decode(old).encode(), encodings[1].decode(new).encode()
        encodings = [encoding_of(b"")] * 2
    skipped, old, new = _without_shared_ends(old, new)
    is_cut = max_bytes is not None and max(len(old), len(new)) > 8 * max_bytes
    if is_cut and max_bytes:
        old, new = old[: 8 * max_bytes], new[: 8 * max_bytes]
    codecs = ["latin-1" if exact else encoding.codec for encoding in encodings]
    sides = [hunks.split_lines(str(data, codec, "replace")) for data, codec in zip((old, new), codecs, strict=True)]
    diff = _collect(hunks.hunks(sides[0], sides[1], skipped, is_cut=is_cut), max_bytes, is_cut)
    return (
        diff._replace(note=note)
        if diff.text or is_cut or not (before and after)
        else FileDiff(note="the same text, in other bytes")
    )


def _collect(lines: Iterator[str], max_bytes: int | None, is_cut: bool) -> FileDiff:
    kept, size, signs = [], 0, {"+": 0, "-": 0, " ": 0, "@": 0}
    for line in lines:
        signs[line[0]] += 1
        size += len(line)
        if max_bytes is not None and size > max_bytes:
            kept.append(line[: max(len(line) - (size - max_bytes), 1)].rstrip("\n") + "\n")
            is_cut = True
            break
        kept.append(line)
    return FileDiff("".join(kept), "", is_cut, signs["+"], signs["-"])


def _is_large_binary(history: History, version: Version) -> bool:
    """Tells from the first bytes, which saves reading a folder of photos."""
    if version.size <= _STRIDE or not (version.digest and history.contents.has(version.digest)):
        return False
    with contextlib.closing(history.contents.unchecked_chunks(version.digest)) as chunks:
        start = next(chunks, b"")[:_STRIDE]
    return is_binary(start, encoding_of(start, whole=False))


def content_of(history: History, file: FileChange, version: Version | None) -> bytes:
    if version is None or version.is_folder:
        return b""
    if version.is_file and not (version.digest or version.is_opaque):
        # The copier has not come to it yet.
        with contextlib.suppress(OSError), Tree([file.root]) as tree, tree.open(file.path) as (descriptor, info):
            if identity_of(info) == version.identity and not is_placeholder(info):
                return read_start(descriptor, version.size)
    if version.digest and not history.has_content(version.digest):
        # Format 1 kept no new contents, but the file may still have the last of them.
        with contextlib.suppress(OSError), Tree([file.root]) as tree:
            disk = Disk(history, tree, [])
            if not version.inode and (now := disk.version(file.path, file.step)) and same_content(now, version):
                disk.save(file.path, now)
    if not (version.digest and history.has_content(version.digest)):
        raise DamagedError("its content was not kept")
    return history.contents.read(version.digest)


def _without_shared_ends(old: bytes, new: bytes) -> tuple[int, bytes, bytes]:
    """Cuts most of what a large file's versions share, but leaves context. Also gives the lines cut from the start."""
    head, tail = shared_ends(old, new)
    end = len(old) - tail
    for _ in range(hunks.CONTEXT + 1):
        head = old.rfind(b"\n", 0, max(head - 1, 0)) + 1
        end = old.find(b"\n", end) + 1 or len(old)
    return old.count(b"\n", 0, head), old[head:end], new[head : len(new) - (len(old) - end)]


def header_of(file: FileChange, diff: FileDiff) -> str:
    """Git's header, so that `git apply` and `patch -p1` take the diff."""
    path, before, after, source = file.step
    old, new = (relative_to(file.root, one).lstrip("/") for one in (source or path, path))
    lines = [f"diff --git {_quoted('a/' + old)} {_quoted('b/' + new)}"]
    if source:
        lines += [f"rename from {_quoted(old)}", f"rename to {_quoted(new)}"]
    elif before and after and _git_mode(before) != _git_mode(after):
        lines += [f"old mode {_git_mode(before)}", f"new mode {_git_mode(after)}"]
    elif not (before and after) and (version := before or after):
        lines.append(f"{'deleted' if before else 'new'} file mode {_git_mode(version)}")
    if diff.text:
        # A tab ends a name that holds a space.
        end = "\t" if " " in new else ""
        lines.append(f"--- {_quoted('a/' + old)}{end}" if before else "--- /dev/null")
        lines.append(f"+++ {_quoted('b/' + new)}{end}" if after else "+++ /dev/null")
    return "\n".join(lines) + "\n"


def has_header(file: FileChange, diff: FileDiff) -> bool:
    """False for what git's format cannot say, such as an empty folder or a change from mode 644 to 600."""
    _, before, after, source = file.step
    if file.is_folder or file.is_git or diff.note:
        return False
    if before and after and stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
        return bool(diff.text)
    return bool(diff.text or source or not (before and after) or _git_mode(before) != _git_mode(after))


def _git_mode(version: Version) -> str:
    return "120000" if stat.S_ISLNK(version.mode) else "100755" if version.mode & stat.S_IXUSR else "100644"


def _quoted(name: str) -> str:
    if name.isprintable() and not _ESCAPES.keys() & set(name):
        return name
    spelled = (
        _ESCAPES.get(chr(byte), chr(byte)) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in os.fsencode(name)
    )
    return f'"{"".join(spelled)}"'
