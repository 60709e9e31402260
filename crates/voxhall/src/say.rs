//! `voxhall say`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use voxhall_audio::{Encoder, Format};
use voxhall_engine::{Event, Limits, Request, Speech};
use voxhall_text::{Segment, Segmenter};

use crate::startup;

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
    /// mp3, wav or pcm [default: from the output's name, else wav]
    #[arg(long)]
    format: Option<Format>,
    /// A Piper voice's name, its .onnx file or its folder
    #[arg(long, short, env = "VOXHALL_MODEL", value_delimiter = ',', default_value = voxhall_models::DEFAULT_MODEL)]
    model: Vec<String>,
    /// A speaker of a multi-speaker model
    #[arg(long, short)]
    voice: Option<String>,
    /// From 0.25 to 4 [default: 1]
    #[arg(long)]
    speed: Option<f32>,
    /// Repeats a take
    #[arg(long)]
    seed: Option<u64>,
    /// From 0, which removes all randomness, to 2 [default: 1]
    #[arg(long)]
    temperature: Option<f32>,
    /// In hertz [default: the model's own]
    #[arg(long)]
    sample_rate: Option<u32>,
    /// Print what would be spoken, a segment on each line
    #[arg(long)]
    dry_run: bool,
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

    let mut request = Request::new(text);
    (request.voice, request.speed) = (arguments.voice, arguments.speed);
    (request.seed, request.sampling.temperature) = (arguments.seed, arguments.temperature);
    let mut limits = Limits::default();
    // A player at the end of a pipe may be paused for as long as its user likes.
    (limits.max_text_length, limits.reader_timeout) = (0, std::time::Duration::MAX);
    let engine = startup::engine(&arguments.model, limits)?;
    let speech = engine.speak(request)?;
    let mut encoder =
        Encoder::new(format, speech.sample_rate(), arguments.sample_rate.unwrap_or(speech.sample_rate()))?;
    match output {
        Some(path) => {
            save(speech, &mut encoder, path).with_context(|| format!("cannot write {}", path.display()))
        }
        None => write(speech, &mut encoder, &mut io::stdout().lock()),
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

/// A file is replaced only once its successor is complete.
fn save(speech: Speech, encoder: &mut Encoder, path: &Path) -> Result<()> {
    if path.exists() && !path.is_file() {
        return write(speech, encoder, &mut File::options().write(true).open(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
    // Opened here, since the default permissions of a temporary file would hide it from other users.
    let mut file =
        tempfile::Builder::new().prefix(".voxhall-").make_in(folder, |path| File::create_new(path))?;
    write(speech, encoder, &mut file)?;
    file.rewind()?;
    file.write_all(&encoder.exact_header())?;
    file.persist(path)?;
    Ok(())
}

fn write(mut speech: Speech, encoder: &mut Encoder, output: &mut impl Write) -> Result<()> {
    while let Some(event) = speech.blocking_next()? {
        if let Event::Audio(samples) = event {
            output.write_all(&encoder.push(&samples)?)?;
            output.flush()?;
        }
    }
    output.write_all(&encoder.finish()?)?;
    Ok(output.flush()?)
}
