"""Uses the playground in headless Chromium and Firefox as a person would, against a real server."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, Playwright, expect, sync_playwright

from tools.e2e import playground_firefox, playground_session
from tools.e2e.playground_page import (
    CLIP,
    CLONER,
    KEY,
    LONG_WORD,
    MARKUP,
    PATIENCE_MS,
    RATE,
    answer_once,
    assert_no_markup,
    button,
    download,
    field,
    speak,
    tab_to,
    unlock,
    visit,
)
from tools.shared.caller import record
from tools.shared.chat_server import chat_server
from tools.shared.harness import BINARY, DEFAULT_VOICE, from_pcm, serving, to_wav, voxhall

CHROMIUM_FLAGS = ["--use-fake-device-for-media-stream", "--disable-gpu", "--disable-quic"]
# Every highlighted word is noted in the page, so that a slow machine misses none by polling.
NOTE_MARKS = """() => {
    window.marked = [];
    const note = () => window.marked.push(document.querySelector("mark")?.textContent);
    new MutationObserver(note).observe(document.querySelector("#mirror"), {childList: true, subtree: true});
}"""


def waits_for_the_model_and_a_key(page: Page) -> None:
    expect(button(page, "Speak")).to_be_disabled()
    field(page, "API key").fill("wrong")
    button(page, "Connect").click()
    expect(page.get_by_text("did not accept that key")).to_be_visible()

    loading = {"message": "the model is still loading"}
    page.route("**/catalog.json", lambda route: route.fulfill(status=503, json=loading), times=1)
    field(page, "API key").fill(KEY)
    button(page, "Connect").click()
    expect(page.get_by_text("The model is still loading.")).to_be_visible()
    expect(button(page, "Speak")).to_be_enabled()
    expect(field(page, "API key")).to_be_hidden()


def speaks_highlights_and_downloads(page: Page) -> None:
    unlock(page)
    expect(page.locator("#streams-chart")).to_contain_text(re.compile(r"[1-9]\d* slots"))
    page.evaluate(NOTE_MARKS)
    field(page, "Seed").fill("7")
    # Each emoji is one character to the server and two to JavaScript.
    speak(page, " 🌊🌊 Rivers <b>aren't</b> costing $15.\n\n`Nobody` minded!")
    expect(page.locator("#first-audio")).to_have_text(re.compile(r"[\d.]+ m?s"))
    expect(button(page, "Stop")).to_be_disabled()
    marked = [word for word, _ in groupby(page.evaluate("window.marked")) if word]
    words = ["Rivers", "aren't", "costing", "$15", "Nobody", "minded"]
    assert len(marked) >= 4 and marked == [word for word in words if word in marked], marked
    assert_no_markup(page)
    expect(page.locator("#latency-chart strong")).to_have_text(re.compile(r"[\d.]+ m?s"))

    samples = download(page)
    assert 2 < len(samples) / RATE < 8 and samples.std() > 0.02, "the download is not speech"

    button(page, "Copy as curl").click()
    expect(button(page, "Copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in command
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "VOXHALL_API_KEY": KEY}
        subprocess.run(["sh", "-c", command], cwd=folder, env=environment, check=True, capture_output=True)
        assert np.array_equal(from_pcm(Path(folder, "speech.wav").read_bytes()[44:]), samples)


def shows_errors(page: Page) -> None:
    unlock(page)
    speak(page, '<voice name="nobody">Hello.</voice>')
    expect(page.locator("#error")).to_contain_text('There is no voice named "nobody"')
    expect(button(page, "Download WAV")).to_be_disabled()
    speak(page, "Hello.")
    expect(button(page, "Download WAV")).to_be_enabled()
    expect(page.locator("#error")).to_be_empty()

    audio: dict[str, object] = {"type": "speech.audio.delta", "audio": "AAAA" * 1000}
    failure: dict[str, object] = {"type": "speech.audio.error", "error": {"message": f"it broke {MARKUP}"}}
    for events, message in [([audio, failure], f"It broke {MARKUP}"), ([audio], "connection was lost")]:
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        answer_once(page, "**/speech", body)
        button(page, "Speak").click()
        expect(page.locator("#error")).to_contain_text(message)
        assert_no_markup(page)


def clones_a_file_and_a_recording(page: Page) -> None:
    unlock(page)
    field(page, "Model").select_option(CLONER)
    field(page, "Seed").fill("1")
    button(page, "Clone a voice…").click()
    field(page, "Name").fill(MARKUP)
    field(page, "Choose a file").set_input_files({"name": MARKUP, "mimeType": "audio/wav", "buffer": b"no"})
    button(page, "Save voice").click()
    expect(page.locator("#clone-error")).to_contain_text("audio")
    assert_no_markup(page)
    field(page, "Choose a file").set_input_files(CLIP)
    page.locator("#transcript").fill("These are the words that are said in the clip.")
    button(page, "Save voice").click()
    expect(page.locator("#voice option:checked")).to_have_text(MARKUP)
    expect(page.locator("#voice-notice")).to_contain_text(MARKUP)
    assert_no_markup(page)
    speak(page, LONG_WORD)
    uploaded = download(page)
    expect(page.locator("#error")).to_be_empty()

    button(page, "Clone a voice…").click()
    button(page, "Record").click()
    page.get_by_role("button", name=re.compile(r"Stop 0:(0[2-9]|[12])")).click()
    expect(page.get_by_text("Your recording")).to_be_visible()
    field(page, "Name").fill("Recorded")
    page.keyboard.press("Control+Enter")
    expect(field(page, "Voice")).to_have_value("Recorded")
    with page.expect_response("**/speech"):
        speak(page, LONG_WORD)
    expect(button(page, "Stop")).to_be_disabled()
    recorded = download(page)
    expect(page.locator("#error")).to_be_empty()
    assert uploaded.any() and recorded.any() and not np.array_equal(uploaded, recorded)


def offers_what_the_model_can_do(page: Page) -> None:
    voices = [{"name": "Ann", "description": None}, {"name": "Bo", "description": MARKUP}]
    model = {"id": "directed", "follows_instructions": True, "default_voice": "Bo", "voices": voices}
    expect(field(page, "API key")).to_be_visible()
    catalog = {"models": [model], "stored_voices": [], "can_align": True}
    page.route("**/catalog.json", lambda route: route.fulfill(json=catalog))
    unlock(page)
    expect(page.locator("#voice-hint")).to_have_text(MARKUP)
    expect(button(page, "Clone a voice…")).to_be_hidden()
    field(page, "Instructions").fill("Slowly.")
    field(page, "Speed").fill("1.5")
    field(page, "Highlight words").check()
    answer_once(page, "**/speech", 'data: {"type": "speech.audio.done", "truncated": true}\n\n')
    with page.expect_request("**/speech") as sent:
        speak(page, "Hello.")
    wanted = {"model": "directed", "voice": "Bo", "instructions": "Slowly.", "speed": 1.5, "timestamps": True}
    assert wanted.items() <= json.loads(sent.value.post_data or "").items(), sent.value.post_data
    expect(page.locator("#notice")).to_contain_text("cut off")


def works_by_keyboard(page: Page) -> None:
    unlock(page)
    expect(field(page, "Text to speak")).to_be_focused()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(f"{MARKUP} " + "The river ran past the mill and on to the sea. " * 10)
    page.keyboard.press("Control+Enter")
    expect(page.locator("mark")).to_be_visible()
    assert_no_markup(page)
    page.keyboard.press("Escape")
    expect(button(page, "Stop")).to_be_disabled()
    expect(page.locator("mark")).to_have_count(0)

    tab_to(page, button(page, "Play"))
    page.keyboard.press("Space")
    expect(page.locator("mark")).to_be_visible()
    page.keyboard.press("Space")
    tab_to(page, field(page, "Position"))
    page.keyboard.press("Home")
    expect(page.locator("#clock")).to_have_text("0:00")

    tab_to(page, field(page, "Model"))
    page.keyboard.press("ArrowDown")
    tab_to(page, button(page, "Clone a voice…"))
    page.keyboard.press("Enter")
    expect(button(page, "Record")).to_be_focused()
    tab_to(page, field(page, "Choose a file"))
    page.keyboard.press("Escape")
    expect(button(page, "Clone a voice…")).to_be_focused()


def fits_a_phone(page: Page) -> None:
    page.set_viewport_size({"width": 390, "height": 844})
    unlock(page)
    field(page, "Text to speak").fill(LONG_WORD)
    button(page, "Copy as curl").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


# Each check, and the statuses that it provokes, which Chromium logs as errors. All start without a key.
CHECKS: list[tuple[Callable[[Page], None], set[int]]] = [
    (waits_for_the_model_and_a_key, {401, 503}),
    (speaks_highlights_and_downloads, {401}),
    (shows_errors, {400, 401}),
    (clones_a_file_and_a_recording, {400, 401}),
    (offers_what_the_model_can_do, {401}),
    (works_by_keyboard, {401}),
    (fits_a_phone, {401}),
]


def talks_and_shows_the_transcript_and_the_reply_time(page: Page) -> None:
    unlock(page)
    button(page, "Start talking").click()
    lines = page.get_by_role("log").locator("p")
    expect(lines.first).to_contain_text("kitchen", timeout=10 * PATIENCE_MS)
    expect(lines.nth(1)).to_contain_text("Certainly")
    expect(page.locator("#reply-time")).to_have_text(re.compile(r"\d+ ms"))
    button(page, "Hang up").click()
    expect(button(page, "Start talking")).to_be_enabled()
    expect(page.locator("#talk-error")).to_be_empty()


def check_talking(playwright: Playwright, chromium: str, microphone: Path) -> None:
    with chat_server() as model, serving([*voxhall(DEFAULT_VOICE), *model.flags, "--api-key", KEY]) as server:
        microphone.write_bytes(
            to_wav(
                bytes(2 * RATE) + record(server.url, "Turn on the kitchen light.", KEY) + bytes(2 * RATE),
                RATE,
            )
        )
        flags = [*CHROMIUM_FLAGS, f"--use-file-for-fake-audio-capture={microphone}%noloop"]
        with (
            playwright.chromium.launch(executable_path=chromium, args=flags) as browser,
            visit(browser, server.url, {401}) as page,
        ):
            page.context.grant_permissions(["microphone"])
            talks_and_shows_the_transcript_and_the_reply_time(page)
    print("playground: talks", flush=True)


def photograph(page: Page, file: Path) -> None:
    unlock(page)
    for example in ["Story", "Numbers", "Story", "Numbers", "Welcome"]:
        expect(button(page, "Stop")).to_be_disabled()
        button(page, example).click()
        button(page, "Speak").click()
        expect(page.locator("mark")).to_be_visible()
    page.locator("#clock", has_text="0:04").wait_for()
    page.screenshot(path=file, full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshot", type=Path, metavar="FILE", help="take the README's picture instead")
    screenshot = parser.parse_args().screenshot
    chromium = shutil.which("chromium") or sys.exit("There is no chromium on PATH: tools/setup.sh chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        cloner = Path(folder, CLONER)
        cloner.mkdir()
        subprocess.run([BINARY.parent / "examples/small_checkpoint", cloner], check=True)
        flags = ["--api-key", KEY, "--data-dir", f"{folder}/data", "--on-demand", "false"]
        flags += [] if screenshot else ["--asr-model", "none"]
        with (
            serving(voxhall(f"{DEFAULT_VOICE},{cloner}") + flags) as server,
            playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS) as browser,
        ):
            if screenshot:
                with visit(browser, server.url, {401}) as page:
                    return photograph(page, screenshot)
            for check, statuses in CHECKS:
                with visit(browser, server.url, statuses) as page:
                    check(page)
                print(f"playground: {check.__name__.replace('_', ' ')}", flush=True)
            playground_session.run(browser, cloner, Path(folder))
        check_talking(playwright, chromium, Path(folder, "microphone.wav"))
        playground_firefox.run(cloner, Path(folder))


if __name__ == "__main__":
    main()
