//! The flags of `say`, and the text, request and engine that they stand for.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use voxhall_audio::Format;
use voxhall_engine::model::KnownModel;
use voxhall_engine::{Engine, Limits, ModelInfo, ModelKind, Request};
use voxhall_text::{Chapter, Document, DocumentError, Encoding, NotText, Scope, UTF_8};
use voxhall_voices::STOCK_VOICES;

use super::contents::Selection;
use crate::startup::{self, Loading, VoiceSources};

const MOST_FILE_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// The text; without it, --file or standard input is read
    text: Option<String>,
    /// A text, Markdown, HTML, Word, PDF or EPUB file to read, or SubRip or WebVTT subtitles to dub
    #[arg(long, short, conflicts_with = "text")]
    pub(super) file: Option<PathBuf>,
    /// That of the file or of standard input, such as windows-1252 or shift_jis [default: UTF-8, or UTF-16 with a mark]
    #[arg(long, value_name = "LABEL", conflicts_with = "text", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The file to write; without it, audio is played, or goes to standard output if that is not a terminal
    #[arg(long, short, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Write a file for each chapter, in the folder or beside the file that -o names
    #[arg(long, requires = "output", conflicts_with = "duration")]
    pub(super) chapters: bool,
    /// Print each chapter's number, estimated length and title
    #[arg(long)]
    pub(super) list_chapters: bool,
    /// Speak only these chapters, as in 3-5 or 1,4,7-
    #[arg(long, value_name = "CHAPTERS")]
    pub(super) only: Option<Selection>,
    /// Also read front and back matter, notes, and a web page's menus
    #[arg(long)]
    everything: bool,
    /// For the audio's tags [default: the document's own, else its file's name]
    #[arg(long, value_name = "TEXT")]
    pub(super) title: Option<String>,
    /// For the audio's tags [default: the document's own]
    #[arg(long, value_name = "NAME")]
    pub(super) author: Option<String>,
    /// A JPEG or PNG for the audio's tags [default: the book's own]
    #[arg(long, value_name = "FILE")]
    pub(super) cover: Option<PathBuf>,
    /// mp3, wav, pcm, f32, opus, flac, aac, m4a, m4b, mulaw or alaw [default: from the output's name, else wav]
    #[arg(long, value_parser = Format::of_file)]
    pub(super) format: Option<Format>,
    /// A model's name, hub repository, folder or file; repeat to load several [default: en_US-ljspeech-medium]
    #[arg(long, short, env = "VOXHALL_MODEL", value_delimiter = ',')]
    pub(super) model: Vec<String>,
    /// A voice of your own or of a model; Piper's, Kokoro's and those on disk need no --model
    #[arg(long, short)]
    voice: Option<String>,
    /// An English name or ISO code [default: auto]
    #[arg(long, short)]
    language: Option<String>,
    /// How to speak, for a model that follows instructions
    #[arg(long, visible_alias = "instruct", value_name = "TEXT")]
    instructions: Option<String>,
    /// From 0.25 to 4 [default: 1]
    #[arg(long)]
    pub(super) speed: Option<f32>,
    /// Stretch the speech to last this long
    #[arg(long, value_name = "SECONDS")]
    pub(super) duration: Option<f32>,
    /// Silence before the speech
    #[arg(long, value_name = "MS", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=30_000))]
    lead_in_ms: u32,
    /// A file of lines such as `SQL = sequel`
    #[arg(long, env = "VOXHALL_PRONUNCIATIONS", value_name = "FILE")]
    pronunciations: Option<PathBuf>,
    /// Leave Markdown, emoji, numbers and the like as they are written
    #[arg(long)]
    no_normalize: bool,
    /// Repeats a take [default: 0 for a file or a long text, else any]
    #[arg(long)]
    seed: Option<u64>,
    /// From 0, which removes all randomness, to 2 [default: the model's own]
    #[arg(long)]
    temperature: Option<f32>,
    /// In hertz [default: the model's own]
    #[arg(long)]
    pub(super) sample_rate: Option<u32>,
    /// Also write subtitles, to a .srt or .vtt file; with --chapters, beside each chapter
    #[arg(long, value_name = "FILE")]
    pub(super) subtitles: Option<PathBuf>,
    /// Transcribe each sentence, and take it again if words were dropped or added
    #[arg(long)]
    verify: bool,
    /// How many parts of a long text are spoken at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(super) max_streams: u16,
    /// Print what would be spoken, a segment on each line
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) loading: Loading,
    #[command(flatten)]
    sources: VoiceSources,
    /// That of the document, where it is to pick the voice.
    #[arg(skip)]
    own_language: Option<String>,
}

