"""The zip archive inside a modern Office file: its parts, the links between them, and a copy with some changed."""

import copy
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tools.base.limits import MIB
from tools.documents.wire import TOO_LARGE, UnreadableError

OPEN_XML = "http://schemas.openxmlformats.org"
RELATIONS = f"{OPEN_XML}/officeDocument/2006/relationships"
R = f"{{{RELATIONS}}}"
# What reading a missing or broken part raises.
DAMAGE = (ElementTree.ParseError, LookupError, ValueError, zipfile.BadZipFile, zlib.error, EOFError)

_UNPACKED_BYTES = 512 * MIB
_TREE_BYTES = 128 * MIB
# The "strict" variant of the format has the same elements under other namespaces.
_STRICT = re.compile(rb"""(?<==["'])http://purl\.oclc\.org/ooxml/(\w+)/(?=(?:main|math|relationships)["'])""")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _LocalNames(dict[str, str]):
    def __missing__(self, tag: str) -> str:
        if len(self) > 10_000:
            self.clear()
        name = self[tag] = tag.rpartition("}")[2]
        return name


# A tag without its namespace. A dictionary, since this is asked for every element.
LOCAL = _LocalNames()


class Link(NamedTuple):
    # The last word of its type, such as "styles".
    kind: str
    # A part's name, or an address outside the file.
    target: str


class Package:
    """Part names are matched without regard to case or percent-encoding, as the format asks."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._parts = {_key(part.filename): part for part in self._archive.infolist()}
        # Programs differ in which of the two they take.
        self.has_twin_parts = len(self._parts) < len(self._archive.infolist())
        self._links: dict[str, dict[str, Link]] = {}
        self._room = _UNPACKED_BYTES

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._parts

    def names(self) -> list[str]:
        return list(self._parts)

    def read(self, name: str) -> bytes:
        info = self._parts[_key(name)]
        self._room -= info.file_size
        if self._room < 0:
            raise UnreadableError(TOO_LARGE)
        with self._archive.open(info) as part:
            # Without a size, zipfile would inflate a part that lies about its own to the end.
            return part.read(info.file_size)

    def tree(self, name: str, unneeded: re.Pattern[bytes] | None = None) -> Element:
        xml = self.read(name)
        return parse(pruned(xml, unneeded) if unneeded else xml)

    def links(self, name: str) -> dict[str, Link]:
        """What the part `name` refers to, by the id of each link. The empty name stands for the package."""
        if name not in self._links:
            folder, listing, links = posixpath.dirname(name), links_part(name), {}
            for link in self.tree(listing) if listing in self else ():
                target = link.get("Target", "")
                if link.get("TargetMode") != "External":
                    target = posixpath.normpath(posixpath.join(f"/{folder}", target.replace("\\", "/"))).lstrip("/")
                links[link.get("Id", "")] = Link(link.get("Type", "").rpartition("/")[2], target)
            self._links[name] = links
        return self._links[name]

    def target(self, name: str, link: str | None) -> str:
        found = self.links(name).get(link or "")
        return found.target if found else ""

    def related(self, name: str, *kinds: str) -> list[str]:
        """The parts of these kinds that the part `name` refers to."""
        return [target for kind, target in self.links(name).values() if kind in kinds and target in self]

    def main_part(self) -> str:
        usual = ("word/document.xml", "xl/workbook.xml", "ppt/presentation.xml", "xl/workbook.bin")
        return next((name for name in (*self.related("", "officeDocument"), *usual) if name in self), "")

    def with_parts(self, changed: Mapping[str, bytes | None]) -> bytes:
        """A copy in which these parts are replaced, or removed for None. The others keep their bytes and order."""
        if any(name.startswith("_xmlsignatures/") for name in self._parts):
            raise UnreadableError("it is digitally signed, and any change would break the signature")
        if self.has_twin_parts:
            raise UnreadableError("it holds two parts of one name. Open it and save it again first")
        contents, packed = {_key(name): content for name, content in changed.items()}, io.BytesIO()
        self._room = _UNPACKED_BYTES
        with zipfile.ZipFile(packed, "w") as archive:
            archive.comment = self._archive.comment
            for key, info in self._parts.items():
                if (content := contents[key] if key in contents else self.read(info.filename)) is not None:
                    archive.writestr(copy.copy(info), content)
        return packed.getvalue()


def _key(name: str) -> str:
    return unquote(name).replace("\\", "/").lstrip("/").lower()


def links_part(name: str) -> str:
    folder, file = posixpath.split(name)
    return f"{folder}/_rels/{file}.rels".lstrip("/")


def pruned(xml: bytes, unneeded: re.Pattern[bytes]) -> bytes:
    """Most markup says nothing about the text, and removing it is quicker than parsing it."""
    # In a comment or a CDATA section, what looks like a tag is none.
    return xml if b"<!" in xml else unneeded.sub(b"", xml)


def whole_elements(*names: bytes) -> bytes:
    """A pattern for elements with all that they hold. They must be of kinds that never hold their like."""
    # Only an element that is never closed reaches the end. Taking it all keeps the search linear.
    return rb"<(%s)(?=[\s/>])[^<>]*+>(?:(?<=/>)|[^<]*+(?><(?!/\1\s*>)[^<]*+)*+(?:<[^>]*+>)?)" % b"|".join(names)


def parse(xml: bytes) -> Element:
    if len(xml) > _TREE_BYTES:
        raise UnreadableError(TOO_LARGE)
    if b"purl.oclc.org/ooxml" in xml[:4096]:
        xml = _STRICT.sub(rf"{OPEN_XML}/\1/2006/".encode(), xml)
    return ElementTree.fromstring(xml)


def is_utf8(xml: bytes) -> bool:
    declared = re.match(rb"""[^>]*encoding=["']([\w-]+)""", xml[:200])
    return b"\0" not in xml[:4] and (not declared or declared[1].lower() == b"utf-8")


