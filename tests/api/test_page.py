"""The web page, in Chromium. With QUIRE_SCREENSHOTS set to a folder, images of it are left there."""

import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import CHAT, MODELS, PATIENCE, ROOT, Server, wait_for
from needs import missing
from pooling import POOLING
from scripted import think

SIGN = ROOT / "tests/fixtures/sign.png"
WIDE, PHONE = {"width": 1200, "height": 720}, {"width": 360, "height": 680}
OWN_PARTS = "#map i"
MARKDOWN = """# Ferries
Some **bold**, `code` and a [link](https://example.org/a).

1. One
2. Two

| Pier | Hour |
| --- | --- |
| North | 7 |

```python
print("a line of code that is far too long to fit on the narrow screen of a phone")
```

It costs $5 or $10, and $a_1 < b_2$:

$$\\frac{\\sqrt{x}}{2}$$"""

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
        page.on(
            "request",
            lambda request: request.url.startswith((server.url, "data:", "blob:")) or faults.append(request.url),
        )
        page.on(
            "response",
            lambda response: response.status == 404 and "/page/" in response.url and faults.append(response.url),
        )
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


def attach(page, *files):
    expect(page.locator("#model")).not_to_be_empty()
    with page.expect_file_chooser() as chooser:
        page.click("#attach")
    chooser.value.set_files(list(files))


def sent_by(page, action):
    with page.expect_request("**/chat/completions") as sent:
        action()
    return sent.value.post_data_json


def act_on(page, title, action):
    row = page.locator("#chat-list li", has_text=title)
    if not row.get_by_role("button", name=action).is_visible():
        row.get_by_label("More actions").click()
    row.get_by_role("button", name=action).click()


def test_a_chat_with_an_image_reuses_its_first_turn(browser):
    with Server(MODELS / "qwen3_5_vision") as server, visit(browser, server) as page:
        limit_replies(page, 8)
        attach(page, SIGN)
        expect(page.locator("#attachments img")).to_be_visible()
        cached, first_prompt = reused(ask(page, "What does it say?"))
        assert cached == 0
        expect(page.locator(".message.user img")).to_be_visible()
        assert reused(ask(page, "And its colour?"))[0] > first_prompt / 2


def test_the_panel_is_to_scale_and_says_what_is_shared_and_what_missed(browser):
    system = "You are the clerk of a bindery. Count every sheet, and report what is missing. The time is {}."
    with Server(MODELS / "llama", "--cache-memory", "4MiB") as server, visit(browser, server) as page:
        limit_replies(page, 2)
        for time, question in [("09:15", "Morning?"), ("12:40", "Noon?")]:
            page.click("#new-chat")
            page.click("#show-settings")
            page.fill("#system", system.format(time))
            page.click("#show-settings")
            ask(page, question)
        server.post("/v1/cache/pins", name="<b>pin</b>", prompt=[5] * 100)
        expect(page.locator("#pins")).to_contain_text("<b>pin</b>")
        expect(page.locator("#recent li")).to_contain_text(["messages[0].content changed at character", "new prompt"])
        expect(page.locator("#conversations li", has_text="Noon?").first).to_contain_text(
            re.compile(r"Shares \d+ with Morning")
        )
        stats = server.stats()
        share = stats["cached_bytes"] / stats["total_bytes"]
        assert share > 0.02
        # The map is redrawn twice a second, so its parts are found and measured in one call.
        drawn = """(map, parts) => [...document.querySelectorAll(parts)]
            .reduce((sum, part) => sum + part.getBoundingClientRect().width, 0) / map.getBoundingClientRect().width"""
        wait_for(lambda: page.locator("#map").evaluate(drawn, OWN_PARTS) == pytest.approx(share, abs=0.005))


def test_chats_last_and_can_be_searched_renamed_exported_and_deleted(browser, scripted):
    scripted.script({"apples": think("a") + "They are red.", "pears": think("b") + "They are green."})
    titles = "#chat-list .title"
    with visit(browser, scripted) as page:
        ask(page, "apples")
        page.click("#new-chat")
        ask(page, "pears")
        page.reload()
        expect(page.locator(".message .text")).to_have_text(["pears", "They are green."])
        expect(page.locator(titles)).to_have_text(["pears", "apples"])
        page.fill("#search", "RED")
        expect(page.locator(titles)).to_have_text(["apples"])
        page.fill("#search", "")
        page.locator(titles, has_text="apples").click()
        expect(page.locator(".message .text")).to_have_text(["apples", "They are red."])
        assert reused(ask(page, "More apples"))[0] > 20

        act_on(page, "apples", "Rename")
        page.get_by_label("Title").fill("../Fruit <i>")
        page.keyboard.press("Enter")
        exported = {}
        for kind in ("Markdown", "JSON"):
            with page.expect_download() as download:
                act_on(page, "Fruit", f"Export {kind}")
            exported[download.value.suggested_filename] = download.value.path().read_text()
        assert "## You\n\nMore apples" in exported["Fruit-i.md"]
        assert scripted.post(CHAT, max_tokens=1, **json.loads(exported["Fruit-i.json"]))["usage"]["prompt_tokens"] > 40

        act_on(page, "Fruit", "Delete")
        expect(page.locator(".message")).to_have_count(0)
        page.get_by_role("button", name="Undo").click()
        act_on(page, "pears", "Delete")
        other_tab = page.context.new_page()
        other_tab.goto(scripted.url)
        expect(other_tab.locator(titles)).to_have_text(["../Fruit <i>"])


