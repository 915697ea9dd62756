"""A Word document's text as it is read, with the element that each character came from."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tools.documents.worker.office import runs
from tools.documents.worker.office.package import Package
from tools.documents.worker.office.word.fields import Field
from tools.documents.worker.office.word.reader import WordReader
from tools.documents.worker.office.word.styles import Look, W

_AS_READ = {"\xa0": " ", "\u2011": "-"}


class Source(NamedTuple):
    """An element that gives text: mostly a w:t, but also a tab or a symbol, or the paragraph of an empty cell."""

    element: Element
    text: str
    look: Look
    # The kinds of the fields whose result it is a part of.
    fields: tuple[str, ...]

    @property
    def takes_text(self) -> bool:
        is_literal = self.element.tag == f"{W}t" and len(self.element.text or "") == len(self.text)
        return not self.text or (is_literal and not self.look.font)


class Place(NamedTuple):
    source: int
    offset: int


class TracedText:
    def __init__(self, package: Package, main: str) -> None:
        self.sources: list[Source] = []
        reader = WordReader(package, main, package.tree(main), self._trace)
        pieces = runs.ANCHOR.split(reader.text())
        self.trees, self.items = reader.trees, reader.items
        self.text = "".join(pieces[::2])
        # Where in the text each source's first visible character is.
        self._anchors: list[tuple[int, int]] = []
        position = 0
        for before, number in zip(pieces[::2], pieces[1::2], strict=False):
            position += len(before)
            self._anchors.append((position, int(number)))
        self._parents: dict[Element, Element] = {}

    def _trace(self, element: Element, text: str, look: Look, fields: list[Field]) -> str:
        if not text and element.tag != f"{W}p":
            return ""
        self.sources.append(Source(element, text, look, tuple(field.kind for field in fields)))
        # After any spaces, so that the reader trims the text as it always does.
        words = text.lstrip()
        return (
            text if text and not words else text[: len(text) - len(words)] + runs.anchor(len(self.sources) - 1) + words
        )

    def ancestors(self, element: Element) -> Iterator[Element]:
        """From the nearest to the part's root."""
        if not self._parents:
            self._parents = {child: one for tree in self.trees.values() for one in tree.iter() for child in one}
        while element in self._parents:
            element = self._parents[element]
            yield element

    def paragraph_of(self, source: int) -> Element:
        element = self.sources[source].element
        return next((one for one in (element, *self.ancestors(element)) if one.tag == f"{W}p"), element)

    def places(self, start: int, end: int) -> tuple[dict[int, Place], dict[int, Place]]:
        """By position in the text, around this stretch: where its characters came from, and its empty cells.

        The marks that reading adds, such as a list's numbers, came from nowhere.
        """
        characters, cells = dict[int, Place](), dict[int, Place]()
        claimed = Place(-1, 0)
        first, last = bisect.bisect(self._anchors, (start, -1)), bisect.bisect(self._anchors, (end + 1, -1))
        for position, number in self._anchors[max(first - 1, 0) : last + 1]:
            text = self.sources[number].text
            if not text:
                cells[position] = Place(number, 0)
                continue
            offset = len(text) - len(text.lstrip())
            # A space before it may instead belong to a mark, if the source before has claimed its own.
            backwards = self._follow(position - 1, Place(number, offset - 1), -1)
            characters.update((at, place) for at, place in backwards if place > claimed)
            for at, claimed in self._follow(position, Place(number, offset), 1):
                characters[at] = claimed
        return characters, cells

    def _follow(self, position: int, start: Place, step: int) -> Iterator[tuple[int, Place]]:
        """Goes through one source, and on through the spaces of its neighbours, for as long as the text agrees."""
        number, offset = start
        while 0 <= position < len(self.text):
            if not 0 <= offset < len(self.sources[number].text):
                number += step
                if not 0 <= number < len(self.sources) or self.paragraph_of(number) is not self.paragraph_of(
                    start.source
                ):
                    return
                offset = 0 if step > 0 else len(self.sources[number].text) - 1
                continue
            character = self.sources[number].text[offset]
            if character != "\xad":
                position += character == "|" and self.text.startswith("\\|", position)
                is_own = number == start.source and step > 0
                if self.text[position] != _AS_READ.get(character, character) or not (is_own or character.isspace()):
                    return
                yield position, Place(number, offset)
                position += step
            offset += step
