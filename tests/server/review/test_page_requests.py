"""In a browser: all that an answer covers can be read, and the page says what the answer did."""

import json
import sys

import pytest

from tests.http_support import eventually
from tests.server.review.conftest import press
from tests.support import text_of
from tools.base.grant_store import Grant, GrantStore, Request

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")

CONFIRMED = {"require_confirmation": ["write_file", "edit_file", "run_command"]}


@pytest.fixture
def store(ws):
    return GrantStore(ws.resolve())


def lines(word, count):
    return "".join(f"{word} {number}\n" for number in range(count))


def test_a_confirmation_shows_all_that_it_approves(ws, page, serve, store):
    agent, card = serve(**CONFIRMED), page.locator(".request")
    package = json.dumps({f"key{number}": "safe" for number in range(300)})
    (ws / "package.json").write_text(package)
    for name in range(12):
        (ws / f"f{name}").write_text(lines("old", 45 if name == 0 else 1))

    def confirm(tool, selector, shown, **arguments):
        eventually(store.user_is_present)
        call = agent.start(tool, **arguments)
        expect(card.locator(selector)).to_have_text(shown)
        assert card.evaluate("card => [...card.querySelectorAll('*')].every(one => one.scrollTop == 0)")
        assert card.locator(".tried").evaluate("box => box.scrollHeight <= box.clientHeight + 1")
        press(card, "Allow one call")
        assert not call.result()["isError"]
        expect(card).to_have_count(0)

    edits = [{"path": f"f{name}", "old": "old", "new": "new", "replace_all": True} for name in range(12)]
    confirm("edit_file", ".plus", [*(f"+new {number}" for number in range(45)), *["+new 0"] * 11], edits=edits)
    expect(page.locator("#toast")).to_contain_text("The call is going ahead")
    assert (ws / "f11").read_text() == "new 0\n"
    changed = package.replace('3": "safe', '3": "evil', 1).replace('299": "safe', '299": "worse')
    confirm("write_file", ".plus mark", ["evil", "worse"], path="package.json", content=changed)
    assert (ws / "package.json").read_text() == changed
    script = [f"echo {number} >> ran" for number in range(11)]
    confirm("run_command", ".text", ["Run:", *script], command="\n".join(script))
    assert (ws / "ran").read_text().split()[-1] == "10"


def test_it_is_plain_when_there_is_more(ws, page, serve, store):
    agent, card = serve(**CONFIRMED), page.locator(".request")
    eventually(store.user_is_present)
    call = agent.start("write_file", path="long", content=lines("x" * 500, 500))
    expect(card).to_contain_text("102 more lines not shown yet")
    press(card, "Allow one call")
    expect(page.get_by_role("dialog")).to_contain_text("You have not seen 102 lines")
    press(page.get_by_role("dialog"), "Cancel")
    assert not (ws / "long").exists()
    press(card, "Show more lines")
    expect(card.locator(".plus").last).to_have_text(f"+{'x' * 500} 499")
    press(card, "Allow one call")
    assert not call.result()["isError"]


def test_a_late_approval_is_listed_and_a_denial_can_be_reconsidered(ws, browser, url, serve, store):
    agent, arguments = serve(**CONFIRMED), {"path": "a", "content": "one\n"}
    assert agent.call("write_file", **arguments)["isError"]
    with browser.new_context() as context:
        (page := context.new_page()).goto(url)
        card = page.locator(".request")
        expect(card.get_by_text("nothing runs until the agent repeats it")).to_be_visible()
        press(card, "Allow one call")
        expect(page.locator("#toast")).to_contain_text("Nothing has run yet")
        press(page.locator("#grants"), "Revoke one call of write_file")
        expect(page.locator("#toast")).to_contain_text("No longer allowed")
        assert (store.grants(), (ws / "a").exists()) == ([], False)

        call = agent.start("write_file", **arguments)
        press(card, "Deny")
        assert "declined" in text_of(call.result())
        press(page.locator("#denied"), "Reconsider one call of write_file")
        expect(card.locator(".plus")).to_have_text("+one")
        press(card, "Allow one call")
        expect(page.locator("#grants")).to_contain_text("not yet used")
        assert not agent.call("write_file", **arguments)["isError"]
        expect(page.locator("#grants li, #denied li")).to_have_count(0)
    assert (ws / "a").read_text() == "one\n"


