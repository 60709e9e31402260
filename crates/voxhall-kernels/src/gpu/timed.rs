//! A driver with no GPU, for estimates. It holds no memory and runs nothing, and a step takes as long as its
//! [`Work`] would at a card's ratings.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::launch::Work;
use super::{Card, Driver, Dtype, Gpu, Graph, Launch, Stream};

/// From the end of one kernel of a graph until the next is at full speed.
const LAUNCH_SECONDS: f64 = 2.5e-6;
/// The share of its rated multiply-adds that a kernel reaches.
const ARITHMETIC_SHARE: f64 = 0.4;
/// For each copy, and for starting a graph or noticing its end.
const CALL_SECONDS: f64 = 10e-6;
/// What PCIe 4.0 carries on 16 lanes, in bytes a second.
const LINK_BANDWIDTH: f64 = 25e9;
/// Every head has at least this many choices.
const LEAST_CHOICES: u32 = 1024;
/// In samples. It divides every codec's frame, so the tone is unbroken.
const TONE_PERIOD: usize = 128;

/// What a card's makers state. Rates are of dense multiply-adds a second.
#[derive(Clone, Copy)]
pub struct Ratings {
    pub name: &'static str,
    memory: usize,
    /// In bytes a second.
    bandwidth: f64,
    multiprocessors: u32,
    /// Of each of those.
    shared_bytes: u32,
    /// Without the tensor cores.
    f32_rate: f64,
    /// With sums in `f32`.
    half_rate: f64,
    int8_rate: f64,
}

impl Ratings {
    pub const H100: Self = Self {
        name: "H100 SXM",
        memory: 80 << 30,
        bandwidth: 3.35e12,
        multiprocessors: 132,
        shared_bytes: 228 << 10,
        f32_rate: 33e12,
        half_rate: 494e12,
        int8_rate: 989e12,
    };
    pub const RTX_4090: Self = Self {
        name: "RTX 4090",
        memory: 24 << 30,
        bandwidth: 1.008e12,
        multiprocessors: 128,
        shared_bytes: 100 << 10,
        f32_rate: 41e12,
        half_rate: 82e12,
        int8_rate: 330e12,
    };

    fn seconds(&self, work: &Work, context: usize) -> f64 {
        let rate = match work.dtype {
            Dtype::I8 => self.int8_rate,
            Dtype::Bf16 | Dtype::F16 => self.half_rate,
            _ => self.f32_rate,
        };
        let moving = bytes_moved(work, context) as f64 / self.bandwidth;
        LAUNCH_SECONDS + moving.max(work.multiply_adds as f64 / (ARITHMETIC_SHARE * rate))
    }
}

/// What a stream was given between two waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimedStep {
    /// Whether it samples tokens, as a language model's step does and a codec's does not.
    pub picks: bool,
    pub launches: usize,
    /// In the card's own memory.
    pub bytes_moved: usize,
    pub bytes_uploaded: usize,
    pub bytes_downloaded: usize,
    pub seconds: f64,
}

/// Steps take turns on it, even those of different streams, since they would share its bandwidth.
pub struct TimedCard {
    ratings: Ratings,
    /// The mean length of the contexts that attention reads, which a driver cannot see.
    context: usize,
    /// `None` on a simulated clock.
    started: Option<Instant>,
    timeline: Mutex<Timeline>,
}

struct Timeline {
    simulated_now: f64,
    busy_until: f64,
    slowness: f64,
    log: Option<Vec<TimedStep>>,
}

struct TimedDriver {
    card: Arc<TimedCard>,
    used: AtomicUsize,
    next_address: AtomicU64,
}

struct TimedStream {
    card: Arc<TimedCard>,
    given: Mutex<Given>,
}

#[derive(Default)]
struct Given {
    step: TimedStep,
    ends_at: f64,
    /// Of the upload. Equal inputs must give equal picks, and others should not.
    checksum: u32,
}

fn bytes_moved(work: &Work, context: usize) -> usize {
    work.weight_bytes + work.activation_bytes + work.kv_bytes_per_position * context
}

impl TimedCard {
    /// Waiting for a step sleeps until it would have ended.
    pub fn in_real_time(ratings: Ratings, context: usize) -> Arc<Self> {
        Self::new(ratings, context, Some(Instant::now()))
    }

    /// Waiting for a step only moves [`now`](Self::now).
    pub fn in_simulated_time(ratings: Ratings, context: usize) -> Arc<Self> {
        Self::new(ratings, context, None)
    }

    fn new(ratings: Ratings, context: usize, started: Option<Instant>) -> Arc<Self> {
        let timeline = Timeline { simulated_now: 0.0, busy_until: 0.0, slowness: 1.0, log: None };
        Arc::new(Self { ratings, context, started, timeline: Mutex::new(timeline) })
    }

    pub fn now(&self) -> f64 {
        self.started.map_or_else(|| self.timeline.lock().simulated_now, |at| at.elapsed().as_secs_f64())
    }

    pub fn wait_until(&self, time: f64) {
        if self.started.is_some() {
            return std::thread::sleep(Duration::from_secs_f64((time - self.now()).max(0.0)));
        }
        let now = &mut self.timeline.lock().simulated_now;
        *now = now.max(time);
    }

    /// Makes every step take this many times as long as its estimate.
    pub fn set_slowness(&self, slowness: f64) {
        self.timeline.lock().slowness = slowness;
    }

