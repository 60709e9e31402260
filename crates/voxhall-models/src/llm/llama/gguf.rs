//! llama.cpp's names for a Llama's settings, vocabulary and tensors.

use anyhow::{Context, Error, Result, ensure};
use candle_core::quantized::gguf_file::Value;
use serde::Deserialize;
use serde_json::json;
use tokenizers::models::bpe::{BPE, Vocab};
use voxhall_nn::read_back;
use voxhall_nn::transformer::TransformerConfig;
use voxhall_nn::weights::Gguf;

use super::{Config, Dialogue, EMBEDDINGS, HEAD, USUAL_CONTEXT, Vocabulary};
use crate::tokenizer::{Tokenizer, Words};

/// What each pair of channels has its frequency divided by.
const ROPE_SCALES: &str = "rope_freqs.weight";
const ORDINARY_TOKEN: i32 = 1;
const LAYER_PARTS: [(&str, &str); 9] = [
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

pub(super) fn config(file: &Gguf) -> Result<Config> {
    let architecture = file.get("general.architecture", Value::to_string)?;
    ensure!(architecture == "llama", "it holds a {architecture:?} model, not a Llama");
    let count = |key: &str| file.get(&format!("llama.{key}"), Value::to_u64);
    let mut shape = TransformerConfig::deserialize(json!({
        "hidden_size": count("embedding_length")?,
        "intermediate_size": count("feed_forward_length")?,
        "num_hidden_layers": count("block_count")?,
        "num_attention_heads": count("attention.head_count")?,
        "num_key_value_heads": count("attention.head_count_kv")?,
        "head_dim": count("attention.key_length").ok(),
        "rms_norm_eps": file.get("llama.attention.layer_norm_rms_epsilon", Value::to_f32)?,
        "rope_theta": file.get("llama.rope.freq_base", Value::to_f32)?,
    }))?;
    shape.features.has_adjacent_pairs = true;
    if let Some(rope_scales) = file.entry(ROPE_SCALES) {
        shape.rope_scales = read_back(&rope_scales?.read()?.flatten_all()?)?;
    }
    shape.check()?;
    let tokens = file.get("tokenizer.ggml.tokens", Value::to_vec)?.len();
    let context = count("context_length").map_or(USUAL_CONTEXT, |most| most.max(1) as usize);
    Ok(Config { shape, tokens, context, is_tied: true })
}

pub(super) fn vocabulary(file: &Gguf) -> Result<Vocabulary> {
    let is_known = !file.has("tokenizer.ggml.pre")
        || ["llama-bpe", "llama3", "llama-v3", "smaug-bpe"]
            .contains(&file.get("tokenizer.ggml.pre", Value::to_string)?.as_str());
    ensure!(is_known, "its tokenizer is not that of Llama 3");
    let list = |key: &str| file.get(&format!("tokenizer.ggml.{key}"), Value::to_vec);
    let (mut ordinary, mut controls) = (Vocab::default(), std::collections::HashMap::new());
    for ((token, kind), id) in list("tokens")?.iter().zip(list("token_type")?).zip(0..) {
        match kind.to_i32()? {
            ORDINARY_TOKEN => ordinary.insert(token.to_string()?.clone(), id),
            _ => controls.insert(token.to_string()?.clone(), id),
        };
    }
    let merge = |merge: &Value| {
        let (first, second) =
            merge.to_string()?.split_once(' ').context("its tokenizer's merges are damaged")?;
        anyhow::Ok((first.to_owned(), second.to_owned()))
    };
    let merges = list("merges")?.iter().map(merge).collect::<Result<_>>()?;
    let merges = BPE::builder().vocab_and_merges(ordinary, merges).ignore_merges(true).build();
    Ok(Vocabulary { text: Tokenizer::new(merges.map_err(Error::from_boxed)?, Words::Llama3)?, controls })
}

pub(super) fn dialogue(file: &Gguf, vocabulary: &Vocabulary) -> Result<Dialogue> {
    let id = |kind: &str| file.get(&format!("tokenizer.ggml.{kind}_token_id"), Value::to_u32).ok();
    let name = |kind| {
        vocabulary
            .controls
            .iter()
            .find(|(_, token)| Some(**token) == id(kind))
            .map_or(String::new(), |(name, _)| name.clone())
    };
    Ok(Dialogue {
        template: file.get("tokenizer.chat_template", Value::to_string)?.clone(),
        first_token: name("bos"),
        last_token: name("eos"),
        stops: id("eos").into_iter().chain(vocabulary.controls.get("<|eot_id|>").copied()).collect(),
    })
}

pub(super) fn rename(name: &str) -> Option<String> {
    let in_layer = || {
        let (layer, part) = name.strip_prefix("blk.")?.strip_suffix(".weight")?.split_once('.')?;
        let (_, part) = LAYER_PARTS.iter().find(|(known, _)| *known == part)?;
        Some(format!("model.layers.{layer}.{part}.weight"))
    };
    Some(match name {
        ROPE_SCALES => return None,
        "token_embd.weight" => EMBEDDINGS.to_owned(),
        "output.weight" => HEAD.to_owned(),
        "output_norm.weight" => "model.norm.weight".to_owned(),
        _ => in_layer().unwrap_or_else(|| name.to_owned()),
    })
}
