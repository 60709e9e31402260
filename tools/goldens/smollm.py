"""Records what transformers gives with SmolLM2, whose real weights prove the shared decoder."""

from __future__ import annotations

import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tools.shared.harness import ROOT, SMOLLM

NEW_TOKENS = 32
QUESTIONS = [
    "Hello!",
    "Why is the sky blue?",
    "Write a short poem about a lighthouse keeper who has never seen a ship.",
    "List four uses for a brick.",
    "Explain to a child of seven how a seed turns into a tree, and why that takes so many years.",
    "What is 12 times 12? Show your working.",
    "Write a Python function that reverses a string.",
    "Summarise this: The ferry left at dawn, crossed the strait in thick fog, waited two hours for a berth, "
    "and unloaded its sheep at noon, by which time the market had closed and the buyers had gone home.",
]

if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    cases = []
    for question in QUESTIONS:
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)[
            0, inputs.input_ids.shape[1] :
        ]
        cases.append({"prompt": prompt, "answer": tokenizer.decode(tokens), "tokens": len(tokens)})
    path = ROOT / "crates/voxhall-models/testdata/smollm2.json"
    path.write_text(json.dumps(cases, indent=1) + "\n")
