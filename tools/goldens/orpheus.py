"""Records what transformers, snac and llama.cpp give on random weights, for the Rust tests to compare with.

With no argument, it rewrites the small checkpoint's files in `testdata`. Given a folder, it leaves that
checkpoint there, weights included, and one of the real sizes with four of its 28 layers.
"""

from __future__ import annotations

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import llama_cpp
import numpy as np
import torch
from safetensors.torch import save_file
from snac import SNAC
from tokenizers import Tokenizer
from transformers import LlamaForCausalLM

from tools.shared.harness import ROOT, Samples
from tools.shared.weights import noise
from tools.shared.weights import orpheus_checkpoint as checkpoint

TESTDATA = ROOT / "crates/voxhall-models/testdata/orpheus"
KEPT_FILES = ["config.json", "tokenizer.json", "snac/config.json", "q4_k_m.gguf", "goldens.safetensors"]
FRAMES = 12
# A prime visits every phase of the upsampling.
WAVEFORM_STRIDE = 7
# Several of the encoder's steps, and an incomplete frame.
CLIP_SAMPLES = 61_003
TEXT = "The café <laugh> opens in 20267, doesn't it? 你好。"
TRANSCRIPT = "A few words were said here."
# The level of each of a frame's codes.
LEVELS = [0, 1, 2, 2, 1, 2, 2]


class Speaker:
    """The makers' way from text to tokens and from tokens to sound."""

    def __init__(self, tokenizer: Tokenizer, codec: SNAC) -> None:
        self.tokenizer, self.codec = tokenizer, codec
        self.first_code, self.stop = map(tokenizer.token_to_id, ["<custom_token_10>", "<custom_token_2>"])

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def turn(self, text: str) -> list[int]:
        return self.ids(
            f"<custom_token_3><|begin_of_text|>{text}<|eot_id|><custom_token_4><custom_token_5><custom_token_1>"
        )

    def slot(self, index: int) -> list[int]:
        start = self.first_code + index % 7 * self.codec.codebook_size
        return list(range(start, start + self.codec.codebook_size))

    def encode(self, clip: Samples) -> list[int]:
        levels = [iter(codes[0].tolist()) for codes in self.codec.encode(torch.from_numpy(clip)[None, None])]
        return [
            self.slot(slot)[code]
            for first in levels[0]
            for slot, level in enumerate(LEVELS)
            for code in [next(levels[level]) if slot else first]
        ]

    def decode(self, tokens: list[int]) -> torch.Tensor:
        levels: list[list[int]] = [[], [], []]
        for index, token in enumerate(tokens):
            levels[LEVELS[index % 7]].append(token - self.slot(index)[0])
        sources = (noise.fork(noise.new(0), index) for index in itertools.count())

        def randn(shape: tuple[int, int, int], **_: Any) -> torch.Tensor:
            return torch.from_numpy(noise.normal_pairs(next(sources), np.arange(shape[2] // 2))).view(shape)

        with mock.patch("torch.randn", randn):
            return self.codec.decode([torch.tensor([codes]) for codes in levels]).flatten()

    def generate(self, model: LlamaForCausalLM, prompt: list[int]) -> list[int]:
        tokens = model.generate(
            torch.tensor([prompt]),
            do_sample=False,
            repetition_penalty=1.1,
            max_new_tokens=7 * FRAMES,
            eos_token_id=self.stop,
            pad_token_id=self.stop,
            prefix_allowed_tokens_fn=lambda _, ids: self.slot(len(ids) - len(prompt)),
        )
        return list(tokens[0, len(prompt) :].tolist())

    def sampled(self, logits: torch.Tensor) -> torch.Tensor:
        """From the logits of a prompt and its answer, those that each token of the answer was drawn from."""
        rows = logits[-7 * FRAMES - 1 : -1]
        return torch.cat([row[[*self.slot(index), self.stop]] for index, row in enumerate(rows)])


def llama_cpp_logits(path: Path, tokens: list[int]) -> torch.Tensor:
    model = llama_cpp.Llama(str(path), logits_all=True, verbose=False)
    model.eval(tokens)
    return torch.from_numpy(model.scores[: len(tokens)].copy())


def record(folder: Path, *, is_small: bool) -> None:
    settings = checkpoint.SMALL if is_small else checkpoint.OFFICIAL | {"num_hidden_layers": 4}
    codec = checkpoint.save_codec(
        folder / "snac", checkpoint.SMALL_CODEC if is_small else checkpoint.OFFICIAL_CODEC
    )
    words = checkpoint.SMALL_WORDS if is_small else checkpoint.OFFICIAL_WORDS
    tokenizer = checkpoint.make_tokenizer(words, codec.codebook_size)
    model, speaker = checkpoint.save_model(folder, settings, tokenizer), Speaker(tokenizer, codec)

    example = (
        speaker.turn(TRANSCRIPT)
        + speaker.encode(noise.clip(CLIP_SAMPLES))
        + speaker.ids("<custom_token_2><custom_token_6>")
    )
    goldens = {}
    for case, prompt in {
        "named": speaker.turn(f"leo: {TEXT}"),
        "cloned": example + speaker.turn(TEXT),
    }.items():
        answer = speaker.generate(model, prompt)
        goldens[f"{case}.tokens"] = torch.tensor(prompt + answer)
        goldens[f"{case}.logits"] = speaker.sampled(model(goldens[f"{case}.tokens"][None]).logits[0])
        goldens[f"{case}.waveform"] = speaker.decode(answer)[::WAVEFORM_STRIDE].contiguous()

    exact = folder / "f32.gguf"
    checkpoint.write_gguf(
        exact, settings, tokenizer, ((name, x.numpy()) for name, x in model.named_parameters())
    )
    for kind in ["q8_0", "q6_k", "q4_k_m"] if is_small else ["q8_0"]:
        logits = llama_cpp_logits(checkpoint.quantise(exact, kind), goldens["named.tokens"].tolist())
        goldens[f"{kind}.logits"] = speaker.sampled(logits)
    exact.unlink()
    save_file(goldens, folder / "goldens.safetensors")


def save_narrow_codec(folder: Path) -> None:
    """Small enough to keep as PyTorch's own file. Its decoder spells the weight norm the older way."""
    settings = {"encoder_dim": 1, "decoder_dim": 8, "encoder_rates": [8, 8], "decoder_rates": [8, 8]}
    tensors = checkpoint.save_codec(folder, checkpoint.SMALL_CODEC | settings).state_dict()
    for name in [name for name in tensors if name.startswith("decoder") and "original" in name]:
        tensors[name.split("parametrizations")[0] + ("weight_g" if name.endswith("0") else "weight_v")] = (
            tensors.pop(name)
        )
    torch.save(tensors, folder / "pytorch_model.bin")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    if kept := parser.parse_args().folder:
        record(kept / "small", is_small=True)
        record(kept / "wide", is_small=False)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            record(Path(scratch), is_small=True)
            (TESTDATA / "snac").mkdir(parents=True, exist_ok=True)
            for name in KEPT_FILES:
                shutil.copyfile(Path(scratch) / name, TESTDATA / name)
        save_narrow_codec(TESTDATA / "narrow_snac")
