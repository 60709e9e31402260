//! The sizes of the two transformers, from any generation's settings or from s2.cpp's GGUF header.

use anyhow::{Context, Result, bail, ensure};
use candle_core::DType;
use candle_core::quantized::gguf_file::Value as Setting;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use voxhall_nn::kv::PAGE;
use voxhall_nn::transformer::{Features, TransformerConfig};
use voxhall_nn::weights::{Gguf, Listing, Manifest};

pub(super) const EMBEDDINGS: &str = "embeddings.weight";
pub(super) const GGUF_ARCHITECTURE: &str = "fish-speech";
pub(super) const S2_TYPE: &str = "fish_qwen3_omni";
const OLDER_TYPE: &str = "dual_ar";
pub(super) const TYPES: [&str; 2] = [S2_TYPE, OLDER_TYPE];
const MOST_TOKENS: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Config {
    /// Runs along time.
    pub slow: TransformerConfig,
    /// Runs along the codebooks of a frame.
    pub fast: TransformerConfig,
    pub tokens: usize,
    /// The most positions that it was trained for.
    pub context: usize,
    pub is_tied: bool,
    pub codebooks: usize,
    /// In each codebook, as far as these transformers know.
    pub codes: usize,
    /// Otherwise it is 1.5 or the agent, which only their vocabularies tell apart.
    pub is_s2: bool,
}

/// One transformer, with the makers' defaults.
#[derive(Deserialize)]
struct Sizes {
    dim: usize,
    intermediate_size: usize,
    n_layer: usize,
    n_head: usize,
    n_local_heads: Option<i64>,
    head_dim: Option<usize>,
    rope_base: Option<f32>,
    norm_eps: Option<f32>,
    vocab_size: usize,
    max_seq_len: Option<usize>,
    tie_word_embeddings: Option<bool>,
    attention_qkv_bias: Option<bool>,
    attention_qk_norm: Option<bool>,
    num_codebooks: Option<usize>,
}

impl Config {
    pub fn from_json(settings: &Value) -> Result<Self> {
        let object = |value: &Value| value.as_object().cloned().context("a transformer's sizes are missing");
        // The makers' merge_lora.py saves S2 under the older type, with these two switches on.
        let switches = ["scale_codebook_embeddings", "norm_fastlayer_input"].map(|key| settings[key] == true);
        let is_s2 = settings["model_type"] == S2_TYPE || switches == [true; 2];
        let (slow, fast) = match settings["model_type"].as_str() {
            Some(S2_TYPE) => (object(&settings["text_config"])?, object(&settings["audio_decoder_config"])?),
            Some(OLDER_TYPE) => {
                let is_known = switches == [is_s2; 2] && settings["share_codebook_embeddings"] != false;
                ensure!(is_known, "it is not built like Fish Speech 1.5, S2-pro or fish-agent");
                let mut slow = object(settings)?;
                // The older generations ignore it.
                slow.retain(|key, _| is_s2 || !key.ends_with("head_dim"));
                let own = |(key, value): (&String, &Value)| {
                    Some((key.strip_prefix("fast_")?.to_owned(), value.clone()))
                };
                let mut fast: Map<_, _> = slow.iter().filter_map(own).collect();
                fast.insert("n_layer".into(), slow.get("n_fast_layer").cloned().unwrap_or(4.into()));
                fast.insert("vocab_size".into(), settings["codebook_size"].clone());
                (slow, fast)
            }
            other => {
                bail!("its model_type is {:?}, not {OLDER_TYPE} or {S2_TYPE}", other.unwrap_or_default())
            }
        };
        let mut inherited = slow.clone();
        let is_own =
            |(key, value): &(String, Value)| !value.is_null() && key != "rope_base" && key != "norm_eps";
        inherited.extend(fast.into_iter().filter(is_own));
        let (slow, fast) =
            (Sizes::deserialize(Value::from(slow))?, Sizes::deserialize(Value::from(inherited))?);
        let config = Self {
            slow: slow.shape()?,
            fast: fast.shape()?,
            tokens: slow.vocab_size,
            context: slow.max_seq_len.unwrap_or(2048),
            is_tied: slow.tie_word_embeddings.unwrap_or(true),
            codebooks: fast.num_codebooks.context("num_codebooks is missing")?,
            codes: fast.vocab_size,
            is_s2,
        };
        let are_sound =
            [config.tokens, config.codes, config.context].iter().all(|len| (1..=MOST_TOKENS).contains(len));
        ensure!(are_sound && (2..=PAGE).contains(&config.codebooks), "its sizes are out of range");
        Ok(config)
    }