def test_chats_of_format_1_open(browser, scripted):
    chat = json.loads((ROOT / "tests/fixtures/page_chat_v1.json").read_text())
    store = """([tenant, chat]) => new Promise((done) => {
        indexedDB.open(`quire-${tenant}`, 1).onsuccess = ({ target }) => {
            const transaction = target.result.transaction("chats", "readwrite");
            transaction.objectStore("chats").put(chat);
            transaction.oncomplete = () => done();
        };
    })"""
    with visit(browser, scripted) as page:
        expect(page.locator("#model")).not_to_be_empty()
        page.evaluate(store, [scripted.http.get("/v1/cache/view").json()["tenant"], chat])
        page.reload()
        page.get_by_role("button", name=chat["title"]).click()
        expect(page.locator(".message .text")).to_have_text([turn["text"] for turn in chat["turns"]])
        expect(page.locator("#top-k")).to_have_value("5")


def test_the_model_the_switch_the_settings_and_text_files_reach_the_request(browser, scripted):
    with Server(MODELS / "llama", MODELS / "qwen2", POOLING / "bert") as server, visit(browser, server) as page:
        expect(page.locator("#model option")).to_have_text([str(MODELS / "llama"), str(MODELS / "qwen2")])
        expect(page.locator("#thinking")).to_be_hidden()
        page.select_option("#model", str(MODELS / "qwen2"))
        limit_replies(page, 2)
        page.click("#show-settings")
        page.fill("#top-p", "0.5")
        page.fill("#seed", "7")
        notes = {"name": "notes.md", "mimeType": "text/markdown", "buffer": "\ufeffé\r\n```\r\n".encode()}
        attach(page, notes, {"name": "a.bin", "mimeType": "application/octet-stream", "buffer": b"\0\xff"})
        expect(page.locator("#notice")).to_contain_text("a.bin is neither")
        body = sent_by(page, lambda: ask(page, "Read it."))
        assert body["messages"] == [{"role": "user", "content": "notes.md:\n````\né\n```\n````\n\nRead it."}]
        assert (body["model"], body["top_p"], body["seed"], body["max_tokens"]) == (str(MODELS / "qwen2"), 0.5, 7, 2)
    scripted.say("Quickly.")
    with visit(browser, scripted) as page:
        page.get_by_role("switch", name="Think").click()
        assert sent_by(page, lambda: ask(page, "Hurry."))["enable_thinking"] is False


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
    tricks = [
        "[a](javascript:alert(3)) ![b](http://localhost:1/b.png) <javascript:alert(4)>",
        f"```html\n{markup}\n```",
        f'```"><img/src=x>\n{markup}\n```',
        r"$\href{javascript:alert(5)}{c}$ $\includegraphics{http://localhost:1/c.png}$ $\edef\a{\a\a}\a$",
        ">" * 300 + " deep",
    ]
    scripted.say(think(markup) + "\n\n".join([markup, *tricks]))
    with visit(browser, scripted) as page:
        expect(ask(page, markup).locator("> .text")).to_contain_text(markup)
        expect(page.locator(".message.user .text")).to_have_text(markup)
        assert page.locator("#messages :is(script, img, a[href^=javascript])").count() == 0


@pytest.mark.parametrize(("viewport", "scheme"), [(WIDE, "light"), (PHONE, "dark")], ids=["wide", "phone"])
def test_markdown_is_drawn_and_thinking_is_folded(browser, scripted, viewport, scheme):
    scripted.say(think("Let me see.") + MARKDOWN)
    with visit(browser, scripted, viewport=viewport, color_scheme=scheme, permissions=["clipboard-read"]) as page:
        reply = ask(page, "When do the ferries go?")
        for selector, text in {"strong": "bold", "ol li >> nth=1": "Two", "td >> nth=0": "North", "a": "link"}.items():
            expect(reply.locator(selector)).to_have_text(text)
        expect(reply.locator(".hljs-string")).to_contain_text("a line of code")
        expect(reply.locator(".katex annotation")).to_have_text(["a_1 < b_2", "\\frac{\\sqrt{x}}{2}"])
        assert page.evaluate("document.fonts.load('1em KaTeX_Main').then((fonts) => fonts.length)") == 1
        for label, text in {"Copy code": MARKDOWN.split("```")[1][7:-1], "Copy reply": MARKDOWN}.items():
            reply.get_by_label(label).click()
            assert page.evaluate("navigator.clipboard.readText()") == text
        photograph(page, f"chat-{scheme}")
        expect(reply.get_by_text("Let me see.")).to_be_hidden()
        reply.get_by_text("Thinking").press("Enter")
        expect(reply.get_by_text("Let me see.")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        if viewport == PHONE:
            expect(page.locator("#map")).to_be_hidden()
            page.get_by_role("button", name="Cache").click()
        expect(page.locator("#map")).to_be_visible()
        expect(page.locator("#recent")).to_contain_text("When do the ferries go?")
        photograph(page, f"cache-{scheme}")
        if viewport == PHONE:
            page.get_by_role("button", name="History").click()
        expect(page.locator("#chat-list")).to_be_visible()
        photograph(page, f"chats-{scheme}")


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
        with page.expect_event("load"):  # A new key reloads the page.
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
        expect(anns.locator(OWN_PARTS).first).to_be_visible()
        enter(bobs, "bob")
        expect(bobs.locator("#usage")).to_contain_text("0 of")
        expect(bobs.locator(OWN_PARTS)).to_have_count(0)
        expect(bobs.locator(":is(#recent, #conversations) li")).to_have_count(0)
        anns.click("#change-key")
        enter(anns, "bob")
        expect(anns.locator("#usage")).to_contain_text("0 of")
        expect(anns.locator("#chat-list li, .message")).to_have_count(0)
