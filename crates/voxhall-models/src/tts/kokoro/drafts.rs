//! Drafts of a sentence's start, to be played while the whole of it is made.
//!
//! Nearly all the time is in the generator, whose norms span the sentence. A draft runs it on a window, with the
//! moments that the same voice has in a fixed sentence. That is too rough for a whole sentence, but not for a part.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, Result};
use lru::LruCache;
use parking_lot::Mutex;
use voxhall_nn::layers::Moments;

use super::excitation::HOP;
use super::plan::{Plan, Position, Work};
use super::track::{Track, is_loud};
use super::{EARLINESS, FRAME};

/// "The quick judge chose a warm, blue office, though nobody was sure.", which has most kinds of sound.
pub(super) const CALIBRATION: &str = "ðə kwˈɪk ʤˈʌʤ ʧˈOz ɐ wˈɔɹm, blˈu ˈɔfəs, ðˌO nˈObˌɑdi wʌz ʃˈʊɹ.";
const MOST_CALIBRATIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// One part in this many is drafted, which lasts long enough on any machine that makes over six times real time.
/// It does not follow the machine's speed, so that a request always gives the same audio.
const PARTS: usize = 5;
/// The rest are in frames. A shorter sentence is so much silence that its moments are far from the calibration's, and
/// a draft could lose its first sound.
const SHORTEST_DRAFTED: usize = 120;
/// The first window starts in the silence before the first sound.
const HEAD_START: usize = EARLINESS + 2;
const FIRST_WINDOW: usize = HEAD_START + 7;
/// How many times as long each window is as the one before.
const GROWTH: usize = 3;
/// What the generator sees on each side of a frame, to any effect.
const MARGIN: usize = 2;
const CROSSFADE: usize = 1;

/// Where the generator's norms get their moments.
#[derive(Default)]
pub(super) enum Norms {
    #[default]
    Own,
    /// Their own, which are kept, in order.
    Recorded(Vec<Vec<Moments>>),
    Given(Arc<[Vec<Moments>]>),
}

/// A voice's moments, which all who wait for them help to find.
#[derive(Default)]
struct Calibration {
    moments: Arc<OnceLock<Arc<[Vec<Moments>]>>>,
    /// It takes tens of megabytes, and so ends with the last stream that waits for it.
    making: Weak<Mutex<Work>>,
}

/// Each voice of a blend, and the bits of its share.
type Blend = Vec<(usize, u32)>;

pub(super) struct Calibrations(Mutex<LruCache<Blend, Calibration>>);

pub(super) struct Drafts {
    moments: Arc<OnceLock<Arc<[Vec<Moments>]>>>,
    /// Until the moments are known.
    calibration: Option<Arc<Mutex<Work>>>,
    windows_done: usize,
    window: Option<Work>,
}

/// In multiply-adds, but for `frames`.
pub(super) struct Outlook {
    /// The work until the next draft is ready, and that from then until the whole is.
    pub next: usize,
    pub later: usize,
    /// Of the drafts that are still to come.
    pub frames: usize,
}

impl Calibrations {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MOST_CALIBRATIONS)))
    }

    /// `start` gives [`CALIBRATION`] in this voice.
    pub fn drafts(&self, blend: &[(usize, f32)], start: impl FnOnce() -> Result<Work>) -> Result<Drafts> {
        let key = blend.iter().map(|(voice, share)| (*voice, share.to_bits())).collect();
        let mut known = self.0.lock();
        let Calibration { moments, making } = known.get_or_insert_mut(key, Calibration::default);
        let mut calibration = making.upgrade();
        if calibration.is_none() && moments.get().is_none() {
            let mut work = start()?;
            work.norms = Norms::Recorded(Vec::new());
            *making = Arc::downgrade(calibration.insert(Arc::new(Mutex::new(work))));
        }
        Ok(Drafts { moments: moments.clone(), calibration, windows_done: 0, window: None })
    }
}

/// The frames that each draft gives. A short sentence has none.
fn windows(sentence: &Work) -> impl Iterator<Item = Range<usize>> + use<> {
    let start = sentence.durations.first().map_or(0, |silence| silence.saturating_sub(HEAD_START));
    let len = sentence.position().frames - start;
    let end = start + len / PARTS;
    let next = move |last: &Range<usize>| {
        let grown = last.end + GROWTH * last.len();
        // A short last window would be mostly margins.
        (last.end + CROSSFADE + 2 * MARGIN < end)
            .then(|| last.end..if grown + FIRST_WINDOW < end { grown } else { end })
    };
    std::iter::successors((len >= SHORTEST_DRAFTED).then_some(start..start + FIRST_WINDOW), next)
}

fn with_margins(kept: &Range<usize>) -> Range<usize> {
    kept.start.saturating_sub(MARGIN)..kept.end + CROSSFADE + MARGIN
}

