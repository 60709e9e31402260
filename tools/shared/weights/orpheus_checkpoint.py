"""Saves Orpheus and SNAC checkpoints of random weights: by the makers' own classes, and as GGUF."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import torch
from numpy.typing import NDArray
from snac import SNAC
from tokenizers import Tokenizer, processors
from transformers import LlamaConfig, LlamaForCausalLM

from tools.shared.harness import ROOT
from tools.shared.weights import random_weights, vocabulary

Settings = dict[str, Any]

OFFICIAL: Settings = json.loads((ROOT / "crates/voxhall-models/src/tts/orpheus/official.json").read_text())
OFFICIAL_CODEC: Settings = {
    "sampling_rate": 24000,
    "encoder_dim": 48,
    "encoder_rates": [2, 4, 8, 8],
    "decoder_dim": 1024,
    "decoder_rates": [8, 8, 4, 2],
    "attn_window_size": None,
    "codebook_size": 4096,
    "codebook_dim": 8,
    "vq_strides": [4, 2, 1],
    "noise": True,
    "depthwise": True,
}
SMALL_CODEC = OFFICIAL_CODEC | {"encoder_dim": 4, "decoder_dim": 320, "codebook_size": 32}
# K-quants need 256 channels. With so short an original context, all three kinds of RoPE scaling show.
SMALL = OFFICIAL | {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rope_scaling": OFFICIAL["rope_scaling"] | {"original_max_position_embeddings": 256},
}
SMALL_WORDS, OFFICIAL_WORDS = 320, 128_000


def save_codec(folder: Path, settings: Settings) -> SNAC:
    codec = SNAC(**settings).eval()
    random_weights.fill(codec)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings) + "\n")
    torch.save(codec.state_dict(), folder / "pytorch_model.bin")
    return codec


def make_tokenizer(words: int, codes: int) -> Tokenizer:
    """Like Llama 3's, but learnt from the benchmark's sentences. At full size, markers get the real ids."""
    tokenizer = vocabulary.learn(words, vocabulary.LLAMA3_WORDS)
    controls = [f"<|reserved_{number}|>" for number in range(256 if words == OFFICIAL_WORDS else 10)]
    controls[0], controls[9] = "<|begin_of_text|>", "<|eot_id|>"
    tokenizer.add_special_tokens(controls)
    tokenizer.add_tokens([f"<custom_token_{number}>" for number in range(12 + 7 * codes)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{controls[0]} $A", special_tokens=[(controls[0], words)]
    )
    return tokenizer


def save_model(folder: Path, settings: Settings, tokenizer: Tokenizer) -> LlamaForCausalLM:
    model = LlamaForCausalLM(LlamaConfig(**settings | {"vocab_size": tokenizer.get_vocab_size()})).eval()
    random_weights.fill(model.model, "model.")
    model.save_pretrained(folder, max_shard_size=4 * model.num_parameters() // 3)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return model


def write_gguf(
    path: Path,
    settings: Settings,
    tokenizer: Tokenizer,
    tensors: Iterable[tuple[str, NDArray[Any]]],
    kind_of: Callable[[str], gguf.GGMLQuantizationType] = lambda _: gguf.GGMLQuantizationType.Q8_0,
    ends: tuple[str, str] = ("<|begin_of_text|>", "<|eot_id|>"),
) -> None:
    """The tensors have transformers' names. Bytes are blocks of the kind that their name has."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(settings["num_hidden_layers"])
    writer.add_context_length(131_072)
    writer.add_embedding_length(settings["hidden_size"])
    writer.add_feed_forward_length(settings["intermediate_size"])
    writer.add_head_count(settings["num_attention_heads"])
    writer.add_head_count_kv(settings["num_key_value_heads"])
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(settings["head_dim"])
    writer.add_rope_freq_base(settings["rope_theta"])
    writer.add_layer_norm_rms_eps(settings["rms_norm_eps"])

    saved = json.loads(tokenizer.to_str())
    kinds = [gguf.TokenType.NORMAL] * tokenizer.get_vocab_size()
    for token in saved["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(list(map(tokenizer.id_to_token, range(tokenizer.get_vocab_size()))))
    writer.add_token_types(kinds)
    writer.add_token_merges(list(map(" ".join, saved["model"]["merges"])))
    writer.add_bos_token_id(tokenizer.token_to_id(ends[0]))
    writer.add_eos_token_id(tokenizer.token_to_id(ends[1]))

    writer.add_tensor(
        "rope_freqs.weight", (frequencies(settings | {"rope_scaling": None}) / frequencies(settings)).numpy()
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, settings["num_hidden_layers"])
    for name, values in tensors:
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp turns neighbouring channels together.
            halves = values.reshape(-1, 2, settings["head_dim"] // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kind = kind_of(name) if values.dtype == np.uint8 else None
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def outline(settings: Settings) -> LlamaForCausalLM:
    """A model with shapes and no values."""
    with torch.device("meta"):
        return LlamaForCausalLM(LlamaConfig(**settings))


def frequencies(settings: Settings) -> torch.Tensor:
    return type(outline(settings).model.rotary_emb)(LlamaConfig(**settings)).inv_freq


def quantise(source: Path, kind: str) -> Path:
    """With llama.cpp's own quantiser."""
    path, settings = source.with_stem(kind), llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), settings):
        raise RuntimeError(f"llama.cpp cannot write {path}")
    return path
