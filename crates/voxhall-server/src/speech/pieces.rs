//! Encodes speech as it arrives, off the threads that serve the sockets.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use voxhall_audio::{AudioError, Encoder, Encoding};
use voxhall_engine::{Error, Event, SpeechStream};

use crate::budget::memory::Holding;
use crate::error::ApiError;
use crate::speech::notes::Note;
use crate::speech::order::Plan;
use crate::{Server, blocking};

/// How often a waiting request checks that the engine is not stuck.
const HEALTH_CHECK: Duration = Duration::from_secs(1);
/// After speech that more may follow, unless it takes longer to push the speech out of the encoder.
const PAUSE: Duration = Duration::from_millis(150);

pub(crate) enum Piece {
    /// Dictated text: the sentence that the next audio speaks.
    Sentence(String),
    /// Never empty.
    Audio(Bytes),
    Note(Note),
    /// A file is complete.
    File(File),
    /// Dictated text: the scripts of stray words that were left out.
    Unspoken(Vec<&'static str>),
    /// Always the last.
    End {
        is_truncated: bool,
    },
}

pub(crate) struct File {
    pub seconds: f64,
    /// To write over the file's start, so that it states its true length.
    pub header: Vec<u8>,
}

/// How speech is divided into files.
#[derive(Clone)]
pub(crate) enum Filing {
    One,
    BySentence,
    /// It goes on a track that stays open for more.
    On(Track),
}

/// One encoded stream.
#[derive(Clone, Default)]
pub(crate) struct Track(Arc<Mutex<Option<Encoder>>>);

/// Ends after [`Piece::End`] or an error. Waiting for a piece may be given up without losing it.
pub(crate) type Pieces = BoxStream<'static, Result<Piece, ApiError>>;

impl Track {
    /// The last bytes and the file's facts, if the track has had any audio.
    pub async fn finish(&self) -> Result<Option<(Bytes, File)>, ApiError> {
        let Some(mut encoder) = self.0.lock().take() else { return Ok(None) };
        let finish = move || {
            let bytes = encoder.finish()?.into();
            Ok::<_, AudioError>((
                bytes,
                File { seconds: encoder.duration().as_secs_f64(), header: encoder.exact_header() },
            ))
        };
        Ok(Some(blocking(finish).await??))
    }
}

struct Encode {
    server: Server,
    /// `None` after the end.
    speech: Option<SpeechStream>,
    encoding: Encoding,
    input_rate: u32,
    filing: Filing,
    track: Track,
    has_audio: bool,
    ready: VecDeque<Piece>,
    _held: Arc<[Arc<Holding>]>,
}

pub(crate) fn encode(server: Server, speech: SpeechStream, plan: &Plan, filing: Filing) -> Pieces {
    let mut encoding = plan.encoding;
    let input_rate = speech.sample_rate();
    encoding.speed = speech.stretch();
    speech.set_holdback(encoding.latency(input_rate));
    let track = if let Filing::On(track) = &filing { track.clone() } else { Track::default() };
    let state = Encode {
        server,
        speech: Some(speech),
        encoding,
        input_rate,
        filing,
        track,
        has_audio: false,
        ready: VecDeque::new(),
        _held: plan.held.clone(),
    };
    stream::try_unfold(state, |mut state| async { Ok(state.next().await?.map(|piece| (piece, state))) })
        .boxed()
}

impl Encode {
    async fn next(&mut self) -> Result<Option<Piece>, ApiError> {
        while let (true, Some(speech)) = (self.ready.is_empty(), &mut self.speech) {
            match tokio::time::timeout(HEALTH_CHECK, speech.next()).await {
                Err(_) if self.server.engine()?.is_stuck() => return Err(Error::Unavailable.into()),
                Ok(Ok(Some(Event::Audio(samples)))) => {
                    // A duration's stretch is known only once audio has come.
                    self.encoding.speed = speech.stretch();
                    self.push(samples).await?;
                }
                Ok(Ok(Some(Event::Sentence(text)))) => {
                    if matches!(self.filing, Filing::BySentence) {
                        self.finish_file().await?;
                    }
                    self.ready.push_back(Piece::Sentence(text));
                }
                Ok(Ok(Some(Event::Words(words)))) => self.ready.push_back(Piece::Note(Note::Words(words))),
                Ok(Ok(Some(Event::Verdict { text, retakes, verdict }))) => {
                    self.ready.push_back(Piece::Note(Note::Verdict { text, retakes, verdict }));
                }
                Err(_) | Ok(Ok(Some(_))) => {}
                Ok(Ok(None)) => self.end(false).await?,
                Ok(Err(Error::Truncated)) if self.has_audio => {
                    tracing::warn!("{}", Error::Truncated);
                    self.end(true).await?;
                }
                Ok(Err(error)) => return Err(error.into()),
            }
        }
        Ok(self.ready.pop_front())
    }

    async fn push(&mut self, samples: Vec<f32>) -> Result<(), ApiError> {
        let (track, encoding, input_rate) = (self.track.clone(), self.encoding, self.input_rate);
        let encode = move || {
            let mut slot = track.0.lock();
            let encoder = slot.take().map_or_else(|| Encoder::with(encoding, input_rate), Ok)?;
            slot.insert(encoder).push(&samples)
        };
        self.has_audio = true;
        let bytes = blocking(encode).await??;
        self.add_audio(bytes.into());
        Ok(())
    }

    async fn end(&mut self, is_truncated: bool) -> Result<(), ApiError> {
        let strays = self.speech.take().map(|speech| speech.strays()).unwrap_or_default();
        if !strays.is_empty() {
            tracing::warn!("words that the voice cannot read were left out: {}", strays.join(", "));
            self.ready.push_back(Piece::Unspoken(strays));
        }
        if matches!(self.filing, Filing::On(_)) {
            let seconds = PAUSE.max(self.encoding.latency(self.input_rate)).as_secs_f32();
            self.push(vec![0.0; (seconds * self.encoding.speed * self.input_rate as f32) as usize]).await?;
        } else {
            self.finish_file().await?;
        }
        self.ready.push_back(Piece::End { is_truncated });
        Ok(())
    }

    async fn finish_file(&mut self) -> Result<(), ApiError> {
        if let Some((bytes, file)) = self.track.finish().await? {
            self.add_audio(bytes);
            self.ready.push_back(Piece::File(file));
        }
        Ok(())
    }

    fn add_audio(&mut self, bytes: Bytes) {
        self.ready.extend((!bytes.is_empty()).then_some(Piece::Audio(bytes)));
    }
}
