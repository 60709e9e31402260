"""Kills the server during uploads, and fills its disk. No acknowledged voice may be lost or damaged."""

from __future__ import annotations

import argparse
import hashlib
import http.client
import itertools
import json
import os
import random
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.shared.cloning import ask, clip, in_voice, small_checkpoint, upload
from tools.shared.harness import Server, serving, voxhall

WRITERS, NAMES_EACH = 3, 2
VOICES = "/v1/audio/voices"
QUIET = {"VOXHALL_LOG": "off"}
# A small file system that only the server sees, which needs no privileges.
ON_SMALL_DISK = [
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"',
]

clip_numbers = itertools.count()


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise RuntimeError(fault)


def port_of(server: Server) -> int:
    return int(server.url.rsplit(":", 1)[1])


def write_until_killed(port: int, writer: int, allowed: dict[str, set[str | None]]) -> int:
    """`allowed` has each voice's acknowledged clip, and the one on its way. Gives how many were stored."""
    for count in itertools.count():
        name, sound = f"voice-{writer}-{count % NAMES_EACH}", clip(next(clip_numbers))
        digest = hashlib.sha256(sound).hexdigest()
        allowed.setdefault(name, {None}).add(digest)
        try:
            status, body = ask(port, "POST", VOICES, upload(name, sound))
        except (OSError, http.client.HTTPException):
            break
        require(status == 200, f"an upload failed: {body!r}")
        allowed[name] = {digest}
    return count


def check_store(data: Path, allowed: dict[str, set[str | None]]) -> None:
    stored = {}
    for manifest in data.glob("voices/*/voice.json"):
        voice = json.loads(manifest.read_text())
        stored[voice["name"]] = hashlib.sha256(
            (manifest.parent / voice["clips"][0]["file"]).read_bytes()
        ).hexdigest()
    for name, digests in allowed.items():
        require(stored.get(name) in digests, f"{name} was lost or damaged")
        allowed[name] = {stored.get(name)}


def speak(port: int, name: str) -> bytes:
    status, body = ask(port, "POST", "/v1/audio/speech", in_voice(voice=name))
    require(status == 200, f"{name} does not speak: {body!r}")
    return body


def kill_during_uploads(command: list[str], data: Path, kills: int) -> None:
    allowed: dict[str, set[str | None]] = {}
    dice, acknowledged = random.Random(1), 0
    for _ in range(kills):
        with serving(command, QUIET) as server, ThreadPoolExecutor(WRITERS) as pool:
            port = port_of(server)
            for name in [name for name, digests in allowed.items() if None not in digests]:
                speak(port, name)
            writers = [pool.submit(write_until_killed, port, writer, allowed) for writer in range(WRITERS)]
            time.sleep(dice.uniform(0.02, 0.25))
            os.kill(server.pid, signal.SIGKILL)
            acknowledged += sum(writer.result() for writer in writers)
        check_store(data, allowed)
    require(acknowledged > kills, "too few uploads finished for the test to mean anything")
    print(f"{kills} kills among {acknowledged} acknowledged uploads lost nothing.")


def stop_at_half_of_disk(command: list[str], data: Path) -> None:
    with serving([*ON_SMALL_DISK, str(data), *command], QUIET) as server:
        answers = [ask(port_of(server), "POST", VOICES, upload(f"voice-{n}", clip(n))) for n in range(12)]
        require({status for status, _ in answers} == {200, 413}, "the quota did not stop the uploads")
        require(b"--voice-quota" in answers[-1][1], "the refusal does not name the setting")
        disk = shutil.disk_usage(f"/proc/{server.pid}/root{data}")
        require(disk.free >= disk.total / 2, "one caller took over half of the disk")
    print("One caller got no more than half of a small disk.")


def fill_disk(command: list[str], data: Path) -> None:
    with serving([*ON_SMALL_DISK, str(data), *command, "--voice-quota", "0"], QUIET) as server:
        port, sounds = port_of(server), {}
        for number in range(100):
            if ask(port, "POST", VOICES, upload(f"voice-{number}", clip(100 * number)))[0] != 200:
                break
            sounds[f"voice-{number}"] = speak(port, f"voice-{number}")
        require(2 < len(sounds) < 100, "the disk did not fill as it should")
        status, body = ask(port, "POST", VOICES, upload("voice-0", clip(1, seconds=4)))
        require(status == 500 and b"voice store" in body, f"a full disk gave {status}")
        listed = {voice["name"] for voice in json.loads(ask(port, "GET", VOICES)[1])["uploaded_voices"]}
        require(listed == set(sounds), "the list is not of the acknowledged voices")
        require(all(speak(port, name) == sound for name, sound in sounds.items()), "a voice has changed")
        check_store(
            Path(f"/proc/{server.pid}/root{data}"),
            {
                f"voice-{number}": {hashlib.sha256(clip(100 * number)).hexdigest()}
                for number in range(len(sounds))
            },
        )
        require(ask(port, "DELETE", f"{VOICES}/voice-1")[0] == 200, "a voice could not be deleted")
        require(ask(port, "POST", VOICES, upload("again", clip(2)))[0] == 200, "the room was not given back")
    print(f"A full disk left all {len(sounds)} voices whole.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    times = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as name:
        store = Path(name) / "data"
        store.mkdir()
        flags = ["--data-dir", str(store), "--asr-model", "none", "--kv-memory", "32", "--max-streams", "4"]
        serve = [*voxhall(str(small_checkpoint(Path(name)))), *flags]
        kill_during_uploads(serve, store, times)
        stop_at_half_of_disk(serve, store)
        fill_disk(serve, store)