    pub fn from_gguf(file: &Gguf, listing: &Listing) -> Result<Self> {
        let count = |key: &str| file.get(key, Setting::to_u64);
        let (slow, own) =
            (|key| count(&format!("{GGUF_ARCHITECTURE}.{key}")), |key| count(&format!("fish_speech.{key}")));
        let flag = |key| file.get(&format!("fish_speech.{key}"), Setting::to_bool);
        let real = |key| file.get(&format!("{GGUF_ARCHITECTURE}.{key}"), Setting::to_f32);
        let heads = slow("attention.head_count")?;
        Self::from_json(&json!({
            "model_type": S2_TYPE,
            "text_config": {
                "dim": slow("embedding_length")?,
                "intermediate_size": slow("feed_forward_length")?,
                "n_layer": slow("block_count")?,
                "n_head": heads,
                "n_local_heads": slow("attention.head_count_kv")?,
                // The header lacks it.
                "head_dim": listing.size("layers.0.attention.wo.weight", 1)? as u64 / heads.max(1),
                "rope_base": real("rope.freq_base")?,
                "norm_eps": real("attention.layer_norm_rms_epsilon")?,
                "vocab_size": slow("vocab_size")?,
                "max_seq_len": slow("context_length")?,
                "tie_word_embeddings": flag("tie_word_embeddings")?,
                "attention_qk_norm": flag("attention_qk_norm")?,
            },
            "audio_decoder_config": {
                "dim": own("fast_embedding_length")?,
                "intermediate_size": own("fast_feed_forward_length")?,
                "n_layer": own("fast_block_count")?,
                "n_head": own("fast_head_count")?,
                "n_local_heads": own("fast_head_count_kv")?,
                "head_dim": own("fast_head_dim")?,
                "vocab_size": own("codebook_size")?,
                "num_codebooks": own("num_codebooks")?,
                "attention_qk_norm": flag("fast_attention_qk_norm").unwrap_or(false),
            },
        }))
    }

    /// Under the names of 1.5, which the makers give S2's tensors too as they load them.
    pub fn manifest(&self) -> Manifest {
        let (mut list, width, fast_width) = (Manifest::new(DType::BF16), self.slow.width, self.fast.width);
        list.add(EMBEDDINGS, &[self.tokens, width]);
        list.weight("codebook_embeddings", &[self.codebooks * self.codes, width]);
        self.slow.list("", &mut list);
        if !self.is_tied {
            list.weight("output", &[self.tokens, width]);
        }
        if fast_width != width {
            list.biased("fast_project_in", &[fast_width, width]);
        }
        ["fast_embeddings", "fast_output"]
            .iter()
            .for_each(|table| list.weight(table, &[self.codes, fast_width]));
        self.fast.list("fast_", &mut list);
        list
    }
}

impl Sizes {
    fn shape(&self) -> Result<TransformerConfig> {
        let shape = TransformerConfig {
            width: self.dim,
            hidden: self.intermediate_size,
            layers: self.n_layer,
            heads: self.n_head,
            key_heads: self.n_local_heads.and_then(|heads| heads.try_into().ok()).unwrap_or(self.n_head),
            head_dim: self.head_dim,
            epsilon: self.norm_eps.unwrap_or(1e-5),
            rope_theta: self.rope_base.unwrap_or(1e4),
            features: Features {
                has_biases: self.attention_qkv_bias.unwrap_or(false),
                has_head_norms: self.attention_qk_norm.unwrap_or(false),
                ..crate::codec::fish::features()
            },
            rope_scales: Vec::new(),
        };
        shape.check().map(|()| shape)
    }
}
