"""The web page, in Chromium. With QUIRE_SCREENSHOTS set to a folder, images of it are left there."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import MODELS, PATIENCE, ROOT, Server
from needs import missing
from scripted import think

SIGN = ROOT / "tests/fixtures/sign.png"
WIDE, PHONE = {"width": 1200, "height": 720}, {"width": 360, "height": 680}
OWN_CELLS = "#map .cell:not(.rest)"
MARKDOWN = """# Ferries
Some **bold**, `code` and a [link](https://example.org/a).

1. One
2. Two

| Pier | Hour |
| --- | --- |
| North | 7 |

```python
print("a line of code that is far too long to fit on the narrow screen of a phone")
```"""

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("chromium is not installed; `make test-page` installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def visit(browser, server, **context):
    """The page, which must throw nothing, open no dialog and ask no other server for anything."""
    faults = []
    with browser.new_context(**{"viewport": WIDE} | context) as window:
        page = window.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((server.url, "data:")) or faults.append(request.url))
        page.goto(server.url)
        yield page
    assert not faults


def send(page, text):
    expect(page.locator("#model")).not_to_be_empty()
    page.locator("#draft").fill(text)
    page.keyboard.press("Enter")
    return page.locator(".message.assistant").last


def ask(page, text):
    reply = send(page, text)
    expect(reply.locator(".figures")).to_contain_text("reused")
    return reply


def limit_replies(page, tokens):
    page.click("#show-settings")
    page.fill("#max-tokens", str(tokens))
    page.fill("#temperature", "0")
    page.click("#show-settings")


def reused(reply):
    return tuple(map(int, re.search(r"(\d+)\sof\s(\d+)\sreused", reply.locator(".figures").inner_text()).groups()))


def photograph(page, name):
    if folder := os.environ.get("QUIRE_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def test_a_chat_with_a_image_fills_the_map_and_reuses_its_first_turn(browser):
    with Server(MODELS / "qwen3_5_vision") as server, visit(browser, server) as page:
        expect(page.locator("#map .cell.rest").first).to_be_visible()
        expect(page.locator(OWN_CELLS)).to_have_count(0)
        limit_replies(page, 8)
        with page.expect_file_chooser() as chooser:
            page.click("#attach")
        chooser.value.set_files(SIGN)
        expect(page.locator("#attachments img")).to_be_visible()
        cached, first_prompt = reused(ask(page, "What does it say?"))
        assert cached == 0
        expect(page.locator(".message.user img")).to_be_visible()
        for kind in ("full", "recurrent", "pictures"):
            expect(page.locator(f"#map .kind-{kind}.cached").first).to_be_visible()
        assert reused(ask(page, "And its colour?"))[0] > first_prompt / 2


def test_stop_ends_the_reply_on_the_server_and_the_chat_goes_on(browser, roomy):
    with Server(roomy) as server, visit(browser, server) as page:
        page.route("**/chat/completions", lambda route: route.continue_(post_data=never_ending(route.request)))
        reply = send(page, "Go on and on.")
        expect(page.locator("#counts")).to_contain_text("1 running")
        expect(page.locator("#map .held").first).to_be_visible()
        page.keyboard.press("Escape")
        expect(reply.locator(".figures")).to_contain_text("Stopped")
        server.wait_until_idle()
        expect(page.locator("#map .held")).to_have_count(0)
        page.unroute("**/chat/completions")
        limit_replies(page, 3)
        assert reused(ask(page, "Enough."))[0] > 0


def never_ending(request):
    return request.post_data_json | {"ignore_eos": True}


def test_markup_in_a_reply_or_a_message_is_text(browser, scripted):
    markup = '<script>alert(1)</script> <img src="x" onerror="alert(2)">'
    scripted.say(f"{think(markup)}{markup}\n\n[a](javascript:alert(3)) ![b](http://localhost:1/b.png)")
    with visit(browser, scripted) as page:
        expect(ask(page, markup).locator(".text")).to_contain_text(markup)
        expect(page.locator(".message.user .text")).to_have_text(markup)
        assert page.locator("#messages :is(script, img, a[href^=javascript])").count() == 0


@pytest.mark.parametrize(("viewport", "scheme"), [(WIDE, "light"), (PHONE, "dark")], ids=["wide", "phone"])
def test_markdown_is_drawn_and_thinking_is_folded(browser, scripted, viewport, scheme):
    scripted.say(think("Let me see.") + MARKDOWN)
    with visit(browser, scripted, viewport=viewport, color_scheme=scheme) as page:
        reply = ask(page, "When do the ferries go?")
        for selector, text in {"strong": "bold", "ol li >> nth=1": "Two", "td >> nth=0": "North", "a": "link"}.items():
            expect(reply.locator(selector)).to_have_text(text)
        photograph(page, f"chat-{scheme}")
        expect(reply.get_by_text("Let me see.")).to_be_hidden()
        reply.get_by_text("Thinking").press("Enter")
        expect(reply.get_by_text("Let me see.")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        if viewport == PHONE:
            expect(page.locator("#map")).to_be_hidden()
            page.get_by_role("button", name="Cache").click()
        expect(page.locator("#map")).to_be_visible()
        photograph(page, f"cache-{scheme}")


def test_an_edit_replaces_what_followed_and_a_regenerated_reply_reuses_its_prompt(browser, scripted):
    scripted.script({"apples": think("a") + "Red.", "pears": think("b") + "Green.", "plums": think("c") + "Blue."})
    with visit(browser, scripted) as page:
        ask(page, "apples")
        ask(page, "pears")
        page.get_by_role("button", name="Edit").first.click()
        page.get_by_label("Edited message").fill("plums")
        page.keyboard.press("Enter")
        expect(page.locator(".message .text")).to_have_text(["plums", "Blue."])
        scripted.say(think("d") + "Purple.")
        page.get_by_role("button", name="Regenerate").click()
        expect(page.locator(".message .text")).to_have_text(["plums", "Purple."])
        expect(page.locator(".figures")).to_contain_text("reused")
        cached, prompt = reused(page.locator(".message.assistant"))
        assert cached == prompt - 1


def test_a_key_is_asked_for_and_a_tenant_sees_only_its_own(browser):
    def enter(page, key):
        page.fill("#key", key)
        page.keyboard.press("Enter")

    with (
        Server(MODELS / "llama", "--api-key", "ann", "--api-key", "bob") as server,
        visit(browser, server) as anns,
        visit(browser, server) as bobs,
    ):
        enter(anns, "wrong")
        expect(anns.locator("#key-problem")).not_to_be_empty()
        enter(anns, "ann")
        expect(anns.locator("#key-dialog")).to_be_hidden()
        limit_replies(anns, 4)
        ask(anns, "A secret")
        expect(anns.locator(OWN_CELLS).first).to_be_visible()
        enter(bobs, "bob")
        expect(bobs.locator("#usage")).to_contain_text("0 of")
        expect(bobs.locator(OWN_CELLS)).to_have_count(0)
        expect(bobs.locator("#hits")).to_be_empty()
