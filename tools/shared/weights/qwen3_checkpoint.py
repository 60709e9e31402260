"""Saves Qwen3-TTS checkpoints of random weights, with the makers' own classes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
from qwen_tts import Qwen3TTSModel
from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration, Qwen3TTSProcessor
from tokenizers import ByteLevelBPETokenizer
from transformers import EncodecFeatureExtractor, Qwen2TokenizerFast

from tools.shared.harness import ROOT, sentences
from tools.shared.weights import random_weights

Settings = dict[str, Any]

OFFICIAL = ROOT / "crates/voxhall-models/src/tts/qwen3/official"
TEXT_CONTROLS = ["im_start", "im_end", "tts_pad", "tts_bos", "tts_eos"]
SAMPLING = {"do_sample": True, "temperature": 0.9, "top_k": 50, "top_p": 1.0, "repetition_penalty": 1.05}
SMALL_CODES = 32
SMALL_TOKENS = 320


def save(folder: Path, kind: str, *, is_small: bool, is_wide: bool = False) -> Path:
    """`is_wide` gives a small checkpoint the traits of 1.7B. One that is already saved is kept."""
    if (folder / "generation_config.json").exists():
        return folder
    model, codec = (json.loads((OFFICIAL / name).read_text()) for name in ("model.json", "codec.json"))
    if is_small:
        shrink_model(model, is_wide)
        shrink_codec(codec)
    model["tts_model_type"] = kind
    if kind != "custom_voice":
        model["talker_config"] |= {"spk_id": {}, "spk_is_dialect": {}}
    model |= save_tokenizer(folder, SMALL_TOKENS if is_small else 100_000)

    speech = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**model)).to(torch.bfloat16)
    random_weights.fill(speech)
    speech.save_pretrained(folder)
    # The makers' code writes one key that it then refuses to read.
    saved = json.loads((folder / "config.json").read_text())
    del saved["speaker_encoder_config"]["model_type"]
    (folder / "config.json").write_text(json.dumps(saved, indent=2) + "\n")
    decoder = Qwen3TTSTokenizerV2Model(Qwen3TTSTokenizerV2Config(**codec))
    random_weights.fill(decoder)
    decoder.save_pretrained(folder / "speech_tokenizer")
    EncodecFeatureExtractor(sampling_rate=24000).save_pretrained(folder / "speech_tokenizer")
    (folder / "generation_config.json").write_text(json.dumps(SAMPLING) + "\n")
    return folder


def load(folder: Path, dtype: torch.dtype = torch.float32) -> Qwen3TTSModel:
    return Qwen3TTSModel.from_pretrained(str(folder), dtype=dtype)


def save_tokenizer(folder: Path, size: int) -> Settings:
    """Learns a vocabulary from the benchmark's sentences, and returns the ids of the control tokens."""
    learner = ByteLevelBPETokenizer()
    # The makers cut the prompt's frame off by position, so each role must be one token.
    texts = sentences() + ["assistant", "user"] * 1000
    learner.train_from_iterator(texts, vocab_size=size, min_frequency=1, show_progress=False)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Qwen2TokenizerFast(*learner.save_model(str(folder)))
    tokenizer.add_special_tokens({"additional_special_tokens": [f"<|{name}|>" for name in TEXT_CONTROLS]})
    Qwen3TTSProcessor(tokenizer=tokenizer).save_pretrained(folder)
    return {f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in TEXT_CONTROLS}


def transformer(width: int, heads: int, key_heads: int, head_width: int) -> Settings:
    return {
        "hidden_size": width,
        "intermediate_size": 2 * width + 16,
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_width,
    }


def shrink_model(model: Settings, is_wide: bool) -> None:
    talker, width = model["talker_config"], 96 if is_wide else 64
    shift = talker["code_predictor_config"]["vocab_size"] - SMALL_CODES
    talker |= {
        key: value - shift
        for key, value in talker.items()
        if key.startswith("codec_") and key != "codec_language_id"
    }
    for table in (talker["codec_language_id"], talker["spk_id"]):
        table |= {name: token - shift for name, token in table.items()}
    talker |= transformer(width, 4, 2, 128)
    talker |= {"vocab_size": SMALL_CODES + 1024, "text_vocab_size": SMALL_TOKENS + 8, "text_hidden_size": 80}
    talker["code_predictor_config"] |= transformer(64, 4, 2, 32) | {"vocab_size": SMALL_CODES}
    model["tts_model_size"] = "1b7" if is_wide else "0b6"
    model["speaker_encoder_config"] = {
        "enc_dim": width,
        "enc_channels": [32, 32, 32, 32, 96],
        "enc_attention_channels": 16,
        "enc_se_channels": 8,
    }


def shrink_codec(codec: Settings) -> None:
    books = {"codebook_size": SMALL_CODES}
    codec["decoder_config"] |= transformer(48, 2, 2, 64) | books
    codec["decoder_config"] |= {"codebook_dim": 32, "latent_dim": 64, "decoder_dim": 128}
    codec["encoder_config"] |= transformer(64, 2, 2, 32) | books
    codec["encoder_config"] |= {"codebook_dim": 16, "vector_quantization_hidden_dimension": 16}
    codec["encoder_config"] |= {"num_filters": 4, "upsample_groups": 64}
