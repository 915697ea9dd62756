"""The zip archive inside a modern Office file, with parts that can be changed before it is converted."""

import io
import posixpath
import re
import zipfile
from xml.etree import ElementTree

from tools.base.limits import MIB
from tools.documents.wire import TOO_LARGE, UnreadableError

_UNPACKED_BYTES = 512 * MIB
_WITHOUT_TEXT = re.compile(r"/media/|/embeddings/|^Pictures/|/$")


class Package:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._changed: dict[str, bytes] = {}
        self._sizes = {
            part.filename: part.file_size
            for part in self._archive.infolist()
            if not _WITHOUT_TEXT.search(part.filename)
        }
        if self.size > _UNPACKED_BYTES:
            raise UnreadableError(TOO_LARGE)

    @property
    def size(self) -> int:
        """Unpacked, without pictures and attachments."""
        return sum(self._sizes.values())

    def __contains__(self, name: str) -> bool:
        return name in self._sizes

    def matching(self, pattern: str) -> list[str]:
        return sorted(name for name in self._sizes if re.fullmatch(pattern, name))

    def read(self, name: str) -> bytes:
        if name in self._changed:
            return self._changed[name]
        with self._archive.open(name) as part:
            # Without a size, zipfile would inflate a part that lies about its own to the end.
            return part.read(self._sizes[name])

    def tree(self, name: str) -> ElementTree.Element:
        return ElementTree.fromstring(self.read(name))

    def links(self, name: str) -> dict[str, str]:
        """The parts that the part `name` refers to, by the id of each link."""
        folder, file = posixpath.split(name)
        listing = f"{folder}/_rels/{file}.rels"
        return {
            link.get("Id", ""): posixpath.normpath(posixpath.join(f"/{folder}", link.get("Target", ""))).lstrip("/")
            for link in (self.tree(listing) if listing in self else ())
        }

    def linked(self, name: str, path: str) -> list[tuple[ElementTree.Element, str]]:
        """The elements at `path` in the part `name`, each with the part that it stands for."""
        links = self.links(name)
        return [
            (element, links.get(next((value for key, value in element.items() if key.endswith("}id")), ""), ""))
            for element in self.tree(name).findall(path)
        ]

    def replace(self, name: str, content: bytes) -> None:
        self._changed[name] = content

    def to_bytes(self) -> bytes:
        if not self._changed:
            return self._data
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name in self._sizes:
                archive.writestr(name, self.read(name))
        return packed.getvalue()
