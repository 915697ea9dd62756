"""Takes a request to edit or create a document to the code for its format."""

import json

from tools.documents.wire import WHOLE, Message, UnreadableError
from tools.documents.worker.office.package import LOCAL, Package
from tools.documents.worker.office.read import refuse_encrypted, without_collecting

_OTHER_KIND = "only .docx, .xlsx and .xlsm documents can be edited. Ask the user to save it as one of those"


def edit(data: bytes, order: str) -> Message:
    """`order` is JSON with either `cells`, or `old`, `new` and `everywhere`."""
    refuse_encrypted(data)
    package = Package(data) if data.startswith(b"PK") else None
    if package is None or not (main := package.main_part()).lower().endswith(".xml"):
        raise UnreadableError(_OTHER_KIND)
    root, arguments = package.tree(main), json.loads(order)
    with without_collecting():
        match LOCAL[root.tag], "cells" in arguments:
            case "document", False:
                from tools.documents.worker.office.word.editor import replace_text

                data, matches, line, remark = replace_text(package, main, **arguments)
            case "workbook", True:
                from tools.documents.worker.office.sheets.editor import set_cells
                from tools.documents.worker.office.sheets.workbook import Workbook

                data, remark = set_cells(Workbook(package, main, root), arguments["cells"])
                matches, line = len(arguments["cells"]), 0
            case "document", True:
                raise UnreadableError("it is a Word document, which has no cells to set. Use old and new")
            case "workbook", False:
                raise UnreadableError('it is a workbook. In place of old and new, pass cells, as {"Sheet1!B2": 5}')
            case _:
                raise UnreadableError(_OTHER_KIND)
    return Message(WHOLE, json.dumps([matches, line, remark]), data)


def create(text: str, suffix: str) -> Message:
    if suffix == ".docx":
        from tools.documents.worker.office.word.creator import create_document

        data, remark = create_document(text)
    else:
        from tools.documents.worker.office.sheets.creator import create_workbook

        data, remark = create_workbook(text)
    return Message(WHOLE, remark, data)