impl Drafts {
    /// Those that it may have to make besides its own sentence's.
    pub fn extra_ids(&self) -> usize {
        self.calibration.as_ref().map_or(0, |work| work.lock().ids.len())
    }

    pub fn are_done(&self, sentence: &Work) -> bool {
        !sentence.durations.is_empty() && windows(sentence).nth(self.windows_done).is_none()
    }

    /// Of the work that comes before the next draft, in order.
    fn legs(&self, plan: &Plan, sentence: &Work) -> impl Iterator<Item = Position> + use<> {
        let calibration = self.calibration.as_ref().filter(|_| self.moments.get().is_none());
        let calibration = calibration.map(|work| work.lock().position());
        let fresh =
            || windows(sentence).nth(self.windows_done).map(|kept| plan.window(with_margins(&kept).len()));
        calibration.into_iter().chain(self.window.as_ref().map(Work::position).or_else(fresh))
    }

    /// Where the next step starts, if it is not one of the sentence's own.
    pub fn position(&self, plan: &Plan, sentence: &Work) -> Option<Position> {
        self.legs(plan, sentence).next().filter(|_| plan.is_at_generator(sentence))
    }

    pub fn outlook(&self, plan: &Plan, sentence: &Work) -> Option<Outlook> {
        let mut windows = windows(sentence).skip(self.windows_done);
        let whole = plan.left(plan.window(sentence.position().frames));
        let legs: usize = self.legs(plan, sentence).map(|leg| plan.left(leg)).sum();
        let next = plan.left(sentence.position()) - whole + legs;
        let first = Outlook { next, later: whole, frames: windows.next()?.len() };
        Some(windows.fold(first, |so_far, kept| Outlook {
            later: so_far.later + plan.left(plan.window(with_margins(&kept).len())),
            frames: so_far.frames + kept.len(),
            ..so_far
        }))
    }

    /// For a sentence that has come as far as the generator.
    pub fn step(&mut self, plan: &Plan, sentence: &Work, track: &mut Track) -> Result<()> {
        let Some(moments) = self.moments.get().cloned() else { return self.calibrate(plan) };
        self.calibration = None;
        let kept = windows(sentence).nth(self.windows_done).context("there is no draft to make")?;
        let seen = with_margins(&kept);
        let mut window = self.window.take().map_or_else(|| sentence.window(&seen, moments), Ok)?;
        let Some(audio) = plan.speak(&mut window)? else {
            self.window = Some(window);
            return Ok(());
        };
        let audio = &audio[(kept.start - seen.start) * FRAME..][..(kept.len() + CROSSFADE) * FRAME];
        if self.windows_done == 0 && kept.start > 0 && audio[..FRAME].iter().any(is_loud) {
            // The voice began before the window did, so only the whole sentence has all of its first sound.
            self.windows_done = usize::MAX;
            return Ok(());
        }
        track.add_draft(kept.start * FRAME..kept.end * FRAME, audio);
        self.windows_done += 1;
        Ok(())
    }

    fn calibrate(&self, plan: &Plan) -> Result<()> {
        let mut work = self.calibration.as_ref().context("the voice has no calibration")?.lock();
        plan.step(&mut work)?;
        if plan.is_done(&work)
            && let Norms::Recorded(moments) = std::mem::take(&mut work.norms)
        {
            self.moments.get_or_init(|| moments.into());
        }
        Ok(())
    }
}

impl Work {
    /// These frames of a sentence that has come as far as the generator.
    fn window(&self, frames: &Range<usize>, moments: Arc<[Vec<Moments>]>) -> Result<Self> {
        let signals = self.signals.as_ref().context("the decoder has not run")?;
        let (rate, hops) = (signals.x.dim(0)? / self.position().frames, FRAME / HOP);
        let mut window = self.at_same_stage(frames.len())?;
        window.x = signals.x.narrow(0, frames.start * rate, frames.len() * rate)?;
        window.excitation = self.excitation.narrow(0, frames.start * hops, frames.len() * hops + 1)?;
        window.norms = Norms::Given(moments);
        Ok(window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tts::kokoro::voices::STYLE_WIDTH;

    #[test]
    fn a_calibration_is_shared_and_ends_with_the_last_who_waits_for_it() {
        let calibrations = Calibrations::new();
        let wait =
            |ids| calibrations.drafts(&[(0, 1.0)], || Work::new(vec![0; ids], &[0.0; STYLE_WIDTH])).unwrap();
        let both = [wait(1), wait(2)];
        assert_eq!(both.each_ref().map(Drafts::extra_ids), [1, 1]);
        drop(both);
        assert_eq!(wait(3).extra_ids(), 3);
    }
}
