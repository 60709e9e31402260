"""Records what transformers answers with small Qwens of random weights, for the Rust tests."""

from __future__ import annotations

import json
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from tools.shared.harness import ROOT
from tools.shared.weights import random_weights

TESTDATA = ROOT / "crates/voxhall-models/testdata"
# It uses what real templates do: trimmed blocks, a namespace, slices and Python's string methods.
TEMPLATE = """{% set state = namespace(last=0) %}
{% for message in messages[::-1] %}
    {% if message.role.startswith('u') %}{% set state.last = loop.index %}{% endif %}
<|begin_of_text|>{{ message.role | tojson }} {{ state.last }}: {{ message.content.strip().split('?')[0] }}
{{- eos_token }}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""


def record(kind: str) -> dict[str, Any]:
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(TESTDATA / "orpheus/tokenizer.json"), eos_token="<|eot_id|>"
    )
    config = {"model_type": kind, "vocab_size": len(tokenizer), "rms_norm_eps": 1e-6, "rope_theta": 1e4}
    config |= {
        "hidden_size": 128,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "tie_word_embeddings": False,
    }
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config)).eval()
    random_weights.fill(model)
    messages = [{"role": "user", "content": " Who is there? "}]
    prompt = tokenizer.apply_chat_template(messages, chat_template=TEMPLATE, add_generation_prompt=True)
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=16)
    return {"config": config, "template": TEMPLATE, "tokens": tokens[0].tolist()}


if __name__ == "__main__":
    goldens = [json.dumps(record(kind)) for kind in ("qwen2", "qwen3")]
    (TESTDATA / "qwen_chat.json").write_text("[\n" + ",\n".join(goldens) + "\n]\n")
