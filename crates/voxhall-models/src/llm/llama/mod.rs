//! A Llama's or a Qwen's settings, vocabulary and weights, from transformers' files or from llama.cpp's.

mod gguf;

use std::collections::HashMap;
use std::f32::consts::TAU;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, bail, ensure};
use candle_core::DType;
use serde::Deserialize;
use serde_json::Value;
use voxhall_nn::transformer::TransformerConfig;
use voxhall_nn::weights::{Checkpoint, Entry, Gguf, Manifest, Weights};

use crate::source::files::{Files, folder_of, read_json};
use crate::tokenizer::Tokenizer;

pub(crate) const SETTINGS: &str = "config.json";
pub(crate) const VOCABULARY: &str = "tokenizer.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
const USUAL_CONTEXT: usize = 2048;

pub(crate) enum LlamaFiles {
    Transformers(Files),
    Gguf(Gguf),
}

pub(crate) struct Config {
    pub shape: TransformerConfig,
    pub tokens: usize,
    /// The most positions that it was trained for.
    pub context: usize,
    /// Whether the embeddings may be the output head too.
    pub is_tied: bool,
}

pub(crate) struct Vocabulary {
    pub text: Tokenizer,
    /// The tokens that no text can give.
    pub controls: HashMap<String, u32>,
}

/// How a chat model's conversations are written.
pub(crate) struct Dialogue {
    pub template: String,
    /// What the template calls `bos_token` and `eos_token`.
    pub first_token: String,
    pub last_token: String,
    pub stops: Vec<u32>,
}

/// Llama 3 slows its long waves by `factor`, keeps its short ones, and blends those between.
#[derive(Deserialize)]
struct Llama3Scaling {
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
}

impl LlamaFiles {
    pub fn config(&self) -> Result<Config> {
        match self {
            Self::Transformers(files) => {
                Config::from_json(files.json(SETTINGS)?).with_context(|| format!("its {SETTINGS} is wrong"))
            }
            Self::Gguf(file) => gguf::config(file),
        }
    }

    /// The name of the checkpoint that it was converted or tuned from, if its files say.
    pub fn origin(&self) -> Option<String> {
        match self {
            Self::Transformers(files) => {
                Some(files.json::<Value>(SETTINGS).ok()?["_name_or_path"].as_str()?.to_owned())
            }
            Self::Gguf(file) => file.get("general.name", |name| name.to_string().cloned()).ok(),
        }
    }

    pub fn vocabulary(&self, config: &Config) -> Result<Vocabulary> {
        let vocabulary = match self {
            Self::Transformers(files) => Vocabulary::from_json(files.json(VOCABULARY)?)
                .with_context(|| format!("its {VOCABULARY} is wrong"))?,
            Self::Gguf(file) => gguf::vocabulary(file)?,
        };
        ensure!(
            vocabulary.text.fits(config.tokens),
            "its vocabulary has more than the model's {} tokens",
            config.tokens
        );
        Ok(vocabulary)
    }

    pub fn dialogue(&self, vocabulary: &Vocabulary) -> Result<Dialogue> {
        let files = match self {
            Self::Transformers(files) => files,
            Self::Gguf(file) => return gguf::dialogue(file, vocabulary),
        };
        let settings: Value = files.json("tokenizer_config.json")?;
        let template = match settings["chat_template"].as_str() {
            Some(template) => template.to_owned(),
            None => {
                std::fs::read_to_string(files.get("chat_template.jinja").context("it has no chat template")?)?
            }
        };
        let token = |key: &str| {
            settings[key].as_str().or(settings[key]["content"].as_str()).unwrap_or_default().to_owned()
        };
        let generation =
            files.optional("generation_config.json")?.and_then(|path| read_json::<Value>(&path).ok());
        let ends = generation.unwrap_or_default()["eos_token_id"].take();
        let mut stops =
            Vec::deserialize(&ends).unwrap_or_else(|_| u32::deserialize(&ends).into_iter().collect());
        stops.extend(vocabulary.controls.get(&token("eos_token")));
        Ok(Dialogue { template, first_token: token("bos_token"), last_token: token("eos_token"), stops })
    }

