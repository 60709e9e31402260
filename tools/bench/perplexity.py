"""Measures SmolLM2's perplexity in llama.cpp's Q4_K_M, on the text with which a test measures int4."""

from __future__ import annotations

import tempfile
from pathlib import Path

import llama_cpp
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tools.shared.harness import ROOT, SMOLLM
from tools.shared.weights import orpheus_checkpoint as checkpoint

TEXTS = ["crates/voxhall/src/bench/sentences.txt", "LICENSE-APACHE"]
CONTEXT = 512


def perplexity(path: Path, tokens: list[int]) -> float:
    model, surprises = llama_cpp.Llama(str(path), n_ctx=CONTEXT, logits_all=True, verbose=False), []
    for passage in torch.tensor(tokens).split(CONTEXT):
        model.reset()
        model.eval(passage.tolist())
        logits = torch.from_numpy(model.scores[: len(passage) - 1])
        surprises.append(torch.nn.functional.cross_entropy(logits, passage[1:], reduction="none"))
    return float(torch.cat(surprises).mean().exp())


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM).backend_tokenizer
    tokens = tokenizer.encode(
        "".join((ROOT / name).read_text() for name in TEXTS), add_special_tokens=False
    ).ids
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "f32.gguf"
        tensors = ((name, tensor.detach().numpy()) for name, tensor in model.named_parameters())
        checkpoint.write_gguf(
            path, model.config.to_dict(), tokenizer, tensors, ends=("<|im_start|>", "<|im_end|>")
        )
        exact, rounded = (perplexity(file, tokens) for file in (path, checkpoint.quantise(path, "q4_k_m")))
    print(f"{len(tokens)} tokens: {exact:.3f} in f32, {rounded:.3f} in Q4_K_M ({rounded / exact - 1:+.1%})")
