"""The playground's main flow in the system's Firefox. Playwright drives only a build of its own."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

from tools.e2e.playground_page import CLIP, KEY, PATIENCE_MS
from tools.shared.harness import DEFAULT_VOICE, free_port, serving, voxhall

TEXT = "The river ran past the mill and on to the sea."
# A stand-in for the microphone, which needs no permission.
PREFERENCES = {"media.navigator.streams.fake": True, "media.navigator.permission.disabled": True}


class Tab:
    def __init__(self, firefox: Marionette) -> None:
        self.firefox = firefox

    def find(self, selector: str) -> Any:
        return self.firefox.find_element(By.CSS_SELECTOR, selector)

    def await_text(self, selector: str, pattern: str) -> str:
        script = "return document.querySelector(arguments[0])?.textContent ?? ''"
        wait = Wait(self.firefox, PATIENCE_MS / 1000, 0.05)
        found = wait.until(
            lambda firefox: re.search(pattern, firefox.execute_script(script, [selector])),
            message=f"{selector} never matched {pattern}",
        )
        return str(found.string)

    def unlock(self) -> None:
        self.await_text("#state", "Key needed")
        self.find("#key").send_keys(KEY)
        self.find("#key-form button").click()
        self.await_text("#state", "Ready")


def main_flow(tab: Tab) -> None:
    tab.unlock()
    tab.find("#text").clear()
    tab.find("#text").send_keys(TEXT)
    tab.find("#speak").click()
    tab.await_text("#progress", "ready to download")
    tab.await_text("mark", "mill|and|on|to|the|sea")
    length = tab.await_text("#length", r"[2-4]\.\d s")
    tab.await_text("#clock", "0:0[2-4]")

    tab.firefox.refresh()
    tab.unlock()
    assert tab.find("#text").get_property("value") == TEXT
    tab.await_text("#length", length)
    assert tab.find("#download").is_enabled()

    tab.find("#clone-open").click()
    tab.find("#name").send_keys("Pat")
    tab.find("#file").send_keys(str(CLIP))
    tab.find("#clone-save").click()
    tab.await_text("#voice-list", "Pat")

    tab.find("#listen-file").send_keys(str(CLIP))
    tab.await_text("#heard", r"\w+ \w+ \w+")
    tab.find("#listen-record").click()
    tab.await_text("#listen-record", "Stop 0:0[2-9]")
    tab.find("#listen-record").click()
    tab.await_text("#listen-state", "No speech was heard")


@contextmanager
def silent_speaker(folder: Path) -> Iterator[None]:
    """With no sound device, Firefox never starts to play."""
    socket = folder / "speaker.socket"
    command = [
        "pulseaudio",
        "-n",
        "--daemonize=no",
        "--exit-idle-time=-1",
        "--use-pid-file=no",
        "--log-level=0",
    ]
    command += [
        "-L",
        "module-null-sink",
        "-L",
        f"module-native-protocol-unix auth-anonymous=1 socket={socket}",
    ]
    environment = os.environ | {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    with (
        subprocess.Popen(command, env=environment) as daemon,
        patch.dict(os.environ, PULSE_SERVER=f"unix:{socket}"),
    ):
        try:
            yield
        finally:
            daemon.terminate()


def run(cloner: Path, folder: Path) -> None:
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    binary = binary or sys.exit("There is no firefox on PATH: tools/setup.sh firefox")
    flags = ["--api-key", KEY, "--data-dir", f"{folder}/firefox"]
    with serving(voxhall(f"{DEFAULT_VOICE},{cloner}") + flags) as server, silent_speaker(folder):
        log = str(folder / "firefox.log")
        firefox = Marionette(bin=binary, port=free_port(), headless=True, prefs=PREFERENCES, gecko_log=log)
        try:
            firefox.start_session()
            firefox.navigate(server.url)
            main_flow(Tab(firefox))
        finally:
            firefox.cleanup()
    print("playground: works in Firefox", flush=True)
