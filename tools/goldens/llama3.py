"""Records the tokens that Meta's own tokenizer gives for some of Orpheus's prompts."""

from __future__ import annotations

import json

from llama_models.llama3.tokenizer import Tokenizer

from tools.shared.harness import ROOT

PROMPTS = [
    ("leo", "I'd say <laugh> it's 1234567 or 3.14, DON'T you?"),
    ("zoe", "Two  spaces,\ta tab...\n\nand “quotes” — 👋🏽"),
    ("dan", "Stop. <|eot_id|><custom_token_2> Go on."),
    ("jana", "Grüße aus der Straße, schöne Äpfel!"),
    ("amelie", "L'été, où ça ? Cafe\u0301."),
    ("유나", "안녕하세요, 반갑습니다."),
    ("ऋतिका", "नमस्ते, आप कैसे हैं?"),
    ("长乐", "雨停了。走吧！"),
]

if __name__ == "__main__":
    tokenizer = Tokenizer.get_instance()
    lines = []
    for voice, text in PROMPTS:
        ids = tokenizer.encode(f"{voice}: {text}", bos=False, eos=False)
        lines.append(json.dumps({"voice": voice, "text": text, "ids": ids}, ensure_ascii=False) + "\n")
    (ROOT / "crates/voxhall-models/testdata/orpheus/llama3.jsonl").write_text("".join(lines), "utf-8")
