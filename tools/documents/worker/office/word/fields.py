"""Word's fields: an instruction, and usually the result that it last gave. Some are drawn without a stored result."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from tools.documents.worker.office import layout, runs, symbols
from tools.documents.worker.office.word.styles import VALUE, W, is_set

# These put nothing on the page, or only the number of a page.
_SILENT = frozenset(
    {"", "XE", "TC", "TA", "RD", "SET", "ASK", "ADVANCE", "PRIVATE", "PRINT", "ADDIN", "NEXT", "NEXTIF", "SKIPIF"}
    | {"PAGE", "NUMPAGES", "SECTIONPAGES", "HYPERLINK", "FORMTEXT", "SHAPE", "INCLUDEPICTURE", "EMBED"}
)
_WORDS = re.compile(r'"([^"]*)"|(\S+)')


@dataclass(slots=True)
class Field:
    instruction: str = ""
    # The ffData element of a form's field.
    form: Element | None = None
    # The runs of the paragraph in which its result starts, and how many came before it.
    line: list[runs.Run] | None = None
    start: int = 0

    @property
    def kind(self) -> str:
        return "".join(self.instruction.split()[:1]).upper()

    @property
    def address(self) -> str:
        """Where a link leads, if it is out of the document."""
        words = self._words()
        if self.kind != "HYPERLINK" or len(words) < 2 or words[1].startswith("\\"):
            return ""
        return words[1] + (f"#{place}" if (place := self._option("\\l")) else "")

    def drawn(self, has_result: bool) -> str:
        """What Word draws for it, besides a stored result."""
        if self.form is not None:
            if (box := self.form.find(f"{W}checkBox")) is not None:
                states = box.findall(f"{W}checked") or box.findall(f"{W}default")
                return runs.box(any(map(is_set, states)))
            if (choices := self.form.find(f"{W}ddList")) is not None and not has_result:
                picks = choices.findall(f"{W}result") or choices.findall(f"{W}default")
                at = int(picks[0].get(VALUE, 0)) if picks else 0
                return "".join(entry.get(VALUE, "") for entry in choices.findall(f"{W}listEntry")[at : at + 1])
        if has_result or self.kind in _SILENT:
            return ""
        words = self._words()
        if self.kind in ("MACROBUTTON", "GOTOBUTTON"):
            return " ".join(words[2:])
        if self.kind == "SYMBOL" and re.fullmatch(r"0x[\da-fA-F]{1,4}|\d{1,4}", code := "".join(words[1:2])):
            return symbols.symbol(chr(int(code, 16 if "x" in code else 10)), self._option("\\f"))
        return f"[field: {layout.one_line(self.instruction)}]"

    def _words(self) -> list[str]:
        return [quoted or bare for quoted, bare in _WORDS.findall(self.instruction)]

    def _option(self, switch: str) -> str:
        words = self._words()
        return words[words.index(switch) + 1] if switch in words[:-1] else ""
