//! `voxhall models`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use voxhall_engine::model::KnownModel;
use voxhall_models::{PublishedVoice, language_of_code};

use crate::startup::ModelFiles;
use crate::table;

/// More are only counted.
const MOST_LANGUAGES_SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// List only those that speak or hear this language, given as an English name or ISO code
    #[arg(global = true, id = "only_language", long = "language", short = 'l', value_name = "LANGUAGE")]
    language: Option<String>,
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    files: ModelFiles,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the models that are known or on disk; this is the default
    List,
    /// List Piper's voices for a language, from the hub's catalogue
    Search {
        /// Such as de, pt-BR or German
        language: String,
    },
    /// Remove models from the hub's cache
    #[command(alias = "remove")]
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

pub fn run(Arguments { command, language, json, files }: Arguments) -> Result<()> {
    let options = files.options();
    match command.unwrap_or(Command::List) {
        Command::List => {
            let mut models = voxhall_models::known_models(&options);
            if let Some(wanted) = language {
                models.retain(|model| {
                    model.languages.iter().any(|code| language_of_code(code).is_named(&wanted))
                });
            }
            list(&models, json)
        }
        Command::Search { language } => {
            let voices = voxhall_models::search_piper(&language)?;
            ensure!(
                !voices.is_empty(),
                "Piper has no voice for {language:?}; give a language such as de, pt-BR or German"
            );
            list_published(&voices, &voxhall_models::models_on_disk(&options), json)
        }
        Command::Rm { names } => names.iter().try_for_each(|name| {
            let freed = voxhall_models::remove(name, &options)?;
            Ok(writeln!(io::stdout(), "Removed {name} ({})", size(freed))?)
        }),
    }
}

fn list(models: &[KnownModel], as_json: bool) -> Result<()> {
    if as_json {
        let entry = |KnownModel { name, kind, languages, licence, bytes, .. }: &KnownModel| json!({"name": name, "kind": kind.name(), "on_disk": bytes.is_some(), "bytes": bytes, "languages": languages, "licence": licence});
        return Ok(writeln!(io::stdout(), "{}", models.iter().map(entry).collect::<Value>())?);
    }
    let row = |KnownModel { name, kind, languages, licence, bytes, .. }: &KnownModel| {
        let languages = match languages.len() {
            0..=MOST_LANGUAGES_SHOWN => languages.join(" "),
            count => format!("{count} languages"),
        };
        [
            name.clone(),
            kind.name().to_owned(),
            bytes.map(size).unwrap_or_default(),
            languages,
            licence.unwrap_or_default().to_owned(),
        ]
    };
    table::print(Some(["NAME", "KIND", "ON DISK", "LANGUAGES", "LICENCE"]), models.iter().map(row))?;
    eprintln!(
        "\n`voxhall pull NAME` fetches one, and `voxhall models search LANGUAGE` lists more of Piper's voices."
    );
    Ok(())
}

fn list_published(voices: &[PublishedVoice], on_disk: &[KnownModel], as_json: bool) -> Result<()> {
    let is_here = |voice: &PublishedVoice| on_disk.iter().any(|model| model.name == voice.name);
    if as_json {
        let entry = |voice @ PublishedVoice { name, language, speakers, bytes, .. }: &PublishedVoice| json!({"name": name, "language": language, "speakers": speakers, "bytes": bytes, "on_disk": is_here(voice)});
        return Ok(writeln!(io::stdout(), "{}", voices.iter().map(entry).collect::<Value>())?);
    }
    let row = |voice @ PublishedVoice { name, language, speakers, bytes, .. }: &PublishedVoice| {
        [
            name.clone(),
            language.clone(),
            speakers.to_string(),
            size(*bytes),
            if is_here(voice) { "yes" } else { "" }.to_owned(),
        ]
    };
    table::print(Some(["NAME", "LANGUAGE", "SPEAKERS", "SIZE", "ON DISK"]), voices.iter().map(row))
}

fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}
