//! Cloned voices. Each is encoded once, on the CPU, in steps short enough that listeners do not stall.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Result, anyhow};
use lru::LruCache;
use parking_lot::Mutex;
use voxhall_engine::model::Fault;
use voxhall_engine::{Clip, Error, Reference, Source};
use voxhall_nn::conv_stream::{CodecDecoder, CodecStream, Snapshot};

use crate::codec::{Codec, Encoder};

/// A step of priming takes about as long as decoding this many frames.
pub(super) const PRIMING_FRAMES: usize = 4;

/// Work in short steps, the last of which gives its result.
type Job<T> = Box<dyn FnMut() -> Result<Option<T>> + Send>;

/// What a family wants made of a reference's clips.
#[derive(Default)]
pub(crate) struct VoiceDraft {
    /// See [`Voice::examples`].
    pub text: Vec<Vec<u32>>,
    /// For the codec to encode, at its rate.
    pub clips: Vec<Vec<f32>>,
    /// Gives the speaker embedding.
    pub embed: Option<Job<Vec<f32>>>,
}

#[derive(Default)]
pub(crate) struct Voice {
    /// A hash of what it is cloned from.
    pub id: [u8; 32],
    text: Vec<Vec<u32>>,
    job: Mutex<Option<Job<Encoded>>>,
    encoded: OnceLock<Result<Encoded, String>>,
    /// The codec's state part of the way through the first clip, and whether that is all of the way.
    primed: Mutex<Option<(Snapshot, bool)>>,
}

#[derive(Default)]
struct Encoded {
    embedding: Vec<f32>,
    /// For each clip.
    codes: Vec<Vec<u32>>,
}

pub(super) struct VoiceCache {
    encoded: Mutex<LruCache<[u8; 32], Arc<Voice>>>,
    /// In order of arrival. Only the first is worked on, since a half-encoded voice takes tens of megabytes,
    /// and each is forgotten when its last caller leaves.
    waiting: Mutex<Vec<Weak<Voice>>>,
}

impl Voice {
    /// Speech that the model has made itself, with the codec's state after it.
    pub fn spoken(text: Vec<u32>, codes: Vec<u32>, state: Snapshot) -> Self {
        let encoded = Ok(Encoded { embedding: Vec::new(), codes: vec![codes] }).into();
        Self { text: vec![text], encoded, primed: Some((state, true)).into(), ..Self::default() }
    }

    /// Each piece of its draft's text, with the codes of the clip of the same index. Those are empty if there is no
    /// such clip, or until it has been encoded.
    pub fn examples(&self) -> impl Iterator<Item = (&[u32], &[u32])> {
        let codes = |index: usize| self.encoded.get()?.as_ref().ok()?.codes.get(index).map(Vec::as_slice);
        self.text.iter().enumerate().map(move |(index, text)| (&text[..], codes(index).unwrap_or_default()))
    }

    pub fn embedding(&self) -> &[f32] {
        self.encoded.get().and_then(|encoded| encoded.as_ref().ok()).map_or(&[], |encoded| &encoded.embedding)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.encoded.get().is_none()
    }

    pub(super) fn is_primed(&self) -> bool {
        matches!(*self.primed.lock(), Some((_, true)))
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.encoded.get() {
            Some(Ok(_)) => Ok(()),
            Some(Err(cause)) => Err(anyhow!("the voice could not be cloned: {cause}")),
            None => Err(anyhow!("the voice has not been encoded")),
        }
    }

    /// Gives a stream the codec's state at the end of the voice's speech and returns true, or else takes a step
    /// towards that state, which all of the voice's streams share.
    pub(super) fn prime(&self, decoder: &CodecDecoder, stream: &mut CodecStream) -> Result<bool> {
        let mut primed = self.primed.lock();
        if let Some((state, is_complete)) = &*primed {
            decoder.restore(state, stream)?;
            if *is_complete {
                return Ok(true);
            }
        }
        let (_, codes) = self.examples().next().unwrap_or_default();
        decoder.prime(stream, codes, PRIMING_FRAMES)?;
        let state = decoder.save(stream)?;
        let is_complete = state.frames * decoder.frame_codes() == codes.len();
        *primed = Some((state, is_complete));
        Ok(false)
    }
}

