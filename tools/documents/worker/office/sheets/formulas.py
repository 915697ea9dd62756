"""A formula as a person types it, checked and put in the form that a file stores.

Excel calls a whole workbook corrupt if one formula in it does not parse.
"""

import re
from collections.abc import Collection

from tools.documents.wire import UnreadableError
from tools.documents.worker.office.sheets.addresses import TERM
from tools.documents.worker.office.sheets.dependents import sheet_names

_LONGEST = 8192
# Functions that came after Excel 2007 are stored with a prefix.
_NEWER = re.compile(
    r"XLOOKUP|XMATCH|IFS|IFNA|SWITCH|XOR|CONCAT|TEXT(JOIN|BEFORE|AFTER)|M(AX|IN)IFS|DAYS|ISOWEEKNUM|ISFORMULA|FORMULATEXT"
    r"|NUMBERVALUE|UNIC(HAR|ODE)|SHEETS?|BIT(AND|OR|XOR|[LR]SHIFT)|RRI|PDURATION|ARABIC|BASE|DECIMAL|A?COTH?|CSCH?|SECH?"
    r"|COMBINA|PERMUTATIONA|GAMMA|GAUSS|PHI|(?!NETWORKDAYS|WORKDAY|ERROR|ISO|ECMA|_)\w+(\.\w+)+"
)
# These need more in the file than their text: a spill range, or names for their variables.
_DYNAMIC = re.compile(
    r"FILTER|SORT(BY)?|UNIQUE|SEQUENCE|RANDARRAY|LET|LAMBDA|TEXTSPLIT|[HV]STACK|TO(ROW|COL)|TAKE|DROP|EXPAND|MAP|SCAN"
    r"|REDUCE|BY(ROW|COL)|MAKEARRAY|CHOOSE(ROWS|COLS)|WRAP(ROWS|COLS)|(GROUP|PIVOT)BY"
)
_ARRAY = re.compile(r"\{-?x(?:[,;]-?x)*\}")
# With x for a value, f( for a function's start and + for an operator, each of these can stand for one value.
_VALUE = re.compile(r"f\([x,]*\)|\(x(?:,x)*\)|x[-+*]x|(?<![x)%])[-+]x|x%")


def stored_formula(typed: str, sheets: Collection[str], address: str) -> str:
    """`sheets` are the names in the workbook, in lower case."""

    def refusal(cause: str) -> UnreadableError:
        return UnreadableError(f"the formula for {address} {cause}")

    def stored(term: re.Match[str]) -> str:
        if term["sheet"] and not set(sheet_names(term["sheet"])) <= set(sheets):
            raise refusal(f"refers to {term['sheet'][:-1]}, which is not a sheet of this workbook")
        if "@" in (term["columns"] or ""):
            raise refusal("uses [@Name]. Write it as the file stores it: Table1[[#This Row],[Name]]")
        name = term["name"].upper() if term["call"] else ""
        if _DYNAMIC.fullmatch(name):
            raise refusal(f"uses {name}, which cannot be stored safely. Ask the user to enter it in Excel")
        return f"_xlfn.{name}(" if _NEWER.fullmatch(name) else term[0]

    text = typed.strip().removeprefix("=")
    if len(text) > _LONGEST:
        raise refusal(f"is over the limit of {_LONGEST:,} characters")
    result = TERM.sub(stored, text)
    shape = TERM.sub(lambda term: "f(" if term["call"] else "\0" if term["columns"] else "x", text)
    shape = re.sub(r"<=|>=|<>|[/^&<>=:]", "*", re.sub(r"\s", "", shape).replace("x\0", "x"))
    shape, changes = _ARRAY.sub("x", shape), 1
    while changes and "xx" not in shape:
        shape, changes = _VALUE.subn("x", shape)
    if shape != "x":
        raise refusal("does not parse. Check its brackets, quotes and operators, and part arguments with commas")
    return result
