"""Changes to single elements of an XML part, which leave every other byte of it as it was."""

import re
from xml.etree.ElementTree import Element
from xml.parsers import expat

from tools.documents.wire import UnreadableError
from tools.documents.worker.office.package import is_utf8

_TAG = re.compile(rb"""<([\w.-]+:|)(?:[^>"']|"[^"]*"|'[^']*')*>""")


class Markup:
    def __init__(self, data: bytes, root: Element) -> None:
        """`root` is the tree that `data` was parsed to."""
        if not is_utf8(data) or b"<!DOCTYPE" in data:
            raise UnreadableError("its XML is in an unusual form. Open it and save it again first")
        self._data, self._changes = data, list[tuple[int, int, bytes]]()
        # Where each element's start tag and end tag begin.
        self._places: dict[Element, tuple[int, int]] = {}
        elements, open_ones, parser = root.iter(), list[tuple[Element, int]](), expat.ParserCreate()

        def end(_: str) -> None:
            element, start = open_ones.pop()
            self._places[element] = start, parser.CurrentByteIndex

        parser.StartElementHandler = lambda *_: open_ones.append((next(elements), parser.CurrentByteIndex))
        parser.EndElementHandler = end
        parser.Parse(data, True)

    def _start_tag(self, element: Element) -> re.Match[bytes]:
        tag = _TAG.match(self._data, self._places[element][0])
        assert tag
        return tag

    def _span(self, element: Element) -> tuple[int, int]:
        tag = self._start_tag(element)
        return tag.start(), tag.end() if tag[0].endswith(b"/>") else self._data.index(
            b">", self._places[element][1]
        ) + 1

    def prefix(self, element: Element) -> str:
        return self._start_tag(element)[1].decode()

    def source(self, element: Element | None) -> str:
        return "" if element is None else self._data[slice(*self._span(element))].decode()

    def replace(self, element: Element, xml: str) -> None:
        self._changes.append((*self._span(element), xml.encode()))

    def result(self) -> bytes:
        """A change inside an element that is itself replaced has no effect."""
        pieces, at = list[bytes](), 0
        for start, end, xml in sorted(self._changes, key=lambda change: (change[0], -change[1])):
            if start >= at:
                pieces += self._data[at:start], xml
                at = end
        return b"".join([*pieces, self._data[at:]])