impl VoiceCache {
    pub fn new(voices: NonZeroUsize) -> Self {
        Self { encoded: Mutex::new(LruCache::sparse(voices)), waiting: Mutex::default() }
    }

    /// The voice as far as it is known. A new one joins the line.
    pub fn get<E: Encoder>(
        &self,
        reference: &Reference,
        codec: &Codec<E>,
        draft: impl FnOnce(&[Clip]) -> Result<VoiceDraft, Fault>,
    ) -> Result<Arc<Voice>, Fault> {
        let id = reference.id();
        // In this order, a voice that is finished meanwhile is not missed.
        let known = |waiting: &[Weak<Voice>]| {
            let found = waiting.iter().filter_map(Weak::upgrade).find(|voice| voice.id == id);
            found.or_else(|| self.encoded.lock().get(&id).cloned())
        };
        if let Some(voice) = known(&self.waiting.lock()) {
            return Ok(voice);
        }
        let VoiceDraft { text, clips, embed } = match reference.source() {
            Source::Clips(clips) => draft(clips)?,
            Source::Embedding(embedding) => {
                // There is nothing here to keep, so it takes no other voice's place in the cache.
                let encoded = Ok(Encoded { embedding: embedding.clone(), codes: Vec::new() }).into();
                return Ok(Arc::new(Voice { id, encoded, ..Voice::default() }));
            }
        };
        let job = encoding(codec.encoder.get()?, clips, embed)?;
        let voice = Arc::new(Voice { id, text, job: Some(job).into(), ..Voice::default() });
        let mut waiting = self.waiting.lock();
        // Another text thread may have drafted it meanwhile.
        if let Some(first) = known(&waiting) {
            return Ok(first);
        }
        waiting.retain(|voice| voice.strong_count() > 0);
        waiting.push(Arc::downgrade(&voice));
        Ok(voice)
    }

    /// Gives a step to the first voice in line. A fault is kept for that voice's own callers.
    pub fn step(&self) {
        let Some(voice) = self.waiting.lock().iter().find_map(Weak::upgrade) else { return };
        // It is out of its place for the step, so that a panic in it fails this voice and does not hold up the line.
        let mut job = voice.job.lock().take();
        let outcome = match job.as_mut().map_or(Err(anyhow!("its encoder failed")), |job| job()) {
            Ok(None) => return *voice.job.lock() = job,
            Ok(Some(encoded)) => Ok(encoded),
            Err(error) => Err(format!("{error:#}")),
        };
        if voice.encoded.get_or_init(|| outcome).is_ok() {
            self.encoded.lock().put(voice.id, voice.clone());
        }
        self.waiting.lock().retain(|other| other.as_ptr() != Arc::as_ptr(&voice));
    }
}

/// The speaker embedding, and then each clip in turn.
fn encoding<E: Encoder>(
    encoder: Arc<E>,
    clips: Vec<Vec<f32>>,
    mut embed: Option<Job<Vec<f32>>>,
) -> Result<Job<Encoded>> {
    let mut left = clips.into_iter().rev().map(|clip| encoder.start(clip)).collect::<Result<Vec<_>>>()?;
    let mut encoded = Encoded::default();
    Ok(Box::new(move || {
        if let Some(job) = &mut embed {
            if let Some(embedding) = job()? {
                encoded.embedding = embedding;
                embed = None;
            }
        } else if let Some(clip) = left.last_mut()
            && let Some(codes) = encoder.step(&mut [clip])?.pop().flatten()
        {
            encoded.codes.push(codes);
            left.pop();
        }
        Ok((embed.is_none() && left.is_empty()).then(|| std::mem::take(&mut encoded)))
    }))
}

pub(crate) fn resampled(clips: &[Clip], rate: u32) -> Result<Vec<Vec<f32>>> {
    clips.iter().map(|clip| Ok(voxhall_audio::resample(&clip.samples, clip.sample_rate, rate)?)).collect()
}

/// Fails unless every clip has one.
pub(crate) fn transcripts(clips: &[Clip]) -> Result<Vec<&str>, Error> {
    let missing = || Error::invalid("ref_text", "this model can clone a clip only with its transcript");
    clips.iter().map(|clip| clip.transcript.as_deref().ok_or_else(missing)).collect()
}
