"""Checks that the playground loses no work, and follows the server."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
import urllib.request
import wave
from collections.abc import Callable
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, Route, expect

from tools.e2e.playground_page import (
    CLIP,
    CLONER,
    KEY,
    OTHER_KEY,
    PATIENCE_MS,
    RATE,
    button,
    download,
    field,
    speak,
    store_voice,
    unlock,
    visit,
)
from tools.shared.harness import BINARY, DEFAULT_VOICE, Server, from_pcm, serving, to_wav, voxhall

SENTENCE = "The river ran past the mill and on to the sea. "
DRAFT = "My own words, which took a while to write."


def stored_names(server: Server) -> list[str]:
    request = urllib.request.Request(
        f"{server.url}/v1/audio/voices", headers={"Authorization": f"Bearer {KEY}"}
    )
    with urllib.request.urlopen(request) as reply:
        return [voice["name"] for voice in json.load(reply)["uploaded_voices"]]


def manages_voices(page: Page, server: Server) -> None:
    held: list[Route] = []
    page.route("**/v1/audio/voices", lambda route: held.append(route), times=1)
    store_voice(page, "Pat")
    expect(button(page, "Cancel")).to_be_disabled()
    page.keyboard.press("Escape")
    expect(page.locator("#clone")).to_be_visible()
    held[0].continue_()
    expect(page.locator("#voice-list li")).to_contain_text("the words that Pat says")

    page.once("dialog", lambda question: question.dismiss())
    store_voice(page, "PAT")
    expect(page.locator("#clone-error")).to_contain_text("taken")
    assert stored_names(server) == ["Pat"]
    page.once("dialog", lambda question: question.accept())
    button(page, "Save voice").click()
    expect(page.locator("#voice-list li")).to_contain_text("the words that PAT says")

    # Random weights cannot be trusted to finish a sentence.
    page.route("**/speech", lambda route: route.continue_(post_data=as_one_word(route)), times=1)
    button(page, "Play PAT").click()
    expect(page.locator("#voice-sample")).to_have_js_property("paused", False)
    page.once("dialog", lambda question: question.dismiss())
    button(page, "Delete PAT").click()
    assert stored_names(server) == ["PAT"]
    page.once("dialog", lambda question: question.accept())
    button(page, "Delete PAT").click()
    expect(page.locator("#voice-list li")).to_have_count(0)
    assert stored_names(server) == []


def as_one_word(route: Route) -> str:
    asked = json.loads(route.request.post_data or "")
    assert (asked["model"], asked["voice"]) == (CLONER, "PAT"), asked
    return json.dumps(asked | {"input": "abcdefghij" * 25, "seed": 1})


def keeps_the_end_of_a_chapter(page: Page, server: Server) -> None:
    speak(page, (SENTENCE * 10 + "\n") * 44 + "The end.")
    expect(page.locator("#count")).to_have_text(re.compile(r"20,\d{3} characters"))
    expect(button(page, "Download WAV")).to_be_enabled(timeout=10 * PATIENCE_MS)
    samples = download(page)
    assert len(samples) > 20.5 * 60 * RATE and samples[-RATE // 2 :].std() > 0.01
    button(page, "Pause").click()
    field(page, "Position").focus()
    page.keyboard.press("End")
    expect(page.locator("mark")).to_have_text("end")


def loses_no_work(page: Page, server: Server) -> None:
    field(page, "Speed").fill("1.25")
    speak(page, DRAFT)
    take = download(page)
    # Opening another tab, and going back to this one, loses nothing.
    other = page.context.new_page()
    other.goto(server.url)
    expect(field(other, "Text to speak")).to_have_value(DRAFT)
    field(other, "Text to speak").fill("Later words.")
    page.reload()
    unlock(page)
    expect(field(page, "Text to speak")).to_have_value(DRAFT)
    assert page.evaluate("localStorage['voxhall-text']") == '"Later words."'
    other.close()
    for example in ["Story", "Numbers"]:
        button(page, example).click()
    page.reload()
    unlock(page)
    button(page, "Your draft").click()
    expect(field(page, "Text to speak")).to_have_value(DRAFT)

    field(page, "Seed").fill("seven")
    button(page, "Speak").click()
    expect(page.locator("#error")).to_contain_text("Seed must be")
    assert np.array_equal(download(page), take)

    page.get_by_role("link", name="API docs").click()
    page.wait_for_url("**/docs/")
    page.go_back()
    unlock(page)
    expect(field(page, "Speed")).to_have_value("1.25")
    expect(field(page, "Seed")).to_have_value("seven")
    expect(page.locator("#count")).to_have_text(f"{len(DRAFT)} characters")
    assert np.array_equal(download(page), take)
    button(page, "Play").click()
    expect(page.locator("mark")).to_be_visible()
    expect(page.locator("#mirror")).to_have_text(DRAFT)


def repeats_a_take(page: Page, server: Server) -> None:
    speak(page, SENTENCE)
    take = download(page)
    button(page, "Copy as curl").click()
    expect(button(page, "Copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    assert f'"seed":{int(page.locator("#take-seed").inner_text())}' in command and KEY not in command
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "VOXHALL_API_KEY": KEY}
        subprocess.run(["sh", "-c", command], cwd=folder, env=environment, check=True, capture_output=True)
        with wave.open(f"{folder}/speech.wav") as file:
            assert file.getnframes() == len(take)
            assert np.array_equal(from_pcm(file.readframes(len(take))), take)


def gives_audio_in_the_docs(page: Page, server: Server) -> None:
    page.context.set_extra_http_headers({"Authorization": f"Bearer {KEY}"})
    page.goto(f"{server.url}/docs/")
    page.locator('.opblock-summary-path[data-path="/v1/audio/speech"]').click()
    button(page, "Try it out").click()
    button(page, "Execute").click()
    with page.expect_download() as started:
        page.get_by_role("link", name="Download file").click()
    decode = ["ffmpeg", "-v", "error", "-i", started.value.path(), "-f", "s16le", "-"]
    assert started.value.suggested_filename == "speech.mp3"
    assert from_pcm(subprocess.check_output(decode)).std() > 0.02


def follows_the_server(page: Page, server: Server) -> None:
    headers = {"Authorization": f"Bearer {KEY}"}
    clip = {"name": "clip", "mimeType": "audio/mpeg", "buffer": CLIP.read_bytes()}
    added = page.request.post(
        f"{server.url}/v1/audio/voices", headers=headers, multipart={"name": "Lee", "audio_sample": clip}
    )
    assert added.ok, added.text()
    expect(page.locator("#voice-list")).to_contain_text("Lee")
    page.request.delete(f"{server.url}/v1/audio/voices/Lee", headers=headers)
    expect(page.locator("#voice-list li")).to_have_count(0)

    speak(page, SENTENCE * 300)
    expect(page.locator("mark")).to_be_visible()
    button(page, "Stop").click()
    expect(page.locator("#shortfall")).to_have_text("Stopped early")

    expect(page.locator("#streams-chart strong")).to_have_text(re.compile(r"\d"))
    os.kill(server.pid, signal.SIGSTOP)
    try:
        expect(page.locator("#state")).to_have_text("Offline")
        expect(page.locator("#streams-chart strong")).to_have_text("–")
        expect(button(page, "Speak")).to_be_disabled()
    finally:
        os.kill(server.pid, signal.SIGCONT)
    expect(page.locator("#state")).to_have_text("Ready")


def loads_kokoro_and_blends_its_voices(page: Page, server: Server) -> None:
    expect(field(page, "Blend with")).to_be_hidden()
    field(page, "Model").select_option(label="kokoro (on disk)")
    expect(field(page, "Seed")).to_be_hidden()
    expect(field(page, "Highlight words")).to_be_hidden()
    field(page, "Voice").select_option(label="ef_dora (Spanish)")
    field(page, "Blend with").select_option("em_alex")
    field(page, "Its share").fill("25")
    with page.expect_request("**/speech") as sent:
        speak(page, "Hola.")
    assert json.loads(sent.value.post_data or "")["voice"] == "ef_dora(75)+em_alex(25)"
    assert download(page).std() > 0.01
    expect(page.locator("#model option:checked")).to_have_text("kokoro")


def keeps_things_in_view(page: Page, server: Server) -> None:
    speak(page, (SENTENCE + "\n") * 40)
    mark, sheet = page.locator("mark"), page.locator("#sheet")
    expect(mark).to_be_visible()
    sheet.evaluate("sheet => sheet.scrollTop = 700")
    page.locator("#clock", has_text="0:03").wait_for()
    assert sheet.evaluate("sheet => sheet.scrollTop") == 700
    button(page, "Pause").click()
    word = mark.inner_text()
    page.wait_for_timeout(500)
    expect(mark).to_have_text(word)

    page.set_viewport_size({"width": 390, "height": 700})
    expect(field(page, "Model")).to_have_value(DEFAULT_VOICE)
    store_voice(page, "Sam")
    expect(page.get_by_text("Saved the voice “Sam”.")).to_be_in_viewport(ratio=1)
    expect(field(page, "Model")).to_have_value(CLONER)
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    button(page, "Change key").click()
    unlock(page, OTHER_KEY)
    expect(page.locator("#voice-list li")).to_have_count(0)
    expect(field(page, "API key")).to_be_hidden()


def transcribes_a_file_and_the_microphone(page: Page, server: Server) -> None:
    speak(page, SENTENCE)
    file = to_wav((download(page) * 32767).astype("<i2").tobytes(), RATE)
    chooser, heard = field(page, "Choose a recording"), page.locator("#heard")
    chooser.set_input_files({"name": "a.wav", "mimeType": "audio/wav", "buffer": file})
    expect(heard).to_contain_text("river")
    field(page, "Form of the transcript").select_option("srt")
    expect(heard).to_contain_text("-->")

    chooser.set_input_files({"name": "b.wav", "mimeType": "audio/wav", "buffer": b"no"})
    expect(page.locator("#listen-error")).to_contain_text("audio")
    # Chromium's stand-in for a microphone only beeps.
    button(page, "Record").click()
    with page.expect_response("**/transcriptions") as answered:
        page.get_by_role("button", name=re.compile(r"Stop 0:0[2-9]")).click()
    assert answered.value.ok
    expect(page.locator("#listen-state")).to_have_text("No speech was heard.")
    page.reload()
    unlock(page)
    expect(heard).to_contain_text("river")


def says_when_the_server_dies(page: Page, server: Server) -> None:
    speak(page, SENTENCE * 300)
    expect(page.locator("mark")).to_be_visible()
    os.kill(server.pid, signal.SIGKILL)
    expect(page.locator("#shortfall")).to_have_text("Broken off")
    expect(page.locator("#state")).to_have_text("Offline")
    assert download(page).std() > 0.02


# Each check, and the statuses that it provokes. The last ends the server.
CHECKS: list[tuple[Callable[[Page, Server], None], set[int]]] = [
    (manages_voices, {409}),
    (keeps_the_end_of_a_chapter, set()),
    (loses_no_work, {400}),
    (repeats_a_take, set()),
    (gives_audio_in_the_docs, set()),
    (follows_the_server, set()),
    (loads_kokoro_and_blends_its_voices, set()),
    (keeps_things_in_view, set()),
    (transcribes_a_file_and_the_microphone, {400}),
    (says_when_the_server_dies, {0}),
]


def run(browser: Browser, cloner: Path, folder: Path) -> None:
    kokoro = ["--kokoro-voices", os.environ["KOKORO_VOICES"]]
    subprocess.run([BINARY, "pull", "kokoro", "whisper-base", *kokoro], check=True, stdout=subprocess.DEVNULL)
    flags = ["--api-key", f"{KEY},{OTHER_KEY}", "--data-dir", f"{folder}/session", *kokoro]
    with serving(voxhall(f"{DEFAULT_VOICE},{cloner}") + flags) as server:
        for check, statuses in CHECKS:
            with visit(browser, server.url, statuses | {401}) as page:
                unlock(page)
                check(page, server)
            print(f"playground: {check.__name__.replace('_', ' ')}", flush=True)