    pub fn checkpoint(&self, config: &Config) -> Result<Checkpoint> {
        match self {
            Self::Transformers(files) => files.checkpoint(WEIGHTS, &config.manifest()),
            Self::Gguf(file) => file.list(gguf::rename)?.check(&config.manifest()),
        }
    }

    /// Downloads transformers' files if need be, the small ones first, and returns their folder.
    pub fn fetch(files: &Files) -> Result<PathBuf> {
        [SETTINGS, VOCABULARY].into_iter().try_for_each(|file| files.get(file).map(drop))?;
        folder_of(&files.shards(WEIGHTS)?)
    }
}

impl Config {
    pub fn from_json(mut settings: Value) -> Result<Self> {
        let kind = settings["model_type"].as_str().unwrap_or_default().to_owned();
        ensure!(
            ["llama", "qwen2", "qwen3"].contains(&kind.as_str()),
            "its model_type is not llama, qwen2 or qwen3"
        );
        // transformers 5 keeps the base with the scaling.
        let rope =
            settings.get("rope_parameters").or(settings.get("rope_scaling")).cloned().unwrap_or_default();
        if let Some(theta) = rope.get("rope_theta") {
            settings["rope_theta"] = theta.clone();
        }
        let mut shape = TransformerConfig::deserialize(&settings)?;
        (shape.features.has_biases, shape.features.has_head_norms) = (kind == "qwen2", kind == "qwen3");
        shape.check()?;
        match rope.get("rope_type").or(rope.get("type")).and_then(Value::as_str) {
            None | Some("default") => {}
            Some("llama3") => {
                let scaling = Llama3Scaling::deserialize(&rope)?;
                shape.rope_scales = shape.frequencies().map(|frequency| scaling.scale(frequency)).collect();
            }
            Some(other) => bail!("{other:?} RoPE scaling is not supported"),
        }
        let tokens = u32::deserialize(&settings["vocab_size"]).context("vocab_size")? as usize;
        let context =
            settings["max_position_embeddings"].as_u64().map_or(USUAL_CONTEXT, |most| most.max(1) as usize);
        shape.check().map(|()| Self {
            shape,
            tokens,
            context,
            is_tied: settings["tie_word_embeddings"] == true,
        })
    }

    pub fn manifest(&self) -> Manifest {
        let mut manifest = Manifest::new(DType::F32);
        self.shape.list("model.", &mut manifest);
        for table in [EMBEDDINGS, HEAD] {
            manifest.add(table, &[self.tokens, self.shape.width]);
        }
        manifest.optional = self.is_tied.then_some(HEAD);
        manifest
    }
}

/// The tensor that gives the logits. A fine-tune may have trained its own, though its settings say tied.
pub(crate) fn head<'a>(weights: &'a Weights) -> Result<&'a Entry> {
    weights.entry(HEAD).or_else(|_| weights.entry(EMBEDDINGS))
}

impl Llama3Scaling {
    fn scale(&self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings * frequency / TAU;
        let kept =
            ((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)).clamp(0.0, 1.0);
        ((1.0 - kept) / self.factor + kept).recip()
    }
}

impl Vocabulary {
    pub fn from_json(mut file: Value) -> Result<Self> {
        let added = file.get_mut("added_tokens").context("it has no added_tokens")?;
        let added: Vec<AddedToken> =
            serde_json::from_value(std::mem::replace(added, Value::Array(Vec::new())))?;
        // Training leaves these set in a fine-tune's file.
        (file["padding"], file["truncation"]) = (Value::Null, Value::Null);
        let text = Tokenizer::Bpe(Box::new(file.to_string().parse().map_err(Error::from_boxed)?));
        Ok(Self { text, controls: added.into_iter().map(|token| (token.content, token.id)).collect() })
    }
}
