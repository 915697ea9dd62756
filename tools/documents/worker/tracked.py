"""Shows tracked changes as proposed. Left alone, anydoc would give the text as if all had been accepted."""

import re

from tools.documents.worker.package import Package

NOTICE = "It has tracked changes that nobody has accepted, shown as [proposed insertion: …] and [proposed deletion: …]."

_INSERTION, _DELETION = b"[proposed insertion: ", b"[proposed deletion: "
_WORD_PARTS = r"word/(document|footnotes|endnotes|header|footer)\d*\.xml"
_WORD_CHANGE = re.compile(rb"<(/?)(\w+:|)(ins|del|moveTo|moveFrom)(?:\s[^<>]*?)?(/?)>")
_WORD_DELETED_TEXT = re.compile(rb"(</?(?:\w+:)?)delText\b")
_REGIONS = re.compile(rb"<text:tracked-changes\b[^<>]*(?<!/)>.*?</text:tracked-changes>", re.DOTALL)
_REGION = re.compile(
    rb'<text:changed-region\b[^<>]*?:id="([^"]*)"[^<>]*>\s*<text:([\w-]+)(.*?)</text:changed-r', re.DOTALL
)
_REGION_MARK = re.compile(rb'<text:change(-start|-end|)\s[^<>]*?change-id="([^"]*)"[^<>]*/>')
_CHANGE_INFO = re.compile(rb"^.*?</office:change-info>|<[^<>]*>", re.DOTALL)
_SPACING = re.compile(rb"</text:[ph]>|<text:(?:s|tab|line-break)\b[^<>]*>")
_RTF_GROUP = re.compile(rb"(?<!\\)\{((?:\\[a-z]+-?\d* ?|[\r\n])+)((?:[^{}\\]|\\.)*+)\}", re.DOTALL)
_RTF_CHANGE = re.compile(rb"\\(deleted|revised)(?![a-z0])1? ?")


def mark_changes(package: Package) -> bool:
    """Returns whether there were any."""
    found = False
    for name in package.matching(rf"{_WORD_PARTS}|content\.xml"):
        part = package.read(name)
        marked = _in_open_document(part) if name == "content.xml" else _in_word(part)
        if marked != part:
            package.replace(name, marked)
            found = found or _INSERTION in marked or _DELETION in marked
    return found


def mark_rtf_changes(data: bytes) -> bytes:
    def marked(group: re.Match[bytes]) -> bytes:
        if not (kinds := _RTF_CHANGE.findall(group[1])):
            return group[0]
        label = _DELETION if b"deleted" in kinds else _INSERTION
        return b"{%s{%s}%s]}" % (_RTF_CHANGE.sub(b"", group[1]), label, group[2])

    return _RTF_GROUP.sub(marked, data) if _RTF_CHANGE.search(data) else data


def _in_word(part: bytes) -> bytes:
    def marked(tag: re.Match[bytes]) -> bytes:
        is_end, prefix, kind, is_empty = tag.groups()
        if is_empty:
            # It marks a paragraph's end or a table's row, whose text has marks of its own.
            return b""
        label = b"]" if is_end else _INSERTION if kind in (b"ins", b"moveTo") else _DELETION
        return b'<%sr><%st xml:space="preserve">%s</%st></%sr>' % (prefix, prefix, label, prefix, prefix)

    return _WORD_DELETED_TEXT.sub(rb"\1t", _WORD_CHANGE.sub(marked, part))


def _in_open_document(part: bytes) -> bytes:
    """The changes are listed at the top, with any deleted text, and the body refers to them."""
    if not (listed := _REGIONS.search(part)):
        return part
    regions = {name: (kind, content) for name, kind, content in _REGION.findall(listed[0])}

    def marked(mark: re.Match[bytes]) -> bytes:
        kind, content = regions.get(mark[2], (b"", b""))
        if kind not in (b"insertion", b"deletion"):
            return b""
        label = _INSERTION if kind == b"insertion" else _DELETION
        if mark[1]:
            return label if mark[1] == b"-start" else b"]"
        return label + _CHANGE_INFO.sub(b"", _SPACING.sub(b" ", content)).strip() + b"]"

    return _REGION_MARK.sub(marked, part[: listed.start()] + part[listed.end() :])
