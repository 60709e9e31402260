"""Records what qwen-tts gives on random weights, for the Rust tests to compare with.

With no argument, it rewrites the small checkpoints' files in `testdata`. Given a folder, it leaves small
and 0.6B checkpoints there, weights included.
"""

from __future__ import annotations

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from qwen_tts import Qwen3TTSModel
from safetensors.torch import save_file

from tools.shared.harness import ROOT, Samples
from tools.shared.weights import noise, qwen3_checkpoint

Case = dict[str, Any]
Tensors = dict[str, torch.Tensor]

TESTDATA = ROOT / "crates/voxhall-models/testdata/qwen3"
COMMON_FILES = ["generation_config.json", "merges.txt", "vocab.json", "speech_tokenizer/config.json"]
FRAMES = 16
FRAMES_WITH_LOGITS = 4
LONG_FRAMES = 330
# Only every so many values are kept. A prime visits every channel and every phase of the upsampling.
PROMPT_STRIDE = 7
WAVEFORM_STRIDE = 101
# Past 250 steps of the encoder's transformer, with an incomplete row at every stride.
CLIP_SAMPLES = 243_861

TEXT = "The café opens at 7, doesn't it? 你好。"
TRANSCRIPT = "A few words were said here, and then a few more, so that they fill a page of the prompt."
INSTRUCTION = "Speak slowly and warmly, like someone reading to a child at night."
CASES: dict[str, list[Case]] = {
    "custom_voice": [
        {"voice": "Ryan", "language": "English", "instruct": INSTRUCTION},
        {"voice": "Ryan", "text_first": False},
        {"voice": "Eric"},
        {"voice": "Eric", "language": "Chinese", "text_first": False, "text": "a"},
        {"voice": "Eric", "language": "English"},
    ],
    "voice_design": [
        {"instruct": INSTRUCTION, "language": "Chinese"},
        {"instruct": INSTRUCTION, "text_first": False},
        {},
    ],
    "base": [
        {},
        {"language": "English", "text_first": True},
        {"transcript": TRANSCRIPT},
        {"transcript": TRANSCRIPT, "language": "English", "text_first": True},
        # More tokens than the clip has frames.
        {"transcript": TRANSCRIPT, "text": " ".join([TEXT] * 5)},
    ],
}


def speak(model: Qwen3TTSModel, case: Case) -> list[Samples]:
    settings = {"do_sample": False, "subtalker_dosample": False, "max_new_tokens": FRAMES + 1}
    if "text_first" in case:
        settings["non_streaming_mode"] = case["text_first"]
    text, language, instruct = case["text"], case.get("language"), case.get("instruct")
    waveforms: list[Samples]
    match model.model.tts_model_type:
        case "custom_voice":
            waveforms, _ = model.generate_custom_voice(text, case["voice"], language, instruct, **settings)
        case "voice_design":
            waveforms, _ = model.generate_voice_design(text, instruct, language, **settings)
        case _:
            reference = (noise.clip(CLIP_SAMPLES), 24000), case.get("transcript"), "transcript" not in case
            waveforms, _ = model.generate_voice_clone(text, language, *reference, **settings)
    return waveforms


def record_case(model: Qwen3TTSModel, case: Case) -> Tensors:
    talker, logits, outputs = model.model.talker, [], []
    codes = talker.config.code_predictor_config.vocab_size
    first_tokens = [*range(codes), talker.config.codec_eos_token_id]

    def keep_logits(head: torch.nn.Module, _: Any, result: torch.Tensor) -> None:
        logits.append(result[0, -1, first_tokens] if head is talker.codec_head else result[0, -1])

    def keep_codes(*arguments: Any, generate: Any = model.model.generate, **settings: Any) -> Any:
        outputs.append(generate(*arguments, **settings))
        return outputs[-1]

    hooks = [
        head.register_forward_hook(keep_logits)
        for head in (talker.codec_head, *talker.code_predictor.lm_head)
    ]
    with (
        mock.patch.object(talker, "generate", wraps=talker.generate) as spy,
        mock.patch.object(model.model, "generate", keep_codes),
    ):
        waveform = speak(model, case)[0]
    for hook in hooks:
        hook.remove()
    inputs = spy.call_args.kwargs
    prompt = torch.cat([inputs["inputs_embeds"], inputs["trailing_text_hidden"]], dim=1)
    frames = outputs[0][0][0]
    return {
        "prompt": prompt.flatten()[::PROMPT_STRIDE],
        "logits": torch.cat(logits[: min(FRAMES_WITH_LOGITS, len(frames)) * frames.shape[1]]),
        "codes": frames.float(),
        "waveform": torch.from_numpy(waveform[::WAVEFORM_STRIDE]),
    }


def record(folder: Path) -> None:
    torch.set_grad_enabled(False)
    model = qwen3_checkpoint.load(folder)
    cases = [{"text": TEXT} | case for case in CASES[model.model.tts_model_type]]
    tensors: Tensors = {}
    for index, case in enumerate(cases):
        tensors |= {f"{index}.{name}": tensor for name, tensor in record_case(model, case).items()}
        peak = tensors[f"{index}.waveform"].abs().max()
        print(f"{folder.name} {index}: {len(tensors[f'{index}.codes'])} frames, peak {peak:.2f}", flush=True)

    if model.model.tts_model_type == "base":
        voice = model.create_voice_clone_prompt((noise.clip(CLIP_SAMPLES), 24000), TRANSCRIPT)[0]
        tensors |= {"embedding": voice.ref_spk_embedding, "reference": voice.ref_code.float()}
        # The makers' usual path cuts this into chunks that forget their past.
        decoder = model.model.speech_tokenizer.model.decoder
        chances = noise.uniform(noise.new(2), np.arange(LONG_FRAMES * 16)).reshape(1, -1, 16)
        codes = torch.from_numpy(chances * decoder.config.codebook_size).long()
        tensors["long"] = decoder(codes.transpose(1, 2)).flatten()[::WAVEFORM_STRIDE]
    save_file(
        {name: tensor.clone().contiguous() for name, tensor in tensors.items()},
        folder / "goldens.safetensors",
    )
    (folder / "cases.json").write_text(json.dumps(cases, ensure_ascii=False, indent=1) + "\n")


def record_small(parent: Path) -> list[Path]:
    variants = [
        ("custom", "custom_voice"),
        ("custom-wide", "custom_voice"),
        ("design-wide", "voice_design"),
        ("base", "base"),
    ]
    folders = [
        qwen3_checkpoint.save(parent / name, kind, is_small=True, is_wide=name.endswith("wide"))
        for name, kind in variants
    ]
    for folder in folders:
        record(folder)
    return folders


def rewrite_testdata() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for folder in record_small(Path(scratch)):
            own = [(name, folder.name) for name in ("cases.json", "config.json", "goldens.safetensors")]
            for name, target in own + [(name, "common") for name in COMMON_FILES]:
                (TESTDATA / target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, TESTDATA / target / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    destination = parser.parse_args().folder
    if destination is None:
        rewrite_testdata()
    else:
        record_small(destination)
        for name, kind in [("custom-0.6b", "custom_voice"), ("base-0.6b", "base")]:
            record(qwen3_checkpoint.save(destination / name, kind, is_small=False))
