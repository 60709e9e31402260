//! `voxhall pull`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use voxhall_engine::ModelKind;

use crate::settings::Settings;
use crate::startup::{Loading, ModelFiles};

#[derive(clap::Args)]
pub struct Arguments {
    /// Models that speak, with their codecs, or recognisers and aligners [default: en_US-ljspeech-medium]
    models: Vec<String>,
    /// A Llama, a Qwen or fish-agent
    #[arg(long, env = "VOXHALL_CHAT_MODEL", value_name = "MODEL")]
    chat_model: Option<String>,
    /// The YAML settings of `serve`, for the models and the codec that they name
    #[arg(long, env = "VOXHALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Whisper or Qwen3-ASR
    #[arg(long, env = "VOXHALL_ASR_MODEL", value_name = "MODEL")]
    asr_model: Option<String>,
    /// What times words, such as qwen3-aligner
    #[arg(long, env = "VOXHALL_ALIGNER", value_name = "MODEL")]
    aligner: Option<String>,
    #[command(flatten)]
    files: ModelFiles,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { models, chat_model, config, asr_model, aligner, files } = arguments;
    let loading = Loading { asr_model, aligner, ..files.into() };
    let mut settings = Settings { model: models, chat_model, config, loading, ..Settings::default() };
    if settings.config.is_some() {
        settings = settings.complete()?;
    } else if settings.model.is_empty() && settings.chat_model.is_none() {
        settings.model.push(voxhall_models::DEFAULT_MODEL.to_owned());
    }
    let sources = settings.loading.sources();
    let print = |path: PathBuf| writeln!(std::io::stdout(), "{}", path.display());
    for name in &settings.model {
        print(voxhall_models::pull(name, &sources)?)?;
    }
    if let Some(name) = settings.loading.asr_model.as_ref().filter(|name| *name != "none") {
        print(voxhall_models::pull_as(ModelKind::Recogniser, name, &sources)?)?;
    }
    if let Some(name) = &sources.aligner {
        print(voxhall_models::pull_as(ModelKind::Aligner, name, &sources)?)?;
    }
    if let Some(name) = settings.own_chat_model() {
        print(voxhall_models::pull_as(ModelKind::Chat, name, &sources)?)?;
    }
    Ok(())
}
