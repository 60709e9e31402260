//! Speaks a text as one stream, which can be listened to while it is made.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use voxhall_audio::Metadata;
use voxhall_engine::{Error, Event, Request, Verdict};

use super::recorder::{Destination, OutputFormat, Recorder};
use super::{Arguments, report, report_verdict};

pub fn speak(
    arguments: &Arguments,
    mut request: Request,
    output: &Path,
    mut form: OutputFormat,
    metadata: &Metadata,
) -> Result<()> {
    let (engine, text) = (arguments.engine(&mut request, 1)?, request.text.clone());
    let mut speech = engine.speak(engine.validate(request)?)?;
    report(speech.remarks());
    let destination = Destination::open(output, &mut form, speech.sample_rate())?;
    // A duration's stretch is known only after this.
    let (mut event, mut unverified) = (Ok(speech.blocking_next()?), 0);
    let mut recorder = Recorder::begin(destination, &form, metadata, speech.sample_rate(), speech.stretch())?;
    let flaw = loop {
        match event {
            Ok(Some(Event::Audio(samples))) => recorder.push(&samples)?,
            Ok(Some(Event::Words(words))) => recorder.words.extend(words),
            Ok(Some(Event::Verdict { text, retakes, verdict })) => {
                report_verdict(&text, retakes, verdict);
                unverified += usize::from(verdict == Verdict::Failed);
            }
            Ok(Some(_)) => {}
            Ok(None) => break None,
            // The model ran away or stopped early, but the audio is worth keeping.
            Err(error @ (Error::Truncated | Error::StoppedEarly)) if recorder.seconds() > 0.0 => {
                break Some(error);
            }
            Err(error) => return Err(error.into()),
        }
        event = speech.blocking_next();
    };
    let flawed = format!("{:.1} s of audio was written, but it is flawed", recorder.seconds());
    recorder.finish(&text, arguments.subtitles.as_deref())?;
    ensure!(unverified == 0, "{flawed}: {unverified} of its sentences never passed verification");
    flaw.map_or(Ok(()), Err).context(flawed)
}
