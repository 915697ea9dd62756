"""Finds the cells of an .xlsx file whose conditional formats change what they say, and not only their colours.

The conditions are formulas, which the server does not work out. So these cells get a notice.
"""

import functools
import re

from tools.documents.worker.office.sheets.grid import NOT_APPLIED
from tools.documents.worker.office.sheets.workbook import Workbook, attributes

# Rules of Excel 2010 and later have a prefix, and hold their own formats and ranges.
_RULES = re.compile(r"<(\w+:|)conditionalFormatting\b([^>]*+)(?<!/)>(.*?)</\1conditionalFormatting", re.DOTALL)
_TELLING = re.compile(r"""<numFmt\s|<strike\b(?!\s+val=["'](?:0|false))|showValue=["'](?:0|false)""")
_RANGES_LISTED = 10


class Conditions:
    def __init__(self, workbook: Workbook) -> None:
        self._workbook = workbook
        self._ranges: dict[str, None] = {}

    def add(self, sheet: str, xml: str) -> None:
        start = max(xml.rfind("</sheetData"), 0)
        for _, options, rules in _RULES.findall(xml, start) if xml.find("conditionalFormatting", start) > 0 else ():
            if _TELLING.search(rules) or not self._telling.isdisjoint(re.findall(r"""dxfId=["'](\d+)""", rules)):
                places = " ".join([attributes(options).get("sqref", ""), *re.findall(r"sqref>([^<]*)</", rules)])
                self._ranges.update((f"{sheet[:31]}!{place[:21]}", None) for place in places.split())

    @functools.cached_property
    def _telling(self) -> set[str]:
        """The numbers of the formats that matter."""
        formats = self._workbook.conditional_formats()
        return {str(number) for number, markup in enumerate(formats) if _TELLING.search(markup)}

    def notices(self) -> list[str]:
        if not self._ranges:
            return []
        more = f" and {len(self._ranges) - _RANGES_LISTED:,} more" if len(self._ranges) > _RANGES_LISTED else ""
        return [f"{NOT_APPLIED}: {', '.join(list(self._ranges)[:_RANGES_LISTED])}{more}."]
