//! `voxhall say`.

use std::io::{self, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use voxhall_audio::{Encoder, Encoding, Format};
use voxhall_engine::{Delivery, Error, Event, Limits, Request, Speech};
use voxhall_text::{Segment, Segmenter, Subtitles, Word, cues};
use voxhall_voices::Cloning;

use crate::output;
use crate::startup::{self, Loading, VoiceSources};

#[derive(clap::Args)]
pub struct Arguments {
    /// The text; without it, --file or standard input is read
    text: Option<String>,
    /// A UTF-8 text file to read
    #[arg(long, short, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The file to write; without it, audio goes to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// mp3, wav, pcm, f32, opus, flac, aac, mulaw or alaw [default: from the output's name, else wav]
    #[arg(long)]
    format: Option<Format>,
    /// A model's name, hub repository, folder or file
    #[arg(long, short, env = "VOXHALL_MODEL", value_delimiter = ',', default_value = voxhall_models::DEFAULT_MODEL)]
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
    /// Repeats a take
    #[arg(long)]
    seed: Option<u64>,
    /// From 0, which removes all randomness, to 2 [default: the model's own]
    #[arg(long)]
    temperature: Option<f32>,
    /// In hertz [default: the model's own]
    #[arg(long)]
    sample_rate: Option<u32>,
    /// Also write subtitles, to a .srt or .vtt file
    #[arg(long, value_name = "FILE")]
    subtitles: Option<PathBuf>,
    /// Transcribe each sentence, and take it again if words were dropped or added
    #[arg(long)]
    verify: bool,
    /// Print what would be spoken, a segment on each line
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    sources: VoiceSources,
}

#[derive(Default)]
struct Report {
    words: Vec<Word>,
    unverified: usize,
    /// The model ran away or stopped early, but the audio is worth keeping.
    flaw: Option<Error>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let text = read_text(&arguments)?;
    ensure!(!text.is_empty(), "the text is empty");
    if arguments.dry_run {
        let mut spoken = Segmenter::new(text).filter(Segment::has_words);
        return Ok(spoken.try_for_each(|segment| writeln!(io::stdout(), "{}", segment.text))?);
    }
    let output = arguments.output.as_deref().filter(|path| *path != Path::new("-"));
    ensure!(
        output.is_some() || !io::stdout().is_terminal(),
        "name a file with -o, or pipe the audio to a player"
    );
    let format = match (arguments.format, output.and_then(Path::extension)) {
        (Some(format), _) => format,
        (None, Some(extension)) => extension.to_string_lossy().parse()?,
        (None, None) => Format::Wav,
    };

    let subtitles = arguments
        .subtitles
        .as_deref()
        .map(|path| Ok::<_, anyhow::Error>((path, kind_of_subtitles(path)?)))
        .transpose()?;

    let mut request = Request::new(&text);
    (request.timestamps, request.verify) = (subtitles.is_some(), arguments.verify);
    (request.voice, request.speed) = (arguments.voice, arguments.speed);
    (request.seed, request.sampling.temperature) = (arguments.seed, arguments.temperature);
    let mut limits = Limits::default();
    // A player at the end of a pipe may be paused for as long as its user likes.
    (limits.max_text_length, limits.reader_timeout) = (0, std::time::Duration::MAX);
    limits.max_streams = 1;
    (request.language, request.instructions) = (arguments.language, arguments.instructions);
    request.delivery = if output.is_some() { Delivery::Whole } else { Delivery::Live };
    let voices = arguments.sources.open()?;
    let engine = arguments.loading.engine(&arguments.model, limits)?;
    let models: Vec<_> = engine.models().collect();
    startup::runtime()?.block_on(voices.resolve(&mut request, Cloning::default(), &models))?;
    let mut speech = engine.speak(request)?;
    speech.ignored_fields().iter().for_each(|field| tracing::warn!("this model ignores {field}"));
    let rate = arguments.sample_rate.or(format.customary_rate()).unwrap_or(speech.sample_rate());
    let mut encoding = Encoding::new(format, rate);
    encoding.speed = speech.stretch();
    let mut encoder = Encoder::with(encoding, speech.sample_rate())?;
    let mut report = Report::default();
    match output {
        Some(path) => output::replace(path, |file| {
            report = write(&mut speech, &mut encoder, file)?;
            if file.metadata()?.is_file() {
                file.rewind()?;
                file.write_all(&encoder.exact_header())?;
            }
            Ok(())
        })?,
        None => report = write(&mut speech, &mut encoder, &mut io::stdout().lock())?,
    }
    if let Some((path, kind)) = subtitles {
        output::replace(
            path,
            |file| Ok(file.write_all(kind.write(&cues(&text, &report.words)).as_bytes())?),
        )?;
    }
    let flawed = format!("{:.1} s of audio was written, but it is flawed", encoder.duration().as_secs_f64());
    ensure!(
        report.unverified == 0,
        "{flawed}: {} of its sentences never passed verification",
        report.unverified
    );
    report.flaw.map_or(Ok(()), Err).context(flawed)
}

fn kind_of_subtitles(path: &Path) -> Result<Subtitles> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("srt") => Ok(Subtitles::Srt),
        Some("vtt") => Ok(Subtitles::Vtt),
        _ => bail!("the name of the subtitles must end in .srt or .vtt"),
    }
}

fn read_text(arguments: &Arguments) -> Result<String> {
    let (name, bytes) = match (&arguments.text, &arguments.file) {
        (Some(text), _) => return Ok(text.clone()),
        (None, Some(path)) => (path.display().to_string(), std::fs::read(path)),
        (None, None) if io::stdin().is_terminal() => bail!("give a text, --file, or pipe a text in"),
        (None, None) => {
            let mut bytes = Vec::new();
            ("standard input".to_owned(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
        }
    };
    let text = String::from_utf8(bytes.with_context(|| format!("cannot read {name}"))?);
    text.ok().filter(|text| !text.contains('\0')).with_context(|| format!("{name} is not UTF-8 text"))
}

fn write(speech: &mut Speech, encoder: &mut Encoder, output: &mut impl Write) -> Result<Report> {
    let mut report = Report::default();
    report.flaw = loop {
        match speech.blocking_next() {
            Ok(Some(Event::Audio(samples))) => output.write_all(&encoder.push(&samples)?)?,
            Ok(Some(Event::Words(words))) => report.words.extend(words),
            Ok(Some(Event::Verdict { text, has_passed: false, .. })) => {
                tracing::warn!("this was not heard as it is written: {text:?}");
                report.unverified += 1;
            }
            Ok(Some(Event::Verdict { text, retakes: retakes @ 1.., .. })) => {
                tracing::info!("take {} of {text:?} passed", retakes + 1)
            }
            Ok(Some(_)) => {}
            Ok(None) => break None,
            Err(error @ (Error::Truncated | Error::StoppedEarly)) if !encoder.duration().is_zero() => {
                break Some(error);
            }
            Err(error) => return Err(error.into()),
        }
        output.flush()?;
    };
    output.write_all(&encoder.finish()?)?;
    output.flush()?;
    Ok(report)
}
