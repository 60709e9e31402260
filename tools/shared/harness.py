"""Runs the built binary: its server and its benchmark, with their voices and texts."""

from __future__ import annotations

import io
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
import urllib.request
import wave
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = TARGET / os.environ.get("PROFILE_FOLDER", "release") / "voxhall"
# The peers run on the CPU, so Voxhall must not take a card unasked.
os.environ.setdefault("VOXHALL_DEVICE", "cpu")
# What VNNI and its like do for each float multiply-add.
INTEGER_SPEEDUP = 4
DEFAULT_VOICE = "en_US-ljspeech-medium"
HIGH_VOICE = "en_GB-cori-high"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
START_TIMEOUT_SECONDS = 300


def sentences() -> list[str]:
    """The texts that `voxhall bench` sends."""
    return (ROOT / "crates/voxhall/src/bench/sentences.txt").read_text().splitlines()


def voice_path(name: str) -> Path:
    """A voice's .onnx file, downloaded if need be."""
    pulled = subprocess.run([BINARY, "pull", name], check=True, stdout=subprocess.PIPE, text=True)
    return Path(pulled.stdout.strip())


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Server:
    url: str
    pid: int

    def memory_mb(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) * 1024 / 1e6

    def peak_memory_mb(self) -> float:
        """The highest resident size so far, children included. Where there is no /proc, the present one."""
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
        kilobytes = 0
        for pid, parent, resident in map(str.split, table.splitlines()):
            if str(self.pid) in (pid, parent):
                status = Path(f"/proc/{pid}/status")
                kilobytes += int(
                    status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else resident
                )
        return kilobytes * 1024 / 1e6


@contextmanager
def serving(command: list[str], environment: dict[str, str] | None = None) -> Iterator[Server]:
    """Runs a command that takes `--port` until the block ends, once its /health answers."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    process = subprocess.Popen(
        [*command, "--port", str(port)],
        env={**os.environ, "VOXHALL_LOG": "warn", **(environment or {})},
        stdout=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_healthy(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start")
            time.sleep(0.1)
        yield Server(url, process.pid)
    finally:
        process.terminate()
        process.wait()


def voxhall(voice: str) -> list[str]:
    return [str(BINARY), "serve", "--model", voice]


def socket_url(url: str) -> str:
    return url.replace("http", "ws", 1)


def is_healthy(url: str) -> bool:
    try:
        with urllib.request.urlopen(f"{url}/health"):
            return True
    except OSError:
        return False


def from_pcm(pcm: bytes) -> Samples:
    return np.frombuffer(pcm, "<i2").astype(np.float32) / np.float32(32767)


def bench(
    model: Path, streams: int, frames: int, flags: Sequence[str] = (), seconds: int = 1
) -> tuple[float, float]:
    """Multiples of real time, and peak memory in gigabytes. In a second, a slow model's callers ask once."""
    command = [str(BINARY), "bench", "--json", "--model", str(model), "--frames", str(frames), *flags]
    command += ["--streams", str(streams), "--only", "throughput", "--seconds", str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        figures = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    if figures["failures"]:
        raise RuntimeError(f"Some requests failed: {figures}")
    return figures["x_realtime"], usage.ru_maxrss * 1024 / 1e9


def bench_server(server: Server, streams: int, seconds: int, *flags: str) -> dict[str, float]:
    command = [str(BINARY), "bench", "--json", "--url", server.url, *flags]
    command += ["--streams", str(streams), "--seconds", str(seconds)]
    figures: dict[str, float] = json.loads(subprocess.check_output(command))
    if figures["failures"]:
        print(f"Some requests failed: {figures}", file=sys.stderr)
    return figures


def machine_limits() -> dict[str, float]:
    """The `bytes` that can be read in a second, and the `multiply_adds`."""
    return dict(json.loads(subprocess.check_output(BINARY.parent / "examples/machine_limits")))


def speed_limit(streams: int, weights: float, codec_multiply_adds: float, frames_per_second: float) -> float:
    """Multiples of real time, if reading weights and multiplying were all that there was to do."""
    rates = machine_limits()
    reading = weights / rates["bytes"]
    multiplying = streams * weights / (INTEGER_SPEEDUP * rates["multiply_adds"])
    codec = streams * codec_multiply_adds / rates["multiply_adds"]
    return streams / frames_per_second / (max(reading, multiplying) + codec)


def spread(values: list[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def in_new_process(function: Any, *arguments: Any, **settings: Any) -> Any:
    """Keeps each run's peak memory its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **settings).result()


def to_wav(pcm: bytes, rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()
