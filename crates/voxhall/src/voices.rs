//! `voxhall voices`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use voxhall_engine::{Error, Limits, ModelInfo, ModelKind, Source};
use voxhall_voices::{Description, Material, Memory, Profile, Recording, Store, Upload, VoiceError};

use crate::startup::{self, Loading, ModelFiles};
use crate::{output, table};

/// Thirty seconds of stereo at the highest rate and depth, and then some.
const MAX_CLIP_BYTES: u64 = 64 << 20;
/// What Qwen3-TTS and Orpheus take, for all of a voice's clips together.
const USUAL_LONGEST_SECONDS: f64 = 60.0;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Where voices are stored [default: voxhall in the user's data folder]
    #[arg(long, env = "VOXHALL_DATA_DIR", value_name = "FOLDER", global = true)]
    data_dir: Option<PathBuf>,
    /// A bucket to store voices in instead, as s3://BUCKET/PREFIX
    #[arg(long, env = "VOXHALL_VOICE_STORE", value_name = "URL", global = true)]
    voice_store: Option<String>,
    /// The name of an API key, whose voices are meant [default: those that all keys share]
    #[arg(long, value_name = "NAME", global = true)]
    owner: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the stored voices, and those of the models on disk
    List {
        /// List this model's own voices instead
        #[arg(long, short)]
        model: Option<String>,
        /// Without --model, it has only the stored voices
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        files: ModelFiles,
    },
    /// Store a voice
    Add(Addition),
    /// Remove a stored voice
    #[command(alias = "remove")]
    Rm { name: String },
    /// Write a voice's embedding as a speaker profile
    Export {
        name: String,
        /// The file to write, or a folder for NAME.safetensors
        #[arg(long, short, value_name = "PATH", default_value = ".")]
        output: PathBuf,
        /// The Qwen3-TTS Base checkpoint that the profile is for; needed unless the voice is an embedding
        #[arg(long, short)]
        model: Option<String>,
    },
}

#[derive(clap::Args)]
struct Addition {
    name: String,
    /// Clips of 1 to 120 seconds, or one .safetensors speaker profile
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// What is said, once for each clip [default: a .txt or .lab file beside the clip]
    #[arg(long, short, value_name = "TEXT")]
    transcript: Vec<String>,
    #[arg(long, short, value_name = "TEXT")]
    description: Option<String>,
    /// Replace the voice of this name, if there is one
    #[arg(long)]
    replace: bool,
    /// A cloning model that must be able to speak in the voice
    #[arg(long, short)]
    model: Option<String>,
    /// That model's codec, for Orpheus or Fish Speech [default: the official one]
    #[arg(long, env = "VOXHALL_CODEC")]
    codec: Option<String>,
    /// The Whisper model that writes a missing transcript and checks a given one; or none [default: whisper-base]
    #[arg(long, env = "VOXHALL_ASR_MODEL", value_name = "MODEL")]
    asr_model: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if let Command::List { model: Some(name), json, files } = arguments.command {
        ensure!(
            voxhall_models::kind_of(&name) == ModelKind::Speech,
            "{name} does not speak, so it has no voices"
        );
        return list_own(&voxhall_models::describe(&name, &files.options())?, json);
    }
    let store = startup::store(arguments.voice_store.as_deref(), arguments.data_dir.as_deref())?;
    let (store, out) =
        (arguments.owner.map(|owner| store.of_owner(&owner)).unwrap_or(store), &mut io::stdout());
    startup::runtime()?.block_on(async {
        match arguments.command {
            Command::List { json, files, .. } => list(&store, files, json).await,
            Command::Add(addition) => add(&store, addition).await,
            Command::Rm { name } if store.remove(&name).await? => Ok(writeln!(out, "Removed {name}")?),
            Command::Rm { name } => Err(unknown(&store, &name).await?.into()),
            Command::Export { name, output, model } => export(&store, &name, output, model).await,
        }
    })
}

async fn list(store: &Store, files: ModelFiles, as_json: bool) -> Result<()> {
    let voices = store.list().await?;
    if as_json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&voices)?)?);
    }
    if voices.is_empty() {
        eprintln!("No voices are stored. Add one with: voxhall voices add NAME CLIP");
    }
    let stored = voices.iter().map(|voice| {
        [voice.name.clone(), voice.summary(), voice.metadata.get("description").cloned().unwrap_or_default()]
    });
    let models: Vec<_> =
        voxhall_models::models_on_disk(&files.options()).into_iter().filter_map(|model| model.info).collect();
    table::print(None, stored.chain(models.iter().flat_map(|model| own_rows(model))))
}

fn list_own(model: &ModelInfo, as_json: bool) -> Result<()> {
    if !as_json {
        if model.voices.is_empty() {
            eprintln!("{} has no voices of its own. Add one with: voxhall voices add NAME CLIP", model.id);
        }
        return table::print(None, own_rows(model));
    }
    let entry = |(at, name): (usize, &String)| {
        let language = model.language_of(name).map(|language| &language.code);
        json!({"name": name, "model": model.id, "language": language, "description": model.descriptions.get(at)})
    };
    Ok(writeln!(io::stdout(), "{}", model.voices.iter().enumerate().map(entry).collect::<Value>())?)
}

