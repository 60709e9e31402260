"""Records what Fish Speech's own code computes on random weights, for the Rust tests to compare with."""

from __future__ import annotations

import argparse
import contextlib
import io
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from tools.shared.harness import ROOT, in_new_process
from tools.shared.weights import fish_checkpoint, fish_gguf, noise
from tools.shared.weights.fish_makers import Makers

Goldens = dict[str, Any]

TESTDATA = ROOT / "crates/voxhall-models/testdata/fish"
# The twins of these are in `fish/tests/parity.rs`.
FRAMES, LOGIT_STRIDE, SAMPLE_STRIDE = 24, 23, 61
CLIPS = {"It’s the first clip,, and long.": 300_001, "And a second.": 40_000}
SEGMENTS = {
    "1.5": ["We’ll sail at 10:45,, I think.", "Bring the   oars!"],
    "s2": ["<|speaker:0|>[laugh] We sail at 10:45.", "<|speaker:1|>Bring the oars!"],
}
FIREFLY_CODES = 1000


class Recorder:
    """Keeps the logits that Voxhall computes too, and bars the tokens that it never draws."""

    def __init__(
        self, model: Any, slow: list[int], fast: slice, first_depth: int, steer: Callable[..., None]
    ):
        self.slow: list[Any] = []
        self.fast: list[Any] = []
        run_slow, run_fast = model.forward_generate, model.forward_generate_fast

        def only(logits: Any, kept: Any) -> Any:
            barred = torch.full_like(logits, -torch.inf)
            barred[..., kept] = logits[..., kept]
            return barred

        def record_slow(*arguments: Any, **settings: Any) -> Any:
            result = run_slow(*arguments, **settings)
            self.slow.append(result.logits[0, -1, slow])
            result.logits = only(result.logits, slow)
            steer(len(self.slow) - 1, result.logits)
            return result

        def record_fast(x: Any, depth: Any) -> Any:
            logits = run_fast(x, depth)
            if depth >= first_depth:
                self.fast.append(logits[0, -1, fast].clone())
            return only(logits, fast)

        model.forward_generate, model.forward_generate_fast = record_slow, record_fast

    def take(self, name: str, spoken: Any = slice(FRAMES)) -> Goldens:
        """`spoken` picks the rows that have codes."""
        slow, fast = torch.stack(self.slow), torch.stack(self.fast)
        fast = fast.view(len(slow), -1)
        self.slow, self.fast = [], []
        return {
            f"{name}.{kind}": logits.flatten()[::LOGIT_STRIDE]
            for kind, logits in (("slow", slow[:FRAMES]), ("fast", fast[spoken]))
        }


def record_codec(codec: Any, is_s2: bool) -> Goldens:
    clips = [torch.from_numpy(noise.clip(length))[None, None] for length in CLIPS.values()]
    margins: list[Any] = []

    def record_margin(layer: Any, inputs: Any) -> None:
        margins.append((layer.bound(inputs[0][0]) % 1 - 0.5).abs().amin(1))

    for group in [] if is_s2 else codec.quantizer.residual_fsq.rvqs:
        group.layers[0].register_forward_pre_hook(record_margin)
    codes = [codec.encode(clip, torch.tensor([clip.shape[2]]))[0] for clip in clips]
    frames = torch.tensor([codes[0].shape[2]])
    waveform = codec.from_indices(codes[0].clone()) if is_s2 else codec.decode(codes[0], frames)[0]
    goldens = {f"codes.{index}": clip[0].T for index, clip in enumerate(codes)}
    for index, clip in enumerate(codes):
        # How far each of Firefly's codes is from being rounded the other way.
        own = margins[index * clip.shape[1] : (index + 1) * clip.shape[1]]
        goldens[f"margins.{index}"] = torch.stack(own, 1) if own else torch.zeros(0)
    return goldens | {"waveform": waveform.flatten()[::SAMPLE_STRIDE]}


def record_speech(makers: Makers, model: Any, references: list[Any]) -> Goldens:
    """Two segments with no voice, where the second follows the first, and then one in a cloned voice."""
    is_s2, stop = makers.generation == "s2", model.tokenizer.get_token_id("<|im_end|>")
    first, codes = model.tokenizer.semantic_begin_id, model.config.codebook_size if is_s2 else FIREFLY_CODES

    def stop_on_time(step: int, logits: Any) -> None:
        logits[..., stop] = 1e4 if step == FRAMES else -torch.inf

    recorder = Recorder(model, [*range(first, first + codes), stop], slice(codes), 1, stop_on_time)
    goldens, names, generate = {}, ["first", "second", "cloned"], makers.inference.generate

    def record(**settings: Any) -> Any:
        rows, name, length = generate(**settings), names.pop(0), settings["prompt"].shape[1]
        goldens.update(recorder.take(name))
        # The codes that are drawn with a stop token are never read.
        rows = rows.clone()
        rows[1:, rows[0] == stop] = 0
        goldens.update({f"{name}.prompt": rows[:, :length].T, f"{name}.frames": rows[:, length:-1].T})
        return rows

    makers.inference.generate = record
    texts = SEGMENTS[makers.generation]
    settings = {"model": model, "device": "cpu", "decode_one_token": makers.inference.decode_one_token_ar}
    settings |= {"top_k": 1} if is_s2 else {"top_p": 1e-9, "repetition_penalty": 1.2, "max_length": 4096}
    settings |= {"chunk_length": 40, "max_new_tokens": 2 * FRAMES}
    with contextlib.redirect_stdout(io.StringIO()):
        list(makers.inference.generate_long(text=" ".join(texts), **settings))
        list(
            makers.inference.generate_long(
                text=texts[0], prompt_text=[*CLIPS], prompt_tokens=references, **settings
            )
        )
    return goldens


