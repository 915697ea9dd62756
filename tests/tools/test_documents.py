"""Documents through the tools, with the confined worker."""

import base64
import json

import pytest

from server.agent.dispatch import Caller
from tests import samples
from tests.in_process import invoke
from tests.support import open_tools

pytestmark = pytest.mark.anyio


async def test_a_document_is_made_edited_compared_and_restored(ws):
    questions = []

    async def accept(question):
        questions.append(question)
        return "accepted"

    settings = {"agent": {"safety": {"require_confirmation": ["edit_file", "write_file"]}}}
    async with open_tools(ws, settings=settings) as tools:
        await tools.agent.call("write_file", {"path": "a.docx", "content": "# Fees\n\nNet **30** €"}, Caller(accept))
        before = (ws / "a.docx").read_bytes()
        result = await tools.agent.call("edit_file", {"path": "a.docx", "old": "t 30", "new": "t 45"}, Caller(accept))
        assert result.text == "Edited a.docx at line 3."
        assert "+# Fees" in questions[0]
        assert "-Net 30 €\n+Net 45 €" in questions[1]
        assert "-Net 30 €\n+Net 45 €" in (await tools.list_changes(id=result.undo_id)).text
        # As comments, since `patch` could not apply it.
        assert "# -Net 30 €\n# +Net 45 €" in invoke("diff", ws, result.undo_id).stdout
        await tools.agent.call("undo", {"id": result.undo_id}, Caller(accept))
        assert "-Net 45 €\n+Net 30 €" in questions[2]
    assert (ws / "a.docx").read_bytes() == before


async def test_the_question_about_a_forced_undo_shows_the_later_work_that_would_go(ws):
    questions = []

    async def accept(question):
        questions.append(question)
        return "accepted"

    (ws / "a.xlsx").write_bytes(samples.xlsx({"S": [[900]]}))
    async with open_tools(ws, settings={"agent": {"safety": {"require_confirmation": ["edit_file"]}}}) as tools:
        await tools.agent.call("edit_file", {"path": "a.xlsx", "cells": {"A1": 950}}, Caller(accept))
        (ws / "a.xlsx").write_bytes(samples.xlsx({"S": [[975]]}))
        await tools.agent.call("undo", {"force": True}, Caller(accept))
        assert "Restore a.xlsx (the document's text)" in questions[1]
        assert questions[1].endswith("-| 1 | 975 |\n+| 1 | 900 |")
        assert "| 1 | 900 |" in (await tools.read_file(path="a.xlsx")).text


async def test_cells(tools, ws):
    await tools.write_file(path="a.xlsx", content="\ufeffRent,900\n")
    result = await tools.edit_file(path="a.xlsx", cells={"Sheet1!B1": 950, "Sheet1!B2": {"formula": "B1*12"}})
    assert result.text.startswith("Edited a.xlsx in 2 cells.")
    assert "stored as text" in (await tools.edit_file(path="a.xlsx", cells='{"A2": "=1"}')).text
    text = (await tools.read_file(path="a.xlsx")).text
    assert text == "## Sheet1\n\n| Row | A | B |\n| 1 | Rent | 950 |\n| 2 | =1 | =B1*12 |\n"


async def test_a_refusal_changes_nothing(tools, ws):
    saved = {"a.docx": samples.docx("one"), "a.xlsx": samples.xlsx({"S": [[1]]}), "a.csv": b"1"}
    for name, data in saved.items():
        (ws / name).write_bytes(data)
    refusals = [
        ({"path": "a.docx", "edits": [{"old": "one", "new": "1"}, {"old": "two", "new": "2"}]}, "None of the 2"),
        ({"path": "a.docx", "cells": {"A1": 1}}, "Use old and new"),
        ({"path": "a.csv", "cells": {"A1": 1}}, "Use old and new"),
        ({"path": "a.xlsx", "old": "1", "new": "2"}, "pass cells"),
        ({"path": "a.xlsx", "old": "1", "new": "2", "cells": {"A1": 1}}, "without old"),
        ({"path": "a.xlsx", "cells": {"A1": 2, "A0": 1}}, "Cannot edit a.xlsx: 'A0' is not the address"),
    ]
    for arguments, cause in refusals:
        assert cause in (await tools.edit_file(**arguments)).text
    assert "Change it with edit_file" in (await tools.write_file(path="a.xlsx", content="1", append=True)).text
    assert {name: (ws / name).read_bytes() for name in saved} == saved


async def test_formats_that_are_not_read_say_what_would_work(tools, ws):
    (ws / "a.numbers").write_bytes(samples.zip_of({"Index/Document.iwa": "x", "preview.jpg": samples.image()}))
    (ws / "a.parquet").write_bytes(b"PAR1\x15\x04\x15\0PAR1")
    assert "export it as" in (await tools.read_file(path="a.numbers")).text
    assert (await tools.read_file(path="a.numbers/preview.jpg")).image
    assert "DuckDB" in (await tools.read_file(path="a.parquet")).text


async def test_a_notebooks_plot(tools, ws):
    plots = [samples.image(colour=colour) for colour in ("red", "blue")]
    outputs = [
        {"output_type": "display_data", "data": {"image/png": base64.b64encode(plot).decode()}} for plot in plots
    ]
    (ws / "a.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": "plot()", "outputs": outputs}]}))
    assert (await tools.read_file(path="a.ipynb")).text.endswith("[Picture: image/png] (page=2)\n")
    assert (await tools.read_file(path="a.ipynb", page=2)).image[0] == plots[1]
    assert "no picture 3" in (await tools.read_file(path="a.ipynb", page=3)).text


async def test_an_outlook_mail(tools, ws):
    def text(key, words):
        return {f"__substg1.0_{key}001F": words.encode("utf-16-le")}

    streams = {"__properties_version1.0": bytes(32), **text("0037", "Büro"), **text("1000", "See the bill")}
    streams["__attach_version1.0_#00000000"] = {**text("3707", "bill.txt"), "__substg1.0_37010102": b"Total 42"}
    (ws / "a.msg").write_bytes(samples.compound_file(streams))
    assert (await tools.read_file(path="a.msg")).text == "Subject: Büro\n[Attachment: bill.txt, 8 B]\n\nSee the bill\n"
    assert "a.msg/bill.txt:1:Total 42" in (await tools.search_files(text="Total")).text
