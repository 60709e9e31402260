//! Encodes speech as it arrives, off the threads that serve the sockets.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use axum::body::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use voxhall_audio::{Encoder, Encoding};
use voxhall_engine::{Engine, Error, Event, SpeechStream};

use crate::blocking::blocking;
use crate::budget::{Buffer, Reservation};
use crate::error::{ApiError, Result, ensure};
use crate::state::Server;

/// How often a waiting request checks that the engine is not stuck.
const HEALTH_CHECK: Duration = Duration::from_secs(1);
/// After speech that more may follow, unless it takes longer to push the speech out of the encoder.
const PAUSE: Duration = Duration::from_millis(150);
/// About half an hour of the usual MP3.
const MOST_GATHERED_BYTES: usize = 32 << 20;
/// Usage is counted in frames of 80 ms, as most token-by-token models make them.
const FRAMES_PER_SECOND: f64 = 12.5;

pub(crate) enum Output {
    /// Dictated text: the sentence that the next audio speaks.
    Sentence(String),
    /// Never empty in [`Outputs`].
    Audio(Bytes),
    /// The times of words, a verdict, or codes in place of audio.
    Annotation(Event),
    /// A file is complete.
    File(EncodedFile),
    /// Always the last.
    End {
        is_truncated: bool,
        /// Dictated text: the scripts of stray words that were left out.
        unspoken: Vec<&'static str>,
    },
}

#[derive(Default)]
pub(crate) struct EncodedFile {
    pub seconds: f64,
    /// To write over the file's start, so that it states its true length.
    pub header: Vec<u8>,
}

/// How speech is divided into files.
#[derive(Clone)]
pub(crate) enum FileSplit {
    None,
    BySentence,
    /// It goes into a file that stays open for more.
    Continuous(SharedEncoder),
}

/// One encoded stream.
#[derive(Clone, Default)]
pub(crate) struct SharedEncoder(Arc<Mutex<Option<Encoder>>>);

/// Ends after [`Output::End`] or an error. Waiting for an item may be given up without losing it.
pub(crate) type Outputs = BoxStream<'static, Result<Output>>;

impl EncodedFile {
    /// Makes the bytes of all of it state their true length.
    pub fn correct(&self, bytes: &mut [u8]) {
        bytes.iter_mut().zip(&self.header).for_each(|(byte, exact)| *byte = *exact);
    }

    pub fn frames(&self) -> usize {
        (self.seconds * FRAMES_PER_SECOND).ceil() as usize
    }
}

impl SharedEncoder {
    async fn push(self, samples: Vec<f32>, encoding: Encoding, input_rate: u32) -> Result<Output> {
        let encode = move || {
            let mut slot = self.0.lock();
            let encoder = slot.take().map_or_else(|| Encoder::with(encoding, input_rate), Ok)?;
            slot.insert(encoder).push(&samples)
        };
        Ok(Output::Audio(blocking(encode).await??.into()))
    }

    pub fn seconds(&self) -> f64 {
        self.0.lock().as_ref().map_or(0.0, |encoder| encoder.duration().as_secs_f64())
    }

    /// The last bytes and the file, if it has had any audio.
    pub async fn finish(&self) -> Result<Vec<Output>> {
        let Some(mut encoder) = self.0.lock().take() else { return Ok(Vec::new()) };
        let (bytes, encoder) = blocking(move || (encoder.finish(), encoder)).await?;
        let file = EncodedFile { seconds: encoder.duration().as_secs_f64(), header: encoder.exact_header() };
        Ok(vec![Output::Audio(bytes?.into()), Output::File(file)])
    }
}

pub(crate) fn encode(
    server: Server,
    mut speech: SpeechStream,
    mut encoding: Encoding,
    split: FileSplit,
    reserved: Arc<[Arc<Reservation>]>,
) -> Outputs {
    let input_rate = speech.sample_rate();
    encoding.speed = speech.stretch();
    speech.set_holdback(encoding.latency(input_rate));
    let encoder = if let FileSplit::Continuous(open) = &split { open.clone() } else { Default::default() };
    let outputs = try_stream! {
        let _reserved = reserved;
        let mut has_audio = false;
        let is_truncated = loop {
            match next_event(&server, &mut speech).await {
                Ok(Some(Event::Audio(samples))) => {
                    // A duration's stretch is known only once audio has come.
                    encoding.speed = speech.stretch();
                    has_audio = true;
                    yield encoder.clone().push(samples, encoding, input_rate).await?;
                }
                Ok(Some(Event::Sentence(text))) => {
                    if matches!(split, FileSplit::BySentence) {
                        for output in encoder.finish().await? {
                            yield output;
                        }
                    }
                    yield Output::Sentence(text);
                }
                Ok(Some(event)) => {
                    has_audio |= matches!(event, Event::Codes(_));
                    yield Output::Annotation(event);
                }
                Ok(None) => break false,
                Err(Error::Truncated) if has_audio => {
                    tracing::warn!("{}", Error::Truncated);
                    break true;
                }
                Err(error) => Err(error)?,
            }
        };
        let unspoken = speech.strays();
        drop(speech);
        if !unspoken.is_empty() {
            tracing::warn!("words that the voice cannot read were left out: {}", unspoken.join(", "));
        }
        if matches!(split, FileSplit::Continuous(_)) {
            let seconds = PAUSE.max(encoding.latency(input_rate)).as_secs_f32();
            let silence = vec![0.0; (seconds * encoding.speed * input_rate as f32) as usize];
            yield encoder.push(silence, encoding, input_rate).await?;
        } else {
            for output in encoder.finish().await? {
                yield output;
            }
        }
        yield Output::End { is_truncated, unspoken };
    };
    let is_empty = |output: &Output| matches!(output, Output::Audio(bytes) if bytes.is_empty());
    outputs.try_filter(move |output| std::future::ready(!is_empty(output))).boxed()
}

/// For a reply that has all its audio in one piece of JSON. `note` is given everything else.
pub(crate) async fn gather_audio(
    server: &Server,
    mut outputs: Outputs,
    mut note: impl FnMut(Output) -> Result<()>,
) -> Result<Buffer> {
    let mut audio = server.budgets.buffer(MOST_GATHERED_BYTES);
    while let Some(output) = outputs.try_next().await? {
        match output {
            Output::Audio(bytes) => {
                let too_long = ApiError::invalid("", "the audio is too long to send whole; stream it");
                ensure!(audio.len() + bytes.len() <= MOST_GATHERED_BYTES, too_long);
                audio.extend(&bytes)?;
            }
            Output::File(file) => file.correct(audio.as_mut()),
            other => note(other)?,
        }
    }
    Ok(audio)
}

async fn next_event(server: &Server, speech: &mut SpeechStream) -> Result<Option<Event>, Error> {
    loop {
        if let Ok(event) = tokio::time::timeout(HEALTH_CHECK, speech.next()).await {
            return event;
        }
        ensure!(!server.engine().is_ok_and(Engine::is_stuck), Error::Unavailable);
    }
}
