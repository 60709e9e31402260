//! Records a long text, in one file or several, so that an interruption loses nothing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::FormattedDuration;
use voxhall_engine::{Engine, Request, Spoken, TextChunk, Verdict, Word};

use super::journal::{Entry, Head, Journal};
use super::recorder::{Destination, OutputFormat, Recorder};
use super::timeline::Timeline;
use super::volume::Volume;
use crate::output::Replacement;
use crate::progress::Progress;

/// How much of a flawed passage a warning quotes.
const QUOTED_CHARS: usize = 60;

struct Book {
    volumes: Vec<Volume>,
    form: OutputFormat,
    sample_rate: u32,
    stretch: f32,
    lead_in: Duration,
    /// What takes the place of the only volume's file. That cannot be resumed, and has no journal.
    stream: Option<Destination>,
    journal: Option<Journal>,
    /// It counts the text chunks and flaws of the open volume too.
    head: Head,
    timeline: Option<Timeline>,
    /// In characters: the complete volumes, and what has been recorded of the open part.
    done: (usize, usize),
}

/// `settings` is whatever else the audio depends on.
pub fn record(
    engine: &Engine,
    mut request: Request,
    volumes: Vec<Volume>,
    mut form: OutputFormat,
    settings: &str,
) -> Result<()> {
    let fingerprint = fingerprint(&request, &volumes, settings);
    let lead_in = std::mem::take(&mut request.lead_in);
    let texts: Vec<_> =
        volumes.iter().flat_map(|volume| &volume.parts).map(|part| part.text.clone()).collect();
    let length = texts.iter().map(|text| text.chars().count()).sum();
    let mut job = engine.speak_long_form(request, texts.clone())?;
    super::report(&job.remarks());
    let (first, sample_rate) = (&volumes[0].audio, job.sample_rate());
    let stream = (!form.is_file).then(|| Destination::open(first, &mut form, sample_rate)).transpose()?;
    let mut book = Book {
        journal: form.is_file.then(|| Journal::open(first.with_added_extension("resume"))).transpose()?,
        stream,
        volumes,
        form,
        sample_rate,
        stretch: job.stretch(),
        lead_in,
        head: Head { fingerprint, ..Head::default() },
        timeline: None,
        done: (0, 0),
    };
    book.take_up()?;
    if book.head.text_chunks > 0 {
        tracing::info!("resuming from {}%", 100 * book.characters() / length);
    }

    job.start_after(book.head.text_chunks);
    let mut progress = Progress::new("spoken", book.characters(), length);
    for text_chunk in job {
        let text_chunk = text_chunk?;
        progress.log(|| book.report(&text_chunk, &texts[text_chunk.chapter]));
        book.add(text_chunk)?;
        progress.advance(book.characters());
    }
    drop(progress);
    book.journal.map_or(Ok(()), Journal::remove)?;
    ensure!(
        book.head.flaws == 0,
        "all the audio was written, but it is flawed in {} places",
        book.head.flaws
    );
    Ok(())
}

/// Tags and cues' times are left out, since the journal holds the speech from before those are applied.
fn fingerprint(request: &Request, volumes: &[Volume], settings: &str) -> String {
    let (mut hasher, mut request) = (DefaultHasher::new(), request.clone());
    (env!("CARGO_PKG_VERSION"), settings, std::mem::take(&mut request.pronunciations)).hash(&mut hasher);
    for volume in volumes {
        volume.parts.iter().for_each(|part| part.text.hash(&mut hasher));
        // The same files may be named from another folder.
        volume.audio.file_name().hash(&mut hasher);
    }
    format!("{request:?}").hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl Book {
    fn take_up(&mut self) -> Result<()> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        let Some((head, _)) = journal.read::<Head>()? else { return journal.restart(&self.head) };
        let complete = self.volumes.get(..head.volumes).filter(|_| head.fingerprint == self.head.fingerprint);
        let Some(complete) = complete else {
            tracing::warn!(
                "the text or the settings have changed since the last run, so this one starts afresh"
            );
            return journal.restart(&self.head);
        };
        for Volume { audio, .. } in complete.iter().filter(|volume| !volume.audio.exists()) {
            tracing::warn!("{} was finished before, and is not made again", audio.display());
        }
        (self.head, self.done.0) = (head, complete.iter().map(|volume| volume.text().chars().count()).sum());
        while let Some((entry, samples)) = self.journal.as_mut().map_or(Ok(None), Journal::read)? {
            self.write(entry, &samples)?;
        }
        Ok(())
    }

    fn characters(&self) -> usize {
        self.done.0 + self.timeline.as_ref().map_or(0, Timeline::characters) + self.done.1
    }

    fn report(&self, text_chunk: &TextChunk, text: &str) {
        for (text, retakes, verdict) in &text_chunk.spoken.verdicts {
            super::report_verdict(text, *retakes, *verdict);
        }
        if let Some(flaw) = &text_chunk.spoken.flaw {
            let start: String = text.chars().skip(text_chunk.span.start).take(QUOTED_CHARS).collect();
            let seconds = self.timeline.as_ref().map_or(0.0, Timeline::seconds);
            tracing::warn!(
                "{flaw}, in the passage from {:?}, at {} in {}",
                start.trim(),
                FormattedDuration(Duration::from_secs_f64(seconds)),
                self.volumes[self.head.volumes].audio.display()
            );
        }
    }

    fn add(&mut self, text_chunk: TextChunk) -> Result<()> {
        let Spoken { mut samples, words, verdicts, flaw, .. } = text_chunk.spoken;
        let unverified = verdicts.iter().filter(|(.., verdict)| *verdict == Verdict::Failed).count();
        let entry = Entry {
            end: text_chunk.span.end,
            ends_part: text_chunk.ends_chapter,
            flaws: unverified + usize::from(flaw.is_some()),
            words: words.into_iter().map(|word| (word.text, word.span, word.time)).collect(),
        };
        if let Some(journal) = &mut self.journal {
            samples = journal.add(&entry, &samples)?;
        }
        self.write(entry, &samples)
    }

    fn begin_volume(&mut self) -> Result<Timeline> {
        let Volume { audio, metadata, .. } = &self.volumes[self.head.volumes];
        let scratch = format!("{}.partial", audio.file_name().unwrap_or_default().display());
        let file = || Replacement::begin(audio, Some(&scratch)).map(Destination::File);
        let destination = self.stream.take().map_or_else(file, Ok)?;
        let recorder = Recorder::begin(destination, &self.form, metadata, self.sample_rate, self.stretch)?;
        Timeline::new(recorder, self.lead_in)
    }

    fn write(&mut self, entry: Entry, samples: &[f32]) -> Result<()> {
        let mut timeline = self.timeline.take().map_or_else(|| self.begin_volume(), Ok)?;
        let volume = &self.volumes[self.head.volumes];
        let words = entry.words.into_iter().map(|(text, span, time)| Word { text, span, time });
        timeline.add(volume, samples, words.collect(), entry.ends_part)?;
        (self.head.text_chunks, self.head.flaws) = (self.head.text_chunks + 1, self.head.flaws + entry.flaws);
        self.done.1 = if entry.ends_part { 0 } else { entry.end };
        if !timeline.is_complete(volume) {
            self.timeline = Some(timeline);
            return Ok(());
        }
        (self.head.volumes, self.done.0) = (self.head.volumes + 1, self.done.0 + timeline.characters());
        timeline.finish(volume)?;
        self.journal.as_mut().map_or(Ok(()), |journal| journal.restart(&self.head))
    }
}
