import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tools.base.errors import ToolError
from tools.workspace.contents import editing, notebooks

pytestmark = pytest.mark.anyio

PICTURE = {"output_type": "display_data", "data": {"image/png": "QUJD" * 9000}, "metadata": {}}
PRINTED = {"output_type": "stream", "name": "stdout", "text": ["10%\r100%\n", "\x1b[31mdone\x1b[0m\n"]}
CODE, PROSE = 'print("é")\nplot(1)', "# Title\nThe result"


def notebook(code=CODE, prose=PROSE, **layout):
    cells = [
        {"cell_type": "code", "metadata": {"source": 1.0}, "outputs": [PRINTED, PICTURE], "source": code},
        {"cell_type": "markdown", "metadata": {}, "source": prose},
    ]
    for cell in cells:
        cell["source"] = [line for line in cell["source"].replace("\n", "\n\0").split("\0") if line]
    layout = {"indent": 1, "ensure_ascii": False, **layout}
    return (json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, **layout) + "\n").encode()


def edited(data, old, new, everywhere=False):
    return notebooks.replace(editing.require_text("a.ipynb", data), old, new, everywhere).data


async def test_a_notebook_reads_and_is_searched_as_cells(tools, ws):
    (ws / "a.ipynb").write_bytes(notebook())
    result = await tools.read_file(path="a.ipynb")
    assert result.text == (
        f"--- Cell 1 (code) ---\n{CODE}\n--- Output ---\n100%\ndone\n[Picture: image/png] (page=1)\n"
        f"--- Cell 2 (markdown) ---\n{PROSE}\n"
    )
    assert "raw=true" in result.notice
    assert (await tools.read_file(path="a.ipynb", raw=True, limit=2)).text == '{\n "cells": [\n'
    assert (await tools.search_files(text='"é"|QUJD')).text == 'a.ipynb:2:print("é")'
    assert (await tools.read_file(path="a.ipynb", outline=True)).text == (
        '1-7 Cell 1 (code): print("é")\n8-10 Cell 2 (markdown): # Title\n'
    )


async def test_edit_file_takes_text_from_the_view(tools, ws):
    (ws / "a.ipynb").write_bytes(notebook())
    edits = [{"old": '"é")\nplot', "new": '"e")\ndraw'}, {"old": "The result", "new": "It"}]
    assert not (await tools.edit_file(path="a.ipynb", edits=edits)).failed
    assert (ws / "a.ipynb").read_bytes() == notebook('print("e")\ndraw(1)', "# Title\nIt")


async def test_the_view_is_not_written_back_over_the_notebook(tools, ws):
    (ws / "a.ipynb").write_bytes(notebook())
    view = (await tools.read_file(path="a.ipynb")).text
    assert (await tools.write_file(path="a.ipynb", content=view)).failed


async def test_a_broken_notebook_reads_raw(tools, ws):
    (ws / "a.ipynb").write_bytes(b'{\n<<<<<<< HEAD\n "cells": []\n')
    result = await tools.read_file(path="a.ipynb")
    assert "<<<<<<< HEAD" in result.text
    assert "not a valid notebook" in result.notice
    assert (await tools.search_files(text="HEAD")).text == "a.ipynb:2:<<<<<<< HEAD"


@pytest.mark.parametrize("layout", [{}, {"indent": 4}, {"indent": None}, {"ensure_ascii": True}])
@pytest.mark.parametrize(
    ("old", "new", "code", "prose"),
    [
        ('"é")\nplot', '"è")\n\tdraw', 'print("è")\n\tdraw(1)', PROSE),
        ("plot(1)\n", "plot(1)\nshow()\n", f"{CODE}\nshow()", PROSE),
        ("(code) ---\nprint", "(code) ---\nimport os\nprint", f"import os\n{CODE}", PROSE),
        ("1)\n--- Output ---\n", "2)\n--- Output ---\n", CODE.replace("1", "2"), PROSE),
        (PROSE, "", CODE, ""),
    ],
)
def test_text_from_the_view_changes_only_its_cell(layout, old, new, code, prose):
    assert edited(notebook(**layout), old, new) == notebook(code, prose, **layout)


def test_an_edit_may_span_cells():
    between = "\n--- Output ---\n100%\ndone\n[Picture: image/png] (page=1)\n--- Cell 2 (markdown) ---\n"
    after = notebook(CODE.replace("1", "2"), f"#{PROSE}")
    assert edited(notebook(), f"1){between}# T", f"2){between}## T") == after


def test_line_ends_and_a_bom_stay():
    def saved(data):
        return b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")

    assert edited(saved(notebook()), "The", "A\nThe") == saved(notebook(prose="# Title\nA\nThe result"))


@given(st.lists(st.text('ab"\\\né ', max_size=8), min_size=4, max_size=4))
def test_an_edit_equals_the_replacement_in_the_source(texts):
    before, old, after, new = texts
    old = f"<{old}>"
    assume(old != new)
    assert edited(notebook(before + old + after), old, new) == notebook(before + new + after)


def test_the_raw_json_can_be_edited_too():
    assert json.loads(edited(notebook(), '"nbformat_minor": 4', '"nbformat_minor": 5'))["nbformat_minor"] == 5


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"nbformat": 4,', '"nbformat": 4', "no valid notebook"),
        ("plot(1)\n--- Output ---\n100%", "plot(1)", "headings or outputs"),
        ("The result", "The result\n--- Cell 3 (code) ---\nx", "headings or outputs"),
        ("100%\ndone", "x", "headings or outputs"),
        ("t(", "x", "at lines 2, 3"),
        ("The rezult", "x", "line 10:\nThe result"),
    ],
)
def test_a_doubtful_edit_is_refused(old, new, said):
    with pytest.raises(ToolError, match=said):
        edited(notebook(), old, new)
