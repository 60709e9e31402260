"""Stand-ins for the makers' vocabularies, learnt from the benchmark's sentences."""

from __future__ import annotations

import json

from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from tools.shared.harness import sentences

QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")


def learn(words: int, pattern: str) -> Tokenizer:
    """Has just so many tokens, the last of which may be unused."""
    learner = Tokenizer(models.BPE())
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    splitter = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytewise])
    learner.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(vocab_size=words, initial_alphabet=bytewise.alphabet(), show_progress=False)
    learner.train_from_iterator(sentences() + ["202 2026"] * 50, trainer)
    learnt = json.loads(learner.to_str())["model"]
    vocabulary = learnt["vocab"] | {f"Ġunused{id}": id for id in range(len(learnt["vocab"]), words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, list(map(tuple, learnt["merges"])), ignore_merges=True))
    tokenizer.pre_tokenizer = splitter
    return tokenizer