def record_chat(makers: Makers, model: Any, codes: Any) -> Goldens:
    """An answer to a new question, and one that goes on from an unfinished message."""
    chat, tokenizer = makers.conversation, model.tokenizer
    semantic, stop = tokenizer.convert_tokens_to_ids(["<|semantic|>", "<|im_end|>"])

    def speak_in_bursts(step: int, logits: Any) -> None:
        logits[..., stop] = -torch.inf
        logits[..., semantic] = 1e4 if step % 10 >= 3 else -torch.inf

    everything = list(range(model.config.vocab_size))
    recorder = Recorder(model, everything, slice(1, FIREFLY_CODES + 1), 0, speak_in_bursts)
    messages = [
        chat.Message(role="system", parts=[chat.TextPart(text="Be brief.")]),
        chat.Message(role="user", parts=[chat.TextPart(text="Listen: "), chat.VQPart(codes=codes)]),
    ]
    goldens: Goldens = {}
    for name, parts in (("answer", []), ("resumed", [chat.TextPart(text="Well,")])):
        last = chat.Message(role="assistant", parts=parts, add_im_end=False)
        prompt = chat.Conversation([*messages, last]).encode_for_inference(
            tokenizer, model.config.num_codebooks
        )
        rows = makers.inference.generate_agent(
            model=model,
            prompt=prompt,
            max_new_tokens=FRAMES,
            im_end_id=stop,
            semantic_id=semantic,
            decode_one_token=makers.inference.decode_one_token_ar_agent,
            top_p=1e-9,
            repetition_penalty=1.2,
        )
        goldens |= {f"{name}.prompt": prompt.T, f"{name}.frames": torch.cat(list(rows))[..., 0]}
        goldens |= recorder.take(name, goldens[f"{name}.frames"][:, 0] == semantic)
    return goldens


def record(checkout: Path, generation: str, folder: Path, is_small: bool) -> None:
    torch.set_grad_enabled(False)
    makers = Makers(checkout, generation)
    goldens = record_codec(fish_checkpoint.save(makers, folder, is_small), generation == "s2")
    model, codes = (
        makers.model(folder, torch.float32),
        [goldens[f"codes.{index}"].T.int() for index in (0, 1)],
    )
    goldens |= (
        record_chat(makers, model, codes[1]) if generation == "agent" else record_speech(makers, model, codes)
    )
    kept = {name: (x if x.is_floating_point() else x.long()).contiguous() for name, x in goldens.items()}
    save_file(kept, folder / "goldens.safetensors")


def record_wrapped(path: Path) -> None:
    """A file as training saves one."""
    tensors = {
        "generator.a.weight": torch.arange(6.0).view(2, 3),
        "generator.causal_mask": torch.ones(2).bool(),
    }
    torch.save({"epoch": 3, "state_dict": tensors | {"discriminator.b": torch.ones(1).long()}}, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fish", type=Path, help="a Git checkout of fishaudio/fish-speech, with its tags")
    parser.add_argument("s2cpp", type=Path, help="a Git checkout of rodrigomatta/s2.cpp")
    parser.add_argument(
        "folder", type=Path, nargs="?", help="keeps whole checkpoints there, at real sizes too"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.folder or Path(scratch)
        for generation in ("1.5", "s2", "agent"):
            in_new_process(record, arguments.fish, generation, root / generation, True)
            if arguments.folder and generation != "agent":
                in_new_process(record, arguments.fish, generation, root / f"{generation}-wide", False)
        exported = fish_gguf.export(arguments.s2cpp, root / "s2")
        fish_gguf.to_q6_k(exported)
        if arguments.folder:
            return
        for name in ("config.json", "tokenizer.json", "tokenizer.tiktoken", "goldens.safetensors"):
            for path in root.glob(f"*/{name}"):
                (TESTDATA / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, TESTDATA / path.parent.name)
        (TESTDATA / "s2/gguf.header").write_bytes(fish_gguf.header(exported))
        record_wrapped(TESTDATA / "wrapped.pth")


if __name__ == "__main__":
    main()
