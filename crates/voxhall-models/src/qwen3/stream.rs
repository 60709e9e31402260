//! One segment being spoken: what it feeds the talker next, and what has come out.

use std::sync::Arc;

use voxhall_engine::model::End;

use super::cloning::{Example, Voice};
use super::config::BOOKS;
use super::prompt::{Cue, Prompt, Sound};
use crate::autoregressive::{Budget, Sequence};
use crate::nn::decoder::{PAGE, PrefixKey};
use crate::nn::{Codebooks, FrameStream, Mark, Sampler};
use crate::noise::Noise;

/// The stop token is barred until there are this many frames.
const FEWEST_FRAMES: usize = 2;

#[derive(Clone)]
pub(super) struct Segment {
    pub cue: Cue,
    pub voice: Option<Arc<Voice>>,
    pub budget: Budget,
}

/// What a request's next segment inherits.
#[derive(Clone)]
pub(super) struct Carry {
    pub segments_done: u64,
    /// With no speaker to hold it, as in VoiceDesign, each segment would make up a new voice. So every later
    /// one carries on from this, the start of the request.
    pub opening: Option<Arc<Example>>,
}

pub(super) struct Stream {
    pub segment: Segment,
    pub carry: Carry,
    pub prompt: Prompt,
    pub sequence: Sequence,
    /// For a frame's first code, and for the rest.
    pub samplers: [Sampler; 2],
    pub noise: Noise,
    /// For each first code, and then the stop token.
    pub marks: Vec<Mark>,
    pub codes: Vec<u32>,
    pub end: Option<End>,
    pub codec: FrameStream,
    /// In frames.
    pub rendered: usize,
}

/// One position's input.
pub(super) struct Input<'a> {
    /// `None` for the padding token.
    pub text: Option<u32>,
    pub codes: [u32; BOOKS],
    pub speaker: Option<&'a [f32]>,
}

impl Stream {
    pub fn frames(&self) -> usize {
        self.codes.len() / BOOKS
    }

    pub fn unlearnt_voice(&self) -> Option<&Arc<Voice>> {
        self.segment.voice.as_ref().filter(|voice| voice.learnt.get().is_none())
    }

    pub fn example(&self) -> Option<&Arc<Example>> {
        self.carry.opening.as_ref().or_else(|| self.segment.voice.as_ref()?.learnt.get()?.example.as_ref())
    }

    pub fn input(&self, position: usize) -> Input<'_> {
        let mut input = Input { text: None, codes: [Codebooks::NONE; BOOKS], speaker: None };
        let frame = |codes: &[u32], index: usize| codes.as_chunks().0[index];
        let Some(row) = self.prompt.rows.get(position) else {
            let index = position - self.prompt.rows.len();
            return Input {
                text: self.prompt.pending.get(index).copied(),
                codes: frame(&self.codes, index),
                ..input
            };
        };
        match row.sound {
            Sound::None => {}
            Sound::Token(token) => input.codes[0] = token,
            Sound::Speaker => {
                input.speaker =
                    self.segment.voice.as_ref().and_then(|voice| Some(&voice.learnt.get()?.embedding[..]));
            }
            Sound::Frame(index) => {
                input.codes = frame(self.example().map_or(&[], |example| &example.codes), index)
            }
        }
        Input { text: Some(row.text), ..input }
    }

    /// Names each whole page of the prompt's common rows. The voice must be learnt.
    pub fn prefix_keys(&self) -> Vec<PrefixKey> {
        let voice = self.segment.voice.as_ref().map_or(PrefixKey::default(), |voice| PrefixKey(voice.id));
        let name = |key: &mut PrefixKey, page: usize| {
            let inputs = (page * PAGE..(page + 1) * PAGE).map(|position| self.input(position));
            *key = key.followed_by(
                &inputs.flat_map(|input| input.text.into_iter().chain(input.codes)).collect::<Vec<_>>(),
            );
            Some(*key)
        };
        (0..self.prompt.common / PAGE).scan(voice, name).collect()
    }

    /// The sampler and the random number for one code of the next frame.
    pub fn draw(&self, book: usize) -> (Sampler, f32) {
        (self.samplers[usize::from(book > 0)], self.noise.uniform(self.codes.len() + book))
    }

    /// With `may_stop` false, only the budget ends the stream.
    pub fn accept(&mut self, frame: &[u32; BOOKS], may_stop: bool) {
        let (first, stop) = (frame[0] as usize, self.marks.len() - 1);
        if first == stop {
            self.end = Some(End::Stop);
        } else {
            self.codes.extend(frame);
            self.marks[first] = Mark::Repeated;
            if may_stop && self.frames() == FEWEST_FRAMES {
                self.marks[stop] = Mark::Free;
            }
            let Budget { frames, end } = self.segment.budget;
            self.end = (self.frames() >= frames).then_some(end);
        }
    }
}