def is_on(value: str | None) -> bool:
    return value in ("1", "true", "on")


def chosen(alternatives: Element) -> Element:
    """An AlternateContent element holds one thing in a newer form and then an older one. The newer says more."""
    return alternatives[0] if len(alternatives) else alternatives


def escaped(text: str) -> str:
    """For an element's text, or an attribute in double quotes."""
    if found := _NOT_IN_XML.search(text):
        raise UnreadableError(f"a document cannot hold the character U+{ord(found[0]):04X}. Leave it out")
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def new_package(main: str, parts: Mapping[str, tuple[str, str]], addresses: Mapping[str, str] | None = None) -> bytes:
    """`parts` gives each part's kind and XML. The main part links to the others, as r1, r2 and so on, in order."""
    family = "wordprocessingml" if main.startswith("word/") else "spreadsheetml"
    family = f"application/vnd.openxmlformats-officedocument.{family}"
    types = "".join(
        f'<Override PartName="/{name}" ContentType="{family}.{kind}+xml"/>' for name, (kind, _) in parts.items()
    )
    links = [
        f'<Relationship Id="r{number}" Type="{RELATIONS}/{parts[name][0]}" Target="{name.partition("/")[2]}"/>'
        for number, name in enumerate((name for name in parts if name != main), 1)
    ]
    links += [
        f'<Relationship Id="{link}" Type="{RELATIONS}/hyperlink" Target="{escaped(address)}" TargetMode="External"/>'
        for link, address in (addresses or {}).items()
    ]
    listing = f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships">{{}}</Relationships>'
    members = {
        "[Content_Types].xml": f'<Types xmlns="{OPEN_XML}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>',
        "_rels/.rels": listing.format(f'<Relationship Id="r1" Type="{RELATIONS}/officeDocument" Target="{main}"/>'),
        links_part(main): listing.format("".join(links)),
        **{name: xml for name, (_, xml) in parts.items()},
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, xml in members.items():
            declared = f'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n{xml}'
            archive.writestr(zipfile.ZipInfo(name), declared, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
