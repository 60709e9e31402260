"""Saves Fish Speech checkpoints of random weights, by the makers' own classes and in their layouts."""

from __future__ import annotations

import base64
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import decoders
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tools.shared.harness import ROOT
from tools.shared.weights import random_weights, vocabulary
from tools.shared.weights.fish_makers import Makers

Settings = dict[str, Any]

OFFICIAL = ROOT / "crates/voxhall-models/src/tts/fish/official"
FIREFLY = "firefly-gan-vq-fsq-8x1024-21hz-generator.pth"
SMALL_WORDS = 320
# Those of 1.5 follow its vocabulary: twelve markers, then a token for each first code.
MARKERS = 12

SMALL_FIREFLY = {
    "backbone.dims": [16, 24, 32, 64],
    "backbone.depths": [1, 2, 2, 1],
    "head.num_mels": 64,
    "head.upsample_initial_channel": 128,
    "quantizer.input_dim": 64,
}
SMALL_DAC: Settings = {
    "encoder_dim": 8,
    "decoder_dim": 128,
    "encoder_transformer_layers": [0, 0, 0, 2],
    "decoder_transformer_layers": [0, 0, 0, 0],
    "quantizer.input_dim": 128,
    "quantizer.codebook_size": 16,
    "quantizer.semantic_codebook_size": 64,
} | {
    f"quantizer.{module}_module.{key}": value
    for module in ("pre", "post")
    for key, value in {
        "input_dim": 128,
        "config.dim": 128,
        "config.n_head": 2,
        "config.n_layer": 2,
        "config.intermediate_size": 384,
    }.items()
}


def official(name: str) -> Settings:
    return dict(json.loads((OFFICIAL / f"{name}.json").read_text()))


def settings_1_5(is_small: bool) -> Settings:
    small = {"dim": 128, "intermediate_size": 96, "n_head": 4, "n_layer": 2, "n_fast_layer": 2}
    small |= {"vocab_size": SMALL_WORDS + MARKERS + 1024, "max_seq_len": 4096}
    return official("1.5") | (small if is_small else {})


def settings_s2(is_small: bool) -> Settings:
    """At full width it has only a few layers and words, or it would not fit in memory in f32."""
    settings, codes = official("s2"), 64 if is_small else 4096
    # K-quants need 256 channels.
    sizes = {"dim": 256, "intermediate_size": 256, "n_head": 4, "n_local_heads": 2, "head_dim": 32}
    sizes = (sizes if is_small else {}) | {"n_layer": 2}
    settings["text_config"] |= sizes | {"vocab_size": SMALL_WORDS + 3 + codes, "max_seq_len": 4096}
    settings["audio_decoder_config"] |= sizes | {"vocab_size": codes}
    first = SMALL_WORDS + 3
    return settings | {"semantic_start_token_id": first, "semantic_end_token_id": first + codes - 1}


def settings_agent() -> Settings:
    """Its real settings are unknown, so this has each option that 1.5 lacks."""
    options = {"attention_qkv_bias": True, "fast_attention_qkv_bias": False, "tie_word_embeddings": True}
    return settings_1_5(True) | options | {"fast_dim": 64, "fast_n_head": 2, "vocab_size": SMALL_WORDS + 4}


def save_tokenizer(folder: Path, markers: list[str]) -> None:
    tokenizer = vocabulary.learn(SMALL_WORDS, vocabulary.QWEN2_WORDS)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", *markers])
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}\n')


def save_ranks(folder: Path, words: int) -> None:
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    tokens = sorted(
        vocabulary.learn(words, vocabulary.QWEN2_WORDS).get_vocab().items(), key=lambda item: item[1]
    )
    lines = (
        f"{base64.b64encode(bytes(map(byte_of.__getitem__, token))).decode()} {id}\n" for token, id in tokens
    )
    (folder / "tokenizer.tiktoken").write_text("".join(lines))


def save_shards(folder: Path, tensors: dict[str, Any]) -> None:
    shards: list[dict[str, Any]] = [{}, {}]
    for name, tensor in tensors.items():
        if name.startswith(("fast_", "codebook_")):
            shards[1][f"audio_decoder.{name.removeprefix('fast_')}"] = tensor
        else:
            shards[0][f"text_model.model.{name}"] = tensor
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-00002.safetensors"
        save_file(shard, folder / file)
        places |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def save(makers: Makers, folder: Path, is_small: bool) -> Any:
    """Returns the codec. A language model that is there already is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    is_s2 = makers.generation == "s2"
    if is_s2:
        settings = settings_s2(is_small)
        codes = range(settings["audio_decoder_config"]["vocab_size"])
        save_tokenizer(folder, ["<|voice|>", *(f"<|semantic:{code}|>" for code in codes)])
    elif makers.generation == "agent":
        settings = settings_agent()
        save_tokenizer(folder, ["<|semantic|>", "<|mel|>"])
    else:
        settings = settings_1_5(is_small)
        save_ranks(folder, SMALL_WORDS if is_small else 100_000)
    (folder / "config.json").write_text(json.dumps(settings) + "\n")

    codec_path = folder / ("codec.pth" if is_s2 else FIREFLY)
    if is_small or not codec_path.exists():
        model = makers.llama.BaseTransformer.from_pretrained(str(folder)).to(torch.bfloat16)
        random_weights.fill(model)
        if is_s2:
            save_shards(folder, model.state_dict())
        else:
            torch.save(model.state_dict(), folder / "model.pth")
    codec = makers.codec((SMALL_DAC if is_s2 else SMALL_FIREFLY) if is_small else {})
    random_weights.fill(codec)
    tensors = codec.state_dict()
    if is_s2:
        # The official file has these too.
        tensors["quantizer.pre_module.causal_mask"] = torch.ones(8, 8, dtype=torch.bool)
        tensors["quantizer.pre_module.freqs_cis"] = torch.ones(8, 32, 2, dtype=torch.bfloat16)
    torch.save(tensors, codec_path)
    return codec