def test_a_denied_command_is_shown_whole(page, serve, store):
    command = f"echo {'long ' * 30}\necho the end"
    agent = serve(unsandboxed="ask")
    eventually(store.user_is_present)
    call = agent.start("run_command", command=command, unsandboxed=True)
    press(page.locator(".request"), "Deny")
    assert call.result()["isError"]
    expect(page.locator("#denied pre")).to_have_text(command)


def test_a_host_that_the_settings_allow_is_not_called_ended(page, serve, store):
    serve(allow_hosts=["*.shop.test"]).call("list_files")
    store.grant(Grant("host", "api.shop.test", "ann"))
    press(page, "Revoke host")
    expect(page.locator("#toast")).to_contain_text("The settings of agent ann still allow it, through `allow_hosts`")
    expect(page.locator("#toast")).not_to_contain_text("No longer")
    store.add(Request("0123abcd", "ann", "host", "www.shop.test", "curl", str(store.folder), 0))
    press(page.locator(".request"), "Deny")
    expect(page.locator("#toast")).to_contain_text("Did not allow")
    expect(page.locator("#toast")).to_contain_text("still allow it")
    assert not store.grants()


def test_a_card_that_moves_under_the_pointer_takes_no_answer(ws, browser, url, serve, store):
    agent = serve()
    for name in (".mcp.json", "sub/.mcp.json"):
        agent.call("write_file", path=name, content="{}")
    with browser.new_context() as context:
        (page := context.new_page()).goto(url)
        expect(page.locator(".request .primary:not([aria-disabled])")).to_have_count(2)
        # The page clicks by itself, since a loaded machine could hold up a click of ours for too long.
        clicked = page.evaluate("""() => new Promise((resolve) => {
            const first = document.querySelector(".request .primary"), box = first.getBoundingClientRect();
            new MutationObserver(() => setTimeout(() => {
                const next = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
                next.click();
                resolve(next.textContent);
            }, 600)).observe(document.querySelector("#waiting ul"), {childList: true});
            first.click();
        })""")
        expect(page.locator(".request .primary")).to_be_enabled()
    assert (clicked, len(store.grants()), len(store.requests())) == ("Allow", 1, 1)


def test_requests_and_grants_are_near_however_far_the_page_is_scrolled(ws, page, serve, store):
    agent = serve()
    page.set_viewport_size({"width": 380, "height": 700})
    for number in range(30):
        agent.call("write_file", path=f"f{number}", content="x")
    for host in ("a.test", "b.test"):
        store.grant(Grant("host", host))
    expect(page.locator("li.event")).to_have_count(30)
    expect(page.locator("#grants li")).to_have_count(2)
    for key in ("Tab", "Tab", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#grants li")).to_have_count(1)
    expect(page.locator("#grants li")).to_be_focused()
    expect(page.locator(":focus")).to_be_in_viewport()
    assert [grant.value for grant in store.grants()] == ["b.test"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    call = agent.start("write_file", path=".mcp.json", content="{}")
    expect(page.get_by_role("button", name="1 waiting for you")).to_be_in_viewport()
    assert page.title().startswith("(1) Waiting for you")
    expect(page.locator("link[rel=icon]")).to_have_attribute("href", "/waiting.svg")
    press(page, "1 waiting for you")
    expect(page.locator(".request")).to_be_in_viewport()
    press(page.locator(".request"), "Deny")
    assert call.result()["isError"]


def test_a_page_in_the_background_sends_one_notification(page, serve):
    # A headless browser has no desktop to notify, and always has the focus.
    page.evaluate("""() => {
        document.hasFocus = () => false;
        window.sent = [];
        window.Notification = class { static permission = "granted"; constructor(title) { sent.push(title); } };
    }""")
    call = serve().start("write_file", path=".mcp.json", content="{}")
    press(page.locator(".request"), "Deny")
    assert call.result()["isError"]
    assert page.evaluate("sent") == ["Agent ann is waiting in ws"]
