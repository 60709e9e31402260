//! `voxhall say`.

mod book;
mod journal;
mod names;
mod player;
mod progress;
mod recording;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use recording::{Destination, Plan, Recording};
use voxhall_audio::Format;
use voxhall_engine::{Delivery, Engine, Error, Event, Limits, Request, Tags};
use voxhall_text::{Chapter, Piece, Segmenter, Subtitles};
use voxhall_voices::Cloning;

use crate::output::{self, Replacement};
use crate::startup::{self, Loading, VoiceSources};

/// A longer text that is written to a file is spoken in batches, and can be resumed.
const SHORT_TEXT_BYTES: usize = 1000;
const MOST_FILE_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// The text; without it, --file or standard input is read
    text: Option<String>,
    /// A text, Markdown or EPUB file to read
    #[arg(long, short, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The file to write; without it, audio is played, or goes to standard output if that is not a terminal
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write a file for each chapter, in the folder or beside the file that -o names
    #[arg(long, requires = "output", conflicts_with = "duration")]
    chapters: bool,
    /// mp3, wav, pcm, f32, opus, flac, aac, mulaw or alaw [default: from the output's name, else wav]
    #[arg(long)]
    format: Option<Format>,
    /// A model's name, hub repository, folder or file; repeat to load several [default: en_US-ljspeech-medium]
    #[arg(long, short, env = "VOXHALL_MODEL", value_delimiter = ',')]
    model: Vec<String>,
    /// One of the model's speakers, or a voice of your own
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
    speed: Option<f32>,
    /// Stretch the speech to last this long
    #[arg(long, value_name = "SECONDS")]
    duration: Option<f32>,
    /// Silence before the speech
    #[arg(long, value_name = "MS", default_value_t = 0)]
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
    sample_rate: Option<u32>,
    /// Also write subtitles, to a .srt or .vtt file; with --chapters, beside each chapter
    #[arg(long, value_name = "FILE")]
    subtitles: Option<PathBuf>,
    /// Transcribe each sentence, and take it again if words were dropped or added
    #[arg(long)]
    verify: bool,
    /// How many parts of a long text are spoken at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    max_streams: u16,
    /// Print what would be spoken, a segment on each line
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    sources: VoiceSources,
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    let chapters = read_chapters(&arguments)?;
    let mut request = arguments.request(chapters.iter().map(|chapter| chapter.text.as_str()).collect())?;
    ensure!(!request.text.is_empty(), "the text is empty");
    if arguments.dry_run {
        return dry_run(&arguments, request);
    }
    if arguments.model.is_empty() {
        arguments.model.push(voxhall_models::DEFAULT_MODEL.to_owned());
    }
    let output = arguments.output.as_deref().filter(|path| *path != Path::new("-"));
    let is_folder = |path: &&Path| arguments.chapters && names::is_folder(path);
    let format = match (arguments.format, output.filter(|path| !is_folder(path)).and_then(Path::extension)) {
        (Some(format), _) => format,
        (None, Some(extension)) => extension.to_string_lossy().parse()?,
        (None, None) => Format::Wav,
    };
    let subtitles = arguments.subtitles.as_deref().map(kind_of_subtitles).transpose()?;
    let plan = Plan { format, sample_rate: arguments.sample_rate, subtitles };

    let source = arguments.file.as_deref().and_then(|path| path.canonicalize().ok());
    for path in output.into_iter().chain(arguments.subtitles.as_deref()).filter(|_| !arguments.chapters) {
        ensure!(
            source.is_none() || source != path.canonicalize().ok(),
            "{} is the text itself",
            path.display()
        );
        output::check(path)?;
    }

    let is_long = request.text.len() > SHORT_TEXT_BYTES && arguments.duration.is_none();
    request.seed = request.seed.or((is_long || arguments.file.is_some()).then_some(0));
    let volumes = match output {
        Some(path) if arguments.chapters => names::of_chapters(path, chapters, &plan)?,
        None if arguments.chapters => bail!("--chapters needs a file or folder to write"),
        Some(path) if is_long && !output::is_special(path) => {
            vec![book::Volume {
                text: request.text.clone(),
                audio: path.to_owned(),
                subtitles: arguments.subtitles.clone(),
            }]
        }
        _ => {
            request.delivery = if output.is_some() { Delivery::Whole } else { Delivery::Live };
            return speak(&arguments, request, output, plan);
        }
    };
    output::check(&volumes[0].audio)?;
    let engine = arguments.engine(&mut request, arguments.max_streams.into())?;
    let settings =
        format!("{:?} {:?} {format:?} {:?}", arguments.model, arguments.loading, arguments.sample_rate);
    let models: Vec<_> = engine.models().collect();
    let stamps: Vec<_> = arguments.model.iter().map(|name| stamps(Path::new(name))).collect();
    book::record(&engine, request, volumes, plan, &format!("{settings} {models:?} {stamps:?}"))
}

/// What shows that a model on disk has changed: the size and time of it, its settings and what is in it.
fn stamps(model: &Path) -> BTreeSet<(u64, Option<SystemTime>)> {
    let within = model.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files = within.chain([model.to_owned(), model.with_added_extension("json")]);
    let files = files.filter_map(|path| path.metadata().ok()).filter(|file| file.is_file());
    files.map(|file| (file.len(), file.modified().ok())).collect()
}

