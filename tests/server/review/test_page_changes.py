"""In a browser: diffs show what changed, and undo does to the disk what the page says."""

import sys

import pytest

from server.agent.audit import log_files
from tests import samples
from tests.server.review.conftest import event, press
from tools.base.state import state_folder

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")


def names(ws):
    return sorted(path.name for path in ws.iterdir())


def opened(page, name):
    row = page.locator("#pile .files > li").filter(has=page.locator(".name", has_text=name))
    row.locator("details").evaluate("details => details.open = true")
    return row


def test_a_bulk_undo_takes_what_its_dialog_listed(ws, page, serve):
    code, desktop, dialog = serve("claude-code"), serve("claude-desktop"), page.get_by_role("dialog")
    code.call("write_file", path="a", content="a")
    desktop.call("write_file", path="theirs", content="t")
    code.call("write_file", path="b", content="b")
    for name in ("claude-code", "claude-desktop"):
        expect(page.get_by_role("button", name=f"Undo all of {name}")).to_be_visible()
    assert page.locator("li.event .agent").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")

    page.get_by_role("combobox", name="Agent").select_option("claude-code")
    expect(page.locator("li.event")).to_have_count(2)
    (row := event(page, "Created a")).locator("summary").first.click()
    press(row, "Undo everything since here")
    expect(dialog.locator("li .code")).to_have_text(["a", "b"])
    code.call("write_file", path="later", content="l")
    press(dialog, "Undo")
    expect(page.locator("#toast")).to_contain_text("removed a, b")
    assert names(ws) == ["later", "theirs"]


def test_every_view_follows_the_undo_of_one_file(ws, page, serve):
    serve().call("edit_file", edits=[{"path": name, "old": "1", "new": "2"} for name in filled(ws, "a", "b")])
    (row := event(page, "Changed a, b")).locator("summary").first.click()
    press(row, "Undo file a")
    expect(row.locator(".tag", has_text="undone")).to_have_text(["partly undone", "undone"])
    assert [(ws / name).read_text() for name in "ab"] == ["1\n", "2\n"]
    press(page, "By file")
    expect(page.locator("#pile .name")).to_have_text(["b"])
    expect(page.locator("#pile .totals")).to_have_text("1 file+1−1")
    press(page, "Undo all of ann")
    expect(page.get_by_role("dialog").locator("li .code")).to_have_text(["b"])
    press(page.get_by_role("dialog"), "Undo")
    expect(page.locator("#pile .name")).to_have_count(0)
    expect(page.get_by_role("button", name="Undo all of ann")).to_be_hidden()
    assert (ws / "b").read_text() == "1\n"


def test_an_open_change_stays_open_when_its_call_is_logged(ws, browser, serve, request):
    serve().call("write_file", path="a", content="1")
    [log] = log_files(state_folder(ws.resolve()))
    lines = log.read_bytes()
    log.write_bytes(b"")
    (row := event(request.getfixturevalue("page"), "Created a")).locator("summary").first.click()
    expect(row.locator(".tool")).to_have_text("change")
    log.write_bytes(lines)
    expect(row.locator(".tool")).to_have_text("write_file")
    expect(row.get_by_role("button", name="Undo file a")).to_be_visible()


def filled(ws, *files):
    for name in files:
        (ws / name).write_text("1\n")
    return files


def test_a_conflict_has_a_way_on(ws, page, serve):
    agent, dialog, rest = serve(), page.get_by_role("dialog"), "".join(f"{number}\n" for number in range(20))
    for name in ("merged", "clash"):
        (ws / name).write_text(f"old\n{rest}")
        agent.call("edit_file", path=name, old="old", new="new")
    (ws / "merged").write_text(f"new\n{rest}mine\n")
    (ws / "clash").write_text(f"mine\n{rest}")
    press(event(page, "Changed merged"), "Undo change")
    expect(page.locator("#toast")).to_contain_text("Later edits were kept in merged")
    assert (ws / "merged").read_text() == f"old\n{rest}mine\n"
    press(event(page, "Changed clash"), "Undo change")
    press(dialog, "Restore anyway")
    expect(page.locator("#toast")).to_contain_text("Later work was overwritten in clash")
    assert (ws / "clash").read_text() == f"old\n{rest}"
    press(page.locator("#toast"), "Redo")
    expect(event(page, "Redid earlier work")).to_be_visible()
    expect(page.locator("#toast")).to_contain_text("Redid")
    assert (ws / "clash").read_text() == f"mine\n{rest}"


def test_each_kind_of_change_has_a_diff_that_shows_it(ws, page, serve):
    table = "".join(f"{number},{'cell,' * 8}\n" for number in range(90_000))
    minified = "".join(f"var a{number}=1;" for number in range(5000))
    latin = "plain line\n" * 7000 + "Le café est très apprécié à Noël\n"
    versions = {
        "crlf": (b"a\r\nb\r\n", b"a\nb\n"),
        "latin": (latin.encode("cp1252"), latin.replace("café", "cafè").encode("cp1252")),
        "photo.png": (samples.image(), samples.image(32, 32, colour="blue")),
        "min.js": (minified.encode(), minified.replace("a2500=1", "a2500=7").encode()),
        "big.csv": (table.encode(), table.replace("\n5,", "\nfirst,").replace("\n89990,", "\nlast,").encode()),
        "terms.docx": (samples.docx("Payment is due in 30 days"), samples.docx("Payment is due in 60 days")),
    }
    (ws / "next").mkdir()
    for name, (old, new) in versions.items():
        (ws / name).write_bytes(old)
        (ws / "next" / name).write_bytes(new)
    for name in filled(ws, "old-name", "script"):
        (ws / name).chmod(0o644)
    serve().run("cp next/* .; mv old-name new-name; chmod 755 script")
    expect(event(page, "moved old-name to new-name")).to_be_visible()
    press(page, "By file")
    expect(page.locator("#pile .totals")).to_have_text("8 files+5−5")
    expect(opened(page, "crlf").locator(".diff-body")).to_have_text("Line ends change from 2 CRLF to 2 LF.")
    expect(opened(page, "latin").locator(".plus")).to_have_text("+Le cafè est très apprécié à Noël")
    expect(opened(page, "script")).to_contain_text("from 644 (-rw-r--r--) to 755")
    expect(opened(page, "min.js").locator("mark")).to_have_text(["1", "7"])
    expect(opened(page, "big.csv").locator(".plus mark")).to_have_text(["first", "last"])
    expect(opened(page, "terms.docx").locator("mark")).to_have_text(["30", "60"])
    for at, width in enumerate((64, 32)):
        expect(opened(page, "photo.png").locator("img").nth(at)).to_have_js_property("naturalWidth", width)
    press(opened(page, "old-name → new-name"), "Undo file")
    press(page.get_by_role("dialog"), "Undo")
    expect(page.locator("#pile .totals")).to_have_text("7 files+5−5")
    assert [name for name in names(ws) if "name" in name] == ["old-name"]


def test_a_deletion_says_how_much_went_and_what_cannot_come_back(ws, page, serve):
    for folder, count in (("src", 139), ("node_modules", 1)):
        (ws / folder).mkdir()
        filled(ws / folder, *map(str, range(count)))
    agent = serve()
    agent.run("rm -r src")
    agent.run("rm -r node_modules")
    expect(event(page, "rm -r node_modules")).to_contain_text("Cannot be undone: node_modules")
    press(event(page, "Deleted src/ (139 files)"), "Undo change")
    expect(page.locator("#toast")).to_contain_text("restored src/ (139 files)")
    assert len(names(ws / "src")) == 139