    /// With the steps that ended meanwhile.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<TimedStep>) {
        self.timeline.lock().log = Some(Vec::new());
        (work(), self.timeline.lock().log.take().unwrap_or_default())
    }

    fn estimate(&self, launches: &[Launch]) -> TimedStep {
        TimedStep {
            picks: launches.iter().any(|launch| launch.name.starts_with("sample")),
            launches: launches.len(),
            bytes_moved: launches.iter().map(|launch| bytes_moved(&launch.work, self.context)).sum(),
            seconds: launches.iter().map(|launch| self.ratings.seconds(&launch.work, self.context)).sum(),
            ..TimedStep::default()
        }
    }
}

impl Gpu {
    pub fn timed(card: &Arc<TimedCard>) -> Self {
        let Ratings { name, bandwidth, multiprocessors, shared_bytes, .. } = card.ratings;
        let driver = TimedDriver { card: card.clone(), used: 0.into(), next_address: (1 << 32).into() };
        let card = Card {
            name: name.to_owned(),
            bandwidth: Some(bandwidth),
            multiprocessors,
            shared_bytes,
            cache_bytes: 0,
            is_integrated: false,
        };
        Self::new(card, driver).expect("its streams always open")
    }
}

impl Driver for TimedDriver {
    fn keeps_data(&self) -> bool {
        false
    }

    fn free_bytes(&self) -> Result<usize> {
        Ok(self.card.ratings.memory.saturating_sub(self.used.load(Ordering::Relaxed)))
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        ensure!(bytes <= self.free_bytes()?, "out of memory");
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Ok(self.next_address.fetch_add(bytes.next_multiple_of(256) as u64, Ordering::Relaxed))
    }

    unsafe fn free(&self, _: u64, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn open_stream(&self) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(TimedStream { card: self.card.clone(), given: Mutex::default() }))
    }
}

impl TimedStream {
    fn add(&self, part: TimedStep) -> Result<()> {
        let now = self.card.now();
        let (given, mut timeline) = (&mut *self.given.lock(), self.card.timeline.lock());
        let seconds = part.seconds * timeline.slowness;
        timeline.busy_until = timeline.busy_until.max(now) + seconds;
        given.ends_at = timeline.busy_until;
        given.step.picks |= part.picks;
        given.step.launches += part.launches;
        given.step.bytes_moved += part.bytes_moved;
        given.step.bytes_uploaded += part.bytes_uploaded;
        given.step.bytes_downloaded += part.bytes_downloaded;
        given.step.seconds += seconds;
        Ok(())
    }
}

fn copy(bytes: usize) -> TimedStep {
    TimedStep { seconds: CALL_SECONDS + bytes as f64 / LINK_BANDWIDTH, ..TimedStep::default() }
}

impl Stream for TimedStream {
    unsafe fn fill(&self, _: u64, _: usize, _: u8) -> Result<()> {
        Ok(())
    }

    unsafe fn upload(&self, _: u64, bytes: &[u8]) -> Result<()> {
        // Weights come this way too, and are too many to read.
        let words = bytes.as_chunks::<4>().0.iter().take(1 << 14);
        self.given.lock().checksum = words.fold(0, |sum, &word| u32::from_le_bytes(word).wrapping_add(sum));
        self.add(TimedStep { bytes_uploaded: bytes.len(), ..copy(bytes.len()) })
    }

    unsafe fn download(&self, _: u64, bytes: usize) -> Result<()> {
        self.add(TimedStep { bytes_downloaded: bytes, ..copy(bytes) })
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        self.add(self.card.estimate(std::slice::from_ref(launch)))
    }

    unsafe fn capture(&self, launches: &[Launch]) -> Result<Graph> {
        let step = self.card.estimate(launches);
        Ok(Box::new(TimedStep { seconds: step.seconds + 2.0 * CALL_SECONDS, ..step }))
    }

    unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        self.add(*graph.downcast_ref().context("the graph is another driver's")?)
    }

    /// The result is valid picks, or else an audible tone.
    fn wait(&self, result: &mut [u8]) -> Result<()> {
        let Given { step, ends_at, checksum } = std::mem::take(&mut *self.given.lock());
        self.card.wait_until(ends_at);
        self.card.timeline.lock().log.iter_mut().for_each(|log| log.push(step));
        if step.picks {
            for (index, word) in (0..).zip(result.as_chunks_mut::<4>().0) {
                let mixed = checksum.wrapping_add(index).wrapping_mul(0x9e37_79b9) >> 16;
                *word = (mixed % LEAST_CHOICES).to_le_bytes();
            }
        } else {
            let angle = |at| std::f32::consts::TAU * at as f32 / TONE_PERIOD as f32;
            let tone: [f32; TONE_PERIOD] = std::array::from_fn(|at| 0.1 * angle(at).cos());
            let tone: &[u8] = bytemuck::cast_slice(&tone);
            result.chunks_mut(tone.len()).for_each(|part| part.copy_from_slice(&tone[..part.len()]));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_takes_its_overhead_and_the_longer_of_moving_and_multiplying() {
        let microseconds = |work| (Ratings::H100.seconds(&work, 100) * 1e7).round() / 10.0;
        let moving = Work { weight_bytes: 33_500_000, kv_bytes_per_position: 335_000, ..Work::default() };
        let multiplying = Work { multiply_adds: 9_880_000_000, dtype: Dtype::Bf16, ..moving };
        let in_int8 = Work { dtype: Dtype::I8, ..multiplying };
        assert_eq!(
            [Work::default(), moving, multiplying, in_int8].map(microseconds),
            [2.5, 22.5, 52.5, 27.5]
        );
    }
}