impl Arguments {
    fn request(&self, text: String) -> Result<Request> {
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

    /// Also settles the request's voices.
    fn engine(&self, request: &mut Request, streams: usize) -> Result<Engine> {
        let mut limits = Limits::default();
        // A player at the end of a pipe may be paused for as long as its user likes.
        (limits.max_text_length, limits.reader_timeout) = (0, Duration::MAX);
        (limits.max_streams, limits.max_batch, limits.max_queue) = (streams, streams, 2 * streams);
        (limits.max_wait, limits.step_timeout) = (Duration::MAX, Duration::MAX);
        let (voices, engine) = (self.sources.open()?, self.loading.engine(&self.model, limits)?);
        let models: Vec<_> = engine.models().collect();
        startup::runtime()?.block_on(voices.resolve(request, Cloning::default(), &models))?;
        Ok(engine)
    }
}

/// The default voice need not be loaded to know how it reads.
fn dry_run(arguments: &Arguments, mut request: Request) -> Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    if arguments.model.is_empty() {
        let mut style = request.style(Tags::None);
        let language = style.language.get_or_insert_with(|| "en".to_owned());
        ensure!(
            language.len() <= 3,
            "give the language as a code, such as de, or name a --model that speaks it"
        );
        voxhall_text::voices_named(&request.text).try_for_each(|name| name.map(drop))?;
        for piece in Segmenter::new(request.text, style) {
            if let Piece::Speech(segment) = piece? {
                writeln!(output, "{}", segment.text)?;
            }
        }
    } else {
        let engine = arguments.engine(&mut request, 1)?;
        engine.rehearse(request)?.try_for_each(|line| anyhow::Ok(writeln!(output, "{}", line?)?))?;
    }
    Ok(output.flush()?)
}

/// As one stream, which can be listened to while it is made.
fn speak(arguments: &Arguments, mut request: Request, output: Option<&Path>, mut plan: Plan) -> Result<()> {
    let (engine, text) = (arguments.engine(&mut request, 1)?, request.text.clone());
    let mut speech = engine.speak(request)?;
    report_ignored(speech.ignored_fields());
    let destination = match output {
        Some(path) => Destination::File(Replacement::begin(path, None)?),
        None if io::stdout().is_terminal() => {
            ensure!(
                arguments.output.is_none(),
                "audio cannot be written to a terminal; leave out -o to play it"
            );
            plan.format = Format::Pcm;
            Destination::Player(player::Player::open(*plan.sample_rate.get_or_insert(speech.sample_rate()))?)
        }
        None => Destination::Pipe(io::stdout()),
    };
    // A duration's stretch is known only after this.
    let (mut event, mut unverified) = (Ok(speech.blocking_next()?), 0);
    let mut recording = Recording::begin(destination, &plan, speech.sample_rate(), speech.stretch())?;
    let flaw = loop {
        match event {
            Ok(Some(Event::Audio(samples))) => recording.push(&samples)?,
            Ok(Some(Event::Words(words))) => recording.words.extend(words),
            Ok(Some(Event::Verdict { text, has_passed: false, .. })) => {
                report_unverified(&text);
                unverified += 1;
            }
            Ok(Some(Event::Verdict { text, retakes: retakes @ 1.., .. })) => {
                tracing::info!("take {} of {text:?} passed", retakes + 1)
            }
            Ok(Some(_)) => {}
            Ok(None) => break None,
            // The model ran away or stopped early, but the audio is worth keeping.
            Err(error @ (Error::Truncated | Error::StoppedEarly)) if recording.seconds() > 0.0 => {
                break Some(error);
            }
            Err(error) => return Err(error.into()),
        }
        event = speech.blocking_next();
    };
    let flawed = format!("{:.1} s of audio was written, but it is flawed", recording.seconds());
    recording.finish(&text, arguments.subtitles.as_deref())?;
    ensure!(unverified == 0, "{flawed}: {unverified} of its sentences never passed verification");
    flaw.map_or(Ok(()), Err).context(flawed)
}

fn report_ignored(fields: &[&str]) {
    fields.iter().for_each(|field| tracing::warn!("this model ignores {field}"));
}

fn report_unverified(text: &str) {
    tracing::warn!("this was not heard as it is written: {text:?}");
}

fn kind_of_subtitles(path: &Path) -> Result<Subtitles> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("srt") => Ok(Subtitles::Srt),
        Some("vtt") => Ok(Subtitles::Vtt),
        _ => bail!("the name of the subtitles must end in .srt or .vtt"),
    }
}

fn read_chapters(arguments: &Arguments) -> Result<Vec<Chapter>> {
    let read = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        source.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_FILE_BYTES, "it is larger than {} GB", MOST_FILE_BYTES >> 30);
        Ok(voxhall_text::chapters(&bytes)?)
    };
    match (&arguments.text, &arguments.file) {
        (Some(text), _) if arguments.chapters => read(&mut text.as_bytes()),
        (Some(text), _) => Ok(vec![Chapter { title: None, text: text.clone() }]),
        (None, Some(path)) if path != Path::new("-") => std::fs::File::open(path)
            .map_err(Into::into)
            .and_then(|mut file| read(&mut file))
            .with_context(|| format!("cannot read {}", path.display())),
        (None, None) if io::stdin().is_terminal() => bail!("give a text, --file, or pipe a text in"),
        (None, _) => read(&mut io::stdin()).context("cannot read standard input"),
    }
}
