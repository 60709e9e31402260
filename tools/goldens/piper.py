"""Records what piper-tts and ONNX Runtime give, for the Rust tests to compare with."""

from __future__ import annotations

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from piper import PiperVoice
from piper.phonemize_espeak import EspeakPhonemizer
from piper.train.vits.models import SynthesizerTrn

from tools.shared.harness import DEFAULT_VOICE, HIGH_VOICE, ROOT, Samples, voice_path
from tools.shared.weights import noise

TESTDATA = ROOT / "crates/voxhall-models/testdata"
PHONEMES = ROOT / "crates/voxhall-text/src/phonemes/piper_tts.tsv"
# Only every so many samples are kept. A prime visits every phase of the upsampling.
STRIDE = 23


def reference(path: Path, ids: list[int], speaker: int | None, scales: list[float]) -> Samples:
    """Runs a voice in ONNX Runtime, with its two random nodes replaced by Voxhall's noise."""
    model = onnx.load(path)
    random_nodes = [node for node in model.graph.node if node.op_type == "RandomNormalLike"]
    duration_noise, latent_noise = (node.output[0] for node in random_nodes)
    for node in random_nodes:
        model.graph.node.remove(node)
        value = onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
        model.graph.input.append(value)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    inputs: dict[str, Any] = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array(scales, np.float32),
        duration_noise: noise.normal_pairs(noise.fork(noise.new(0), 0), np.arange(len(ids))).T[None],
        latent_noise: np.zeros((1, 1, 1), np.float32),
    }
    if speaker is not None:
        inputs["sid"] = np.array([speaker])

    # A first run tells how many frames need noise.
    upsamplings = [node for node in model.graph.node if node.op_type == "ConvTranspose"]
    hop = math.prod(a.ints[0] for node in upsamplings for a in node.attribute if a.name == "strides")
    frames = session.run(None, inputs)[0].size // hop
    width = next(t.dims[1] for t in model.graph.initializer if t.name == "dec.conv_pre.weight")
    positions = np.arange(frames)[:, None] * width + np.arange(width // 2)
    pairs = noise.normal_pairs(noise.fork(noise.new(0), 1), positions.ravel()).reshape(frames, -1, 2)
    inputs[latent_noise] = pairs.transpose(2, 1, 0).reshape(1, width, frames)
    return np.asarray(session.run(None, inputs)[0], np.float32).ravel()


def case(voice: str, path: Path, ids: list[int], speaker: int | None, noise: float) -> dict[str, Any]:
    scales = [0.667 * noise, 1.0, 0.8 * noise]
    audio = reference(path, ids, speaker, scales)
    return {
        "voice": voice,
        "ids": ids,
        "speaker": speaker or 0,
        "scales": dict(zip(["noise_scale", "length_scale", "noise_w"], scales, strict=True)),
        "length": len(audio),
        "stride": STRIDE,
        "samples": [float(f"{sample:.5g}") for sample in audio[::STRIDE]],
    }


def export_small_voice(path: Path) -> None:
    """A three-speaker voice of Piper's own architecture, in which every tensor is random."""
    torch.manual_seed(0)
    model = SynthesizerTrn(
        n_vocab=12,
        spec_channels=4,
        segment_size=4,
        inter_channels=6,
        hidden_channels=8,
        filter_channels=10,
        n_heads=2,
        n_layers=2,
        kernel_size=3,
        p_dropout=0.0,
        resblock="2",
        resblock_kernel_sizes=(3, 5),
        resblock_dilation_sizes=((1, 2), (2, 6)),
        upsample_rates=(4, 2, 4),
        upsample_initial_channel=16,
        upsample_kernel_sizes=(8, 4, 8),
        n_speakers=3,
        gin_channels=5,
    ).eval()
    model.dec.remove_weight_norm()
    for name, tensor in model.named_parameters():
        is_scale = name.endswith(("gamma", "weight_g"))
        spread = 0.8 / math.sqrt(tensor[0].numel()) if tensor.dim() == 3 else 0.3
        # Larger biases in the vocoder would drown the signal that the tests look at.
        if name.startswith("dec.") and name.endswith("bias"):
            spread = 0.02
        tensor.data = torch.randn_like(tensor) * (0.2 if is_scale else spread) + is_scale
    # Equal tensors are exported once, with an Identity node for the second name.
    model.dp.convs.norms_1[1].beta.data = model.dp.convs.norms_1[0].beta.data.clone()

    def speak(ids: torch.Tensor, lengths: torch.Tensor, scales: torch.Tensor, sid: torch.Tensor) -> Any:
        options = {"noise_scale": scales[0], "length_scale": scales[1], "noise_scale_w": scales[2]}
        return model.infer(ids, lengths, sid=sid, **options)[0]

    model.forward = speak
    torch.onnx.export(
        model,
        (torch.randint(12, (1, 20)), torch.tensor([20]), torch.ones(3), torch.tensor([0])),
        path,
        dynamo=False,
        opset_version=15,
        input_names=["input", "input_lengths", "scales", "sid"],
        dynamic_axes={"input": {1: "phonemes"}},
    )


def keep_only_weights(source: Path, target: Path) -> None:
    """Drops the nodes that are far from any weight, and every node's name, as old exports have none."""
    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    near = weights | {n.output[0] for n in model.graph.node if weights & set(n.input)}
    kept = [node for node in model.graph.node if near & set(node.input)]
    for node in kept:
        node.name = ""
    del model.graph.node[:]
    model.graph.node.extend(kept)
    onnx.save(model, target)


def record_waveforms() -> None:
    cases = []
    for name in [DEFAULT_VOICE, HIGH_VOICE]:
        voice = PiperVoice.load(voice_path(name))
        ids = voice.phonemes_to_ids(voice.phonemize("Six sticks, please.")[0])
        cases += [case(name, voice_path(name), ids, None, noise) for noise in (0.0, 1.0)]
    with tempfile.TemporaryDirectory() as folder:
        full = Path(folder) / "small.onnx"
        export_small_voice(full)
        keep_only_weights(full, TESTDATA / "small.onnx")
        ids = [(7 * at * at + at) % 12 for at in range(60)]
        cases += [case("small", full, ids, speaker, 2.0) for speaker in (0, 2)]
    lines = (json.dumps(entry, separators=(",", ":")) + "\n" for entry in cases)
    (TESTDATA / "onnxruntime.jsonl").write_text("".join(lines))


def record_phonemes() -> None:
    """Keeps the voice and text of each line, and rewrites the sentences after them."""
    phonemizer = EspeakPhonemizer()
    lines = []
    for line in PHONEMES.read_text().splitlines():
        voice, text = line.split("\t")[:2]
        spoken = ["".join(sentence) for sentence in phonemizer.phonemize(voice, text)]
        # piper-tts lets the end of one text leak into the next.
        phonemizer.phonemize(voice, " ")
        lines.append("\t".join([voice, text, *filter(None, spoken)]) + "\n")
    PHONEMES.write_text("".join(lines))


if __name__ == "__main__":
    record_phonemes()
    record_waveforms()