impl Arguments {
    pub(super) fn read_document(&self) -> Result<Document> {
        let scope = if self.everything { Scope::Everything } else { Scope::Work };
        let read = |source: &mut dyn Read| {
            let mut bytes = Vec::new();
            source.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MOST_FILE_BYTES, "it is larger than {} GB", MOST_FILE_BYTES >> 30);
            match Document::read(&bytes, self.encoding.unwrap_or(UTF_8), scope) {
                Err(error @ DocumentError::NotText(NotText::Encoding { .. })) => {
                    bail!("{error}, or name its encoding, as in --encoding windows-1252")
                }
                document => Ok(document?),
            }
        };
        match (&self.text, &self.file) {
            (Some(text), _) if self.chapters || self.list_chapters || self.only.is_some() => {
                read(&mut text.as_bytes())
            }
            (Some(text), _) => Ok(Document {
                chapters: vec![Chapter { title: None, text: text.clone() }],
                ..Document::default()
            }),
            (None, Some(path)) if path != Path::new("-") => std::fs::File::open(path)
                .map_err(Into::into)
                .and_then(|mut file| read(&mut file))
                .with_context(|| format!("cannot read {}", path.display())),
            (None, None) if io::stdin().is_terminal() => bail!("give a text, --file, or pipe a text in"),
            (None, _) => read(&mut io::stdin()).context("cannot read standard input"),
        }
    }

    pub(super) fn request(&self, text: String) -> Result<Request> {
        let mut request = Request::new(text);
        (request.timestamps, request.verify) = (self.subtitles.is_some(), self.verify);
        (request.voice, request.language) = (self.voice.clone(), self.language.clone());
        (request.instructions, request.as_written) = (self.instructions.clone(), self.no_normalize);
        (request.speed, request.duration) = (self.speed, self.duration);
        (request.seed, request.sampling.temperature) = (self.seed, self.temperature);
        request.lead_in = Duration::from_millis(self.lead_in_ms.into());
        request
            .pronunciations
            .extend(self.pronunciations.as_deref().map(startup::pronunciations).transpose()?);
        Ok(request)
    }

    /// Lets a document's language pick the voice, and a model on disk, where the user has named none.
    pub(super) fn follow_language(&mut self, tag: Option<String>) {
        // Many tools write English into whatever they make, so that proves nothing.
        let is_english =
            |tag: &str| tag.split(['-', '_']).next().is_some_and(|code| code.eq_ignore_ascii_case("en"));
        self.own_language =
            tag.filter(|tag| !is_english(tag) && self.language.is_none() && self.voice.is_none());
        let Some(tag) = self.own_language.as_deref().filter(|_| self.model.is_empty()) else { return };
        // One that samples tokens may be too large to pick unasked.
        let suits = |model: &KnownModel| {
            model.info.as_ref().is_some_and(|info| !info.samples_tokens && speaks(info, tag))
        };
        let found = voxhall_models::models_on_disk(&self.loading.sources()).into_iter().find(suits);
        self.model.extend(found.map(|model| model.name));
        if self.model.is_empty() {
            warn_of_language(&self.own_language.take().unwrap_or_default());
        }
    }

    /// Adds the models that have its voices, where those that are named do not. One that is not on disk is fetched.
    pub(super) fn add_models_of_voices(&mut self, request: &Request) -> Result<()> {
        let own = request.voice.clone().filter(|_| self.model.is_empty());
        let tagged: BTreeSet<_> = voxhall_text::voices_named(&request.text).flatten().collect();
        if own.is_none() && tagged.is_empty() {
            return Ok(());
        }
        let (voices, options, runtime) = (self.sources.open()?, self.loading.sources(), startup::runtime()?);
        let on_disk = voxhall_models::models_on_disk(&options);
        let model_of = |name: &str| {
            let name = voices.speaker_of(name);
            let is_stock = STOCK_VOICES.iter().any(|stock| stock.name.eq_ignore_ascii_case(name));
            let is_cloned = runtime.block_on(voices.is_cloned(name))?;
            if is_stock && !is_cloned {
                return anyhow::Ok(None);
            }
            let clones = |model: &KnownModel| model.info.as_ref().is_some_and(|info| info.clones);
            let here =
                on_disk.iter().find(|model| if is_cloned { clones(model) } else { model.has_voice(name) });
            let to_pull = || voxhall_models::model_to_pull(ModelKind::Speech, name).filter(|_| !is_cloned);
            Ok(here.map(|model| model.name.clone()).or_else(to_pull))
        };
        let mut models = self.model.clone();
        if models.is_empty() {
            let found = own.as_deref().map(model_of).transpose()?.flatten();
            models.push(found.unwrap_or(voxhall_models::DEFAULT_MODEL.to_owned()));
        }
        for name in tagged.iter().take(Request::MOST_VOICES) {
            let speaker = voices.speaker_of(name);
            let is_cloned = runtime.block_on(voices.is_cloned(speaker))?;
            // A model that cannot be described is left to say what is wrong when it is loaded.
            let has_it = |model: &String| {
                let info = voxhall_models::describe(model, &options);
                info.map_or(true, |info| {
                    info.takes_any_voice || info.has_voice(speaker) || is_cloned && info.clones
                })
            };
            if !models.iter().any(has_it) {
                models.extend(model_of(name)?.filter(|model| !models.contains(model)));
            }
        }
        // Left empty, a dry run loads nothing.
        if models != [voxhall_models::DEFAULT_MODEL] {
            self.model = models;
        }
        Ok(())
    }

    /// Also settles the request's voices.
    pub(super) fn engine(&self, request: &mut Request, streams: usize) -> Result<Engine> {
        let mut limits = Limits::default();
        // A player at the end of a pipe may be paused for as long as its user likes.
        (limits.max_text_length, limits.reader_timeout) = (0, Duration::MAX);
        (limits.max_streams, limits.max_batch, limits.max_queue) = (streams, streams, 2 * streams);
        (limits.max_wait, limits.step_timeout) = (Duration::MAX, Duration::MAX);
        let mut loading = self.loading.clone();
        // Opening a card for nothing would take longer than saying a sentence.
        if loading.asr_model.is_none()
            && loading.aligner.is_none()
            && self.model.iter().all(|name| voxhall_models::stays_on_cpu(name))
        {
            loading.device.get_or_insert_with(|| "cpu".to_owned());
        }
        let (voices, engine) = (self.sources.open()?, loading.engine(&self.model, limits)?);
        match &self.own_language {
            Some(tag) if engine.models().iter().any(|info| speaks(info, tag)) => {
                request.language = Some(tag.clone())
            }
            Some(tag) if engine.models().iter().all(|info| !info.languages.is_empty()) => {
                warn_of_language(tag)
            }
            _ => {}
        }
        startup::resolve(&voices, request, &engine)?;
        Ok(engine)
    }
}

fn speaks(model: &ModelInfo, tag: &str) -> bool {
    model.languages.iter().any(|language| language.is_named(tag))
}

fn warn_of_language(tag: &str) {
    tracing::warn!(
        "the document is in {tag}, which the voice does not speak; `voxhall models --language {tag}` lists some that do"
    );
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("it is not the name of an encoding")
}
