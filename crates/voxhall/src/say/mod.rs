//! `voxhall say`.

mod arguments;
mod book;
mod contents;
mod journal;
mod names;
mod player;
mod recorder;
mod stream;
mod timeline;
mod volume;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
pub use arguments::Arguments;
use recorder::{OutputFormat, STANDARD_OUTPUT};
use volume::{Part, Volume};
use voxhall_audio::Format;
use voxhall_engine::{Delivery, Request, Tags, Verdict};
use voxhall_text::{Piece, Segmenter, Subtitles};

use crate::output;

/// A longer text that is written to a file is spoken in batches, and can be resumed.
const SHORT_TEXT_BYTES: usize = 1000;

pub fn run(mut arguments: Arguments) -> Result<()> {
    let document = arguments.read_document()?;
    contents::report_omissions(&document);
    let count = document.chapters.len();
    let chapters = contents::select(document.chapters, arguments.only.as_ref())?;
    if arguments.list_chapters {
        return contents::list(&chapters, arguments.speed.unwrap_or(1.0));
    }
    let mut request =
        arguments.request(chapters.iter().map(|(_, chapter)| chapter.text.as_str()).collect())?;
    ensure!(!request.text.is_empty(), "the text is empty");
    arguments.follow_language(document.language);
    arguments.add_models_of_voices(&request)?;
    if arguments.dry_run {
        return dry_run(&arguments, request);
    }
    if arguments.model.is_empty() {
        arguments.model.push(voxhall_models::DEFAULT_MODEL.to_owned());
    }
    let output = arguments.output.as_deref().unwrap_or(Path::new(STANDARD_OUTPUT));
    let form = output_format(&arguments, output)?;
    let is_dubbed = !document.cues.is_empty();
    ensure!(
        !is_dubbed || !arguments.chapters && arguments.duration.is_none(),
        "subtitles set their own times, so they take neither --chapters nor --duration"
    );
    let metadata = match form.format.has_tags() {
        true => volume::metadata(&arguments, document.title_page)?,
        false => Default::default(),
    };

    let is_long = request.text.len() > SHORT_TEXT_BYTES && arguments.duration.is_none();
    let has_marks = chapters.len() > 1 && form.format.has_tags() && arguments.duration.is_none();
    request.seed = request.seed.or((is_long || arguments.file.is_some()).then_some(0));
    let subtitles = arguments.subtitles.clone();
    let volumes = if is_dubbed {
        let parts = document.cues.into_iter().map(Part::of_cue).collect();
        vec![Volume { parts, metadata, audio: output.to_owned(), subtitles }]
    } else if arguments.chapters {
        names::of_chapters(output, chapters, count, &form, &metadata)?
    } else if form.is_file && (is_long || has_marks) {
        vec![Volume::of_book(output, subtitles, &metadata, chapters)]
    } else {
        let is_played = output == Path::new(STANDARD_OUTPUT);
        request.delivery = if is_played { Delivery::Live } else { Delivery::Whole };
        return stream::speak(&arguments, request, output, form, &metadata);
    };
    if form.is_file {
        output::check(&volumes[0].audio)?;
    }
    let engine = arguments.engine(&mut request, arguments.max_streams.into())?;
    let settings = format!(
        "{:?} {:?} {:?} {:?}",
        arguments.model, arguments.loading, form.format, arguments.sample_rate
    );
    let models = engine.models();
    let stamps: Vec<_> = arguments.model.iter().map(|name| stamps(Path::new(name))).collect();
    book::record(&engine, request, volumes, form, &format!("{settings} {models:?} {stamps:?}"))
}

/// Finds out before the work is done whether its result can be written.
fn output_format(arguments: &Arguments, output: &Path) -> Result<OutputFormat> {
    let is_standard = output == Path::new(STANDARD_OUTPUT);
    ensure!(!(is_standard && arguments.chapters), "--chapters needs a file or folder to write");
    ensure!(
        !(is_standard && arguments.output.is_some() && io::stdout().is_terminal()),
        "audio cannot be written to a terminal; leave out -o to play it"
    );
    let extension = output.extension().filter(|_| !(arguments.chapters && names::is_folder(output)));
    let format = match (arguments.format, extension) {
        (Some(format), _) => format,
        (None, Some(extension)) => Format::of_file(&extension.to_string_lossy())?,
        (None, None) => Format::Wav,
    };
    let subtitles = arguments.subtitles.as_deref().map(kind_of_subtitles).transpose()?;

    let source = arguments.file.as_deref().and_then(|path| path.canonicalize().ok());
    let paths = (!is_standard).then_some(output).into_iter().chain(arguments.subtitles.as_deref());
    for path in paths.filter(|_| !arguments.chapters) {
        ensure!(
            source.is_none() || source != path.canonicalize().ok(),
            "{} is the text itself",
            path.display()
        );
        output::check(path)?;
    }
    let is_file = arguments.chapters || !is_standard && !output::is_special(output);
    ensure!(is_file || !format.needs_file(), "{} cannot be streamed; name a file with -o", format.name());
    Ok(OutputFormat { format, sample_rate: arguments.sample_rate, subtitles, is_file })
}

/// What shows that a model on disk has changed: the size and time of it, its settings and what is in it.
fn stamps(model: &Path) -> BTreeSet<(u64, Option<SystemTime>)> {
    let within = model.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files = within.chain([model.to_owned(), model.with_added_extension("json")]);
    let files = files.filter_map(|path| path.metadata().ok()).filter(|file| file.is_file());
    files.map(|file| (file.len(), file.modified().ok())).collect()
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
        engine
            .rehearse(engine.validate(request)?)
            .try_for_each(|line| anyhow::Ok(writeln!(output, "{}", line?)?))?;
    }
    Ok(output.flush()?)
}

fn report(remarks: &voxhall_engine::Remarks) {
    remarks.ignored.iter().for_each(|field| tracing::warn!("this model ignores {field}"));
    for script in &remarks.unspoken {
        tracing::warn!("words in {script} script are left out, since the voice cannot read them");
    }
}

fn report_verdict(text: &str, retakes: u64, verdict: Verdict) {
    match verdict {
        Verdict::Failed => tracing::warn!("this was not heard as it is written: {text:?}"),
        Verdict::Inconclusive => tracing::warn!(
            "the recogniser is too weak in this language to verify {text:?}; try a larger --asr-model"
        ),
        _ if retakes > 0 => tracing::info!("take {} of {text:?} passed", retakes + 1),
        _ => {}
    }
}

fn kind_of_subtitles(path: &Path) -> Result<Subtitles> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("srt") => Ok(Subtitles::Srt),
        Some("vtt") => Ok(Subtitles::Vtt),
        _ => bail!("the name of the subtitles must end in .srt or .vtt"),
    }
}
