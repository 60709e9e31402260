"""piper-tts as the benchmark's peer: called directly, or behind a thread for each caller."""

from __future__ import annotations

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

import onnxruntime
from piper import PiperVoice

from tools.shared.harness import sentences


def throughput(model: Path, workers: int, seconds: float) -> float:
    """Multiples of real time. One worker has all the cores; several have one each."""
    voice = PiperVoice.load(model)
    if workers > 1:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        voice.session = onnxruntime.InferenceSession(model, options)
    texts = cycle(sentences())
    list(voice.synthesize(next(texts)))
    start = time.monotonic()

    def work(_: int) -> float:
        samples = 0
        while time.monotonic() - start < seconds:
            samples += sum(len(chunk.audio_int16_array) for chunk in voice.synthesize(next(texts)))
        return float(samples / voice.config.sample_rate / (time.monotonic() - start))

    with ThreadPoolExecutor(workers) as pool:
        return sum(pool.map(work, range(workers)))


def serve(model: Path, port: int) -> None:
    """Answers any POST with PCM at the voice's own rate, a sentence at a time."""
    voice = PiperVoice.load(model)

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("x-audio-sample-rate", str(voice.config.sample_rate))
            self.end_headers()

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.do_GET()
            for chunk in voice.synthesize(request["input"]):
                self.wfile.write(chunk.audio_int16_bytes)

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 1024
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    serve(arguments.model, arguments.port)
