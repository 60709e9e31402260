"""A small model that clones, clips for it, and plain requests."""

from __future__ import annotations

import base64
import http.client
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from tools.shared.harness import BINARY, to_wav

PATIENCE_SECONDS = 120


def small_checkpoint(folder: Path) -> Path:
    subprocess.run([BINARY.parent / "examples/small_checkpoint", folder / "small"], check=True)
    return folder / "small"


def clip(number: int, seconds: int = 2) -> bytes:
    """Different for every number."""
    time = np.arange(seconds * 24_000)
    tone = np.sin(time * (0.03 + number * 1e-5)) * np.sin(time * 0.001)
    return to_wav((tone * 12_000).astype("<i2").tobytes(), 24_000)


def upload(name: str, sound: bytes) -> dict[str, str]:
    return {"name": name, "audio_sample": base64.b64encode(sound).decode()}


def in_voice(**voice: Any) -> dict[str, Any]:
    """Random weights stop at random, so this asks for a few frames of one long word."""
    settings = {"max_new_tokens": 4, "stream": False, "response_format": "pcm", "seed": 1}
    return {"input": "abcdefghij" * 5, "model": "small", **settings, **voice}


def send(port: int, method: str, path: str, body: Any = None) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    encoded = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    connection.request(method, path, encoded)
    return connection


def ask(port: int, method: str, path: str, body: Any = None) -> tuple[int, bytes]:
    """It raises if the reply is cut short."""
    connection = send(port, method, path, body)
    try:
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()