fn own_rows(model: &ModelInfo) -> impl Iterator<Item = [String; 3]> {
    model.voices.iter().enumerate().map(|(at, name)| {
        let language = model.language_of(name).map(|language| &language.name);
        [
            name.clone(),
            format!("of {}", model.id),
            model.descriptions.get(at).or(language).cloned().unwrap_or_default(),
        ]
    })
}

async fn add(store: &Store, addition: Addition) -> Result<()> {
    let Addition { name, files, transcript, description, replace, model, codec, asr_model } = addition;
    let taken = || anyhow!("there is already a voice named {name:?}; give --replace to replace it");
    let is_stored = store.get(&name).await?.is_some() && !store.is_borrowed(&name).await;
    ensure!(replace || !is_stored, taken());
    let (material, mut metadata) = read_material(&files, transcript)?;
    metadata.extend(description.map(|text| ("description".to_owned(), text)));

    let mut upload = Upload::new(material, &Memory::default()).await?;
    if model.is_none() && upload.seconds() > USUAL_LONGEST_SECONDS {
        let doubt = format!(
            "the clips last {:.1} s in all, and Qwen3-TTS and Orpheus take up to {USUAL_LONGEST_SECONDS} s",
            upload.seconds()
        );
        ensure!(!is_stored, "{doubt}; to replace {name:?} with them, name a --model that takes them");
        tracing::warn!("{doubt}");
    }
    let engine =
        Loading { asr_model, codec, ..Loading::default() }.engine(model.as_slice(), Limits::default())?;
    ensure!(engine.models().iter().all(|model| model.clones), Error::CannotClone);
    upload
        .review(&engine, engine.models(), None)
        .await?
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));

    let stored = match replace {
        true => store.put(&name, upload, metadata).await,
        false => store.create(&name, upload, metadata).await.map(|voice| (voice, false)),
    };
    let (voice, was_stored) = match stored {
        Err(VoiceError::Taken) => return Err(taken()),
        stored => stored?,
    };
    let verb = if was_stored { "Replaced" } else { "Added" };
    Ok(writeln!(io::stdout(), "{verb} {name} ({})", voice.summary())?)
}

fn read_material(files: &[PathBuf], transcripts: Vec<String>) -> Result<(Material, Description)> {
    if let Some(path) = files.iter().find(|path| Profile::has_extension(path)) {
        ensure!(
            files.len() == 1 && transcripts.is_empty(),
            "a profile is a whole voice; give nothing else with it"
        );
        let Profile { embedding, metadata } = Profile::read(path)?;
        return Ok((Material::Embedding(embedding), metadata));
    }
    ensure!(
        [0, files.len()].contains(&transcripts.len()),
        "give --transcript once for each clip, or not at all"
    );
    let mut transcripts = transcripts.into_iter();
    let read = |path: &PathBuf| {
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_CLIP_BYTES + 1).read_to_end(&mut bytes));
        let len = read.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            len as u64 <= MAX_CLIP_BYTES,
            "{} is too large; a clip must last from 1 to 120 s",
            path.display()
        );
        Ok(Recording {
            bytes,
            transcript: transcripts.next().map_or_else(|| transcript_beside(path), |text| Ok(Some(text)))?,
        })
    };
    Ok((Material::Recordings(files.iter().map(read).collect::<Result<_>>()?), Description::new()))
}

fn transcript_beside(clip: &Path) -> Result<Option<String>> {
    let found = ["txt", "lab", "TXT", "LAB"]
        .map(|kind| clip.with_extension(kind))
        .into_iter()
        .find(|path| path.is_file() && path != clip);
    let read = |path: PathBuf| {
        let text =
            voxhall_text::read_text(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(text.trim().to_owned())
    };
    found.map(read).transpose()
}

async fn export(store: &Store, name: &str, mut path: PathBuf, model: Option<String>) -> Result<()> {
    let Some(voice) = store.get(name).await? else { return Err(unknown(store, name).await?.into()) };
    let (reference, mut metadata) = (store.material(&voice).await?.into_reference().await?, voice.metadata);
    let embedding = match (reference.source(), model) {
        (Source::Embedding(values), _) => values.clone(),
        (Source::Clips(clips), Some(model)) => {
            voxhall_models::speaker_embedding(&model, startup::host_backend()?, clips)?
        }
        (Source::Clips(_), None) => {
            bail!("an embedding belongs to one model; name it, as in --model qwen3-tts-0.6b-base")
        }
    };
    metadata.insert("speaker_id".to_owned(), voice.name.clone());
    if path.is_dir() {
        path.push(format!(
            "{}.safetensors",
            voice.name.trim_start_matches('.').replace(['/', '\\', ':'], "_")
        ));
    }
    output::replace(&path, |file| Ok(file.write_all(&Profile { embedding, metadata }.to_bytes()?)?))?;
    Ok(writeln!(io::stdout(), "{}", path.display())?)
}

async fn unknown(store: &Store, name: &str) -> Result<Error> {
    Ok(Error::unknown_voice(name, store.list().await?.iter().map(|voice| voice.name.as_str())))
}
