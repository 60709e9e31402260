//! `voxhall check`: has a model speak, and a recogniser listen.

mod parity;

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use voxhall_audio::AUDIBLE;
use voxhall_engine::model::Placement;
use voxhall_engine::{Engine, Event, Limits, Request, SpeechStream, Spoken, TranscriptionRequest};

use crate::bench::SENTENCES;
use crate::startup::{self, Loading, VoiceSources};

#[derive(clap::Args)]
pub struct Arguments {
    /// A model's name, hub repository, folder or file
    #[arg(long, short, env = "VOXHALL_MODEL", default_value = voxhall_models::DEFAULT_MODEL)]
    model: String,
    #[arg(long, short)]
    voice: Option<String>,
    /// How many English sentences to speak
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=32))]
    sentences: u8,
    /// The word error rate above which the check fails
    #[arg(long, value_name = "PERCENT", default_value_t = 10.0)]
    max_error_rate: f64,
    /// Instead: compare a token-by-token model's short takes on the GPU with the same on the CPU
    #[arg(long, conflicts_with_all = ["sentences", "max_error_rate"])]
    against_cpu: bool,
    /// Compare them without the model's weights
    #[arg(long, requires = "against_cpu")]
    random_weights: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    sources: VoiceSources,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if arguments.against_cpu {
        return parity::run(
            arguments.model,
            arguments.voice.as_deref(),
            &arguments.loading,
            arguments.random_weights,
        );
    }
    let mut limits = Limits::default();
    limits.max_streams = 1;
    let engine = arguments.loading.engine(&[arguments.model], limits)?;
    let mut request = Request::default();
    (request.voice, request.language, request.seed) = (arguments.voice, Some("en".to_owned()), Some(1));
    startup::resolve(&arguments.sources.open()?, &mut request, &engine)?;
    engine.validate(request.clone())?;
    engine.warm_up()?;

    let (mut out, mut waits) = (io::stdout(), Vec::new());
    let (mut errors, mut words, mut flaws, mut seconds, mut elapsed) = (0, 0, 0, 0.0, 0.0);
    for text in SENTENCES.lines().take(arguments.sentences.into()) {
        text.clone_into(&mut request.text);
        let start = Instant::now();
        let mut speech = engine.speak(engine.validate(request.clone())?)?;
        let (take, first_audio) = listen(&mut speech, start)?;
        elapsed += start.elapsed().as_secs_f64();
        let mut transcription = TranscriptionRequest::new(take.samples, speech.sample_rate());
        transcription.language = Some("en".to_owned());
        let heard = engine.transcribe(transcription)?.blocking_transcript()?;
        let (wrong, all) = voxhall_text::word_errors(text, &heard.text);
        writeln!(out, "said   {text}\nheard  {}", heard.text.replace(char::is_control, " "))?;
        take.flaw.iter().try_for_each(|flaw| writeln!(out, "flaw   {flaw}"))?;
        (errors, words, flaws) = (errors + wrong, words + all, flaws + usize::from(take.flaw.is_some()));
        seconds += heard.seconds;
        waits.extend(first_audio);
    }
    waits.sort_by(f64::total_cmp);
    let rate = 100.0 * errors as f64 / words as f64;
    let wait = waits
        .get(waits.len() / 2)
        .map_or("never".to_owned(), |wait| format!("{:.0} ms (median)", 1000.0 * wait));
    writeln!(out, "\nword error rate  {rate:.1}% ({errors} of {words} words)")?;
    writeln!(out, "first audio      {wait}\nspeed            {:.1}x real time", seconds / elapsed)?;
    report_placement(&engine)?;
    ensure!(
        rate <= arguments.max_error_rate,
        "the check failed: over {}% of the words are wrong",
        arguments.max_error_rate
    );
    ensure!(flaws == 0, "the check failed: {flaws} of the sentences did not end properly");
    Ok(writeln!(out, "The check passed.")?)
}

fn report_placement(engine: &Engine) -> Result<Placement> {
    let placement = engine.models().first().context("no model is loaded")?.placement.clone();
    writeln!(io::stdout(), "runs on          {placement}")?;
    Ok(placement)
}

/// With the seconds until its first audible sample would be played.
fn listen(speech: &mut SpeechStream, start: Instant) -> Result<(Spoken, Option<f64>)> {
    let first = speech.blocking_next();
    let wait = start.elapsed().as_secs_f64();
    let mut spoken = speech.blocking_collect()?;
    if let Ok(Some(Event::Audio(samples))) = first {
        spoken.samples.splice(..0, samples);
    }
    let silence = spoken.samples.iter().position(|sample| sample.abs() >= AUDIBLE);
    Ok((spoken, silence.map(|silence| wait + silence as f64 / f64::from(speech.sample_rate()))))
}
