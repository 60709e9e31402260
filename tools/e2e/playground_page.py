"""What the playground's checks do on the page."""

from __future__ import annotations

import wave
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect

from tools.shared.harness import ROOT, Samples, from_pcm

KEY = "a-key-for-the-playground"
OTHER_KEY = "another-key-for-the-playground"
CLONER = "small-base"
CLIP = ROOT / "crates/voxhall-models/testdata/whisper/0.mp3"
MARKUP = '<img src=x onerror="alert(1)"><b>Pat</b>'
# Random weights stop at random, and one long word may be said in any time.
LONG_WORD = "abcdefghij" * 25
RATE = 24_000
PATIENCE_MS = 30_000


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def field(page: Page, label: str) -> Locator:
    return page.get_by_label(label, exact=True)


def unlock(page: Page, key: str = KEY) -> None:
    expect(field(page, "API key")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("Ready")


def speak(page: Page, text: str) -> None:
    field(page, "Text to speak").fill(text)
    button(page, "Speak").click()


def store_voice(page: Page, name: str) -> None:
    """Fills in the dialog, and presses Save."""
    button(page, "Clone a voice…").click()
    field(page, "Name").fill(name)
    field(page, "Choose a file").set_input_files(CLIP)
    page.locator("#transcript").fill(f"These are the words that {name} says in the clip.")
    button(page, "Save voice").click()


def download(page: Page) -> Samples:
    with page.expect_download() as started:
        button(page, "Download WAV").click()
    path = Path(started.value.path())
    with wave.open(str(path)) as file:
        assert file.getparams()[:4] == (1, 2, RATE, (path.stat().st_size - 44) / 2), file.getparams()
        return from_pcm(file.readframes(file.getnframes()))


def tab_to(page: Page, target: Locator) -> None:
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")


def assert_no_markup(page: Page) -> None:
    expect(page.locator("main img, main b, dialog img, dialog b")).to_have_count(0)


def answer_once(page: Page, pattern: str, body: str) -> None:
    page.route(pattern, lambda route: route.fulfill(body=body), times=1)


@contextmanager
def visit(browser: Browser, url: str, statuses: set[int]) -> Iterator[Page]:
    """A fresh page, which must log no other error and ask nothing of another host. 0 is no answer."""
    problems: list[str] = []
    requests: list[str] = []

    def note(message: ConsoleMessage) -> None:
        is_expected = any(f"responded with a status of {status}" in message.text for status in statuses)
        is_expected |= 0 in statuses and "net::ERR_" in message.text
        if message.type == "error" and not is_expected:
            problems.append(message.text)

    permissions = ["clipboard-read", "clipboard-write", "microphone"]
    with browser.new_context(permissions=permissions, viewport={"width": 1200, "height": 800}) as context:
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        reply = page.goto(url)
        assert reply and "default-src 'none'" in reply.headers["content-security-policy"]
        try:
            yield page
        finally:
            problems += [asked for asked in requests if not asked.startswith((f"{url}/", "blob:", "data:"))]
            assert not problems, problems
