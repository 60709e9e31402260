//! Turns clips and their transcripts into finished turns, once for each voice.
//!
//! Whichever streams are waiting for a voice encode it in short steps, so listeners do not stall.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use lru::LruCache;
use parking_lot::Mutex;
use voxhall_engine::model::Fault;
use voxhall_engine::{Clip, Error, Reference, Source};

use super::prompt::Framing;
use crate::snac::{Encoder, FRAME_CODES};

/// One that is half learnt holds its clips, of up to 6 MB.
const VOICES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
pub(super) const CACHE_BYTES: usize = VOICES.get() * (6 << 20);

pub(super) struct Cloner {
    encoder: Encoder,
    sample_rate: u32,
    voices: Mutex<LruCache<[u8; 32], Arc<Voice>>>,
}

pub(super) struct Voice {
    /// How many tokens there will be.
    pub len: usize,
    pub tokens: OnceLock<Vec<u32>>,
    lessons: Mutex<Vec<Lesson>>,
}

struct Lesson {
    turn: Vec<u32>,
    clip: Vec<f32>,
    codes: Vec<u32>,
}

impl Cloner {
    pub fn new(encoder: Encoder, sample_rate: u32) -> Self {
        Self { encoder, sample_rate, voices: Mutex::new(LruCache::new(VOICES)) }
    }

    /// The voice as far as it is known.
    pub fn voice(&self, reference: &Reference, framing: &Framing) -> Result<Arc<Voice>, Fault> {
        if let Some(voice) = self.voices.lock().get(&reference.id()) {
            return Ok(voice.clone());
        }
        let Source::Clips(clips) = reference.source() else { return Err(Error::CannotClone.into()) };
        let lesson = |clip: &Clip| {
            let missing = || Error::invalid("ref_text", "Orpheus can clone a clip only with its transcript");
            Ok(Lesson {
                turn: framing.turn(clip.transcript.as_deref().ok_or_else(missing)?)?,
                clip: voxhall_audio::resample(&clip.samples, clip.sample_rate, self.sample_rate)?,
                codes: Vec::new(),
            })
        };
        let lessons = clips.iter().map(lesson).collect::<Result<Vec<_>, Fault>>()?;
        let len = lessons
            .iter()
            .map(|lesson| framing.example(&lesson.turn, &[]).len() + self.codes_in(lesson))
            .sum();
        let voice = Arc::new(Voice { len, tokens: OnceLock::new(), lessons: Mutex::new(lessons) });
        self.voices.lock().put(reference.id(), voice.clone());
        Ok(voice)
    }

    /// Takes one step towards learning the voice.
    pub fn study(&self, voice: &Voice, framing: &Framing) -> Result<()> {
        let (mut lessons, is_done) =
            (voice.lessons.lock(), |lesson: &Lesson| lesson.codes.len() == self.codes_in(lesson));
        if let Some(lesson) = lessons.iter_mut().find(|lesson| !is_done(lesson)) {
            lesson.codes.extend(self.encoder.step(&lesson.clip, lesson.codes.len() / FRAME_CODES)?);
        }
        if lessons.iter().all(is_done) {
            voice.tokens.get_or_init(|| {
                lessons.drain(..).flat_map(|lesson| framing.example(&lesson.turn, &lesson.codes)).collect()
            });
        }
        Ok(())
    }

    fn codes_in(&self, lesson: &Lesson) -> usize {
        FRAME_CODES * self.encoder.frames(&lesson.clip)
    }
}
