//! What a job's steps run on, and how its cost estimates compare with the clock.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::Time;
use crate::model::Device;
use crate::sync::lock;

/// Seconds of work after which an old measurement has faded to about a third.
const MEMORY: f64 = 1.0;
/// The same, for seconds without work. Whatever slowed the machine then may have gone.
const IDLE_MEMORY: f64 = 1.0;
/// Idleness leaves this many seconds of measurements, so that one cold step does not set the pace alone.
const LEAST_KEPT: f64 = 0.05;
/// A step counts as at most this many times slower than expected, so that one pause of the whole
/// process is not taken for slow hardware.
const OUTLIER: f64 = 4.0;

/// A model on a device.
pub(crate) struct Target {
    /// Never used again, so that a model's jobs share no batch with those of one that replaces it.
    pub number: usize,
    pub device: Device,
    pace: Mutex<Pace>,
    /// The bits of that pace's factor, which every turn reads for every job.
    factor: AtomicU64,
}

impl Target {
    pub fn new(device: &Device) -> Arc<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Arc::new(Self {
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            device: device.clone(),
            pace: Mutex::default(),
            factor: Pace::default().factor().to_bits().into(),
        })
    }

    /// Multiplies its estimates into seconds on this hardware.
    pub fn pace(&self) -> f64 {
        f64::from_bits(self.factor.load(Ordering::Relaxed))
    }

    /// Records a step for which its pace predicted `expected` seconds.
    pub(super) fn record(&self, expected: f64, step: Range<Time>) {
        let mut pace = lock(&self.pace);
        pace.record(expected, step);
        self.factor.store(pace.factor().to_bits(), Ordering::Relaxed);
    }
}

#[derive(Clone, Copy)]
struct Pace {
    measured: f64,
    estimated: f64,
    last_step: Time,
}

impl Default for Pace {
    /// Trusts the estimates, but only until the first measurement.
    fn default() -> Self {
        Self { measured: 1e-4, estimated: 1e-4, last_step: 0.0 }
    }
}

impl Pace {
    fn factor(self) -> f64 {
        self.measured / self.estimated
    }

    fn record(&mut self, expected: f64, step: Range<Time>) {
        let measured = (step.end - step.start).clamp(expected / OUTLIER, expected * OUTLIER);
        let estimated = expected / self.factor();
        let idle = (step.start - self.last_step - IDLE_MEMORY).max(0.0);
        let kept_through_idleness = (-idle / IDLE_MEMORY).exp().max(LEAST_KEPT / self.measured);
        let kept = kept_through_idleness.min(1.0) * (-measured / MEMORY).exp();
        self.measured = self.measured * kept + measured;
        self.estimated = self.estimated * kept + estimated;
        self.last_step = step.end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pace_learnt_on_a_busy_machine_is_forgotten_by_the_next_caller() {
        let mut pace = Pace::default();
        let mut run = |start: Time, steps: u32, length: f64| {
            for step in 0..steps {
                let start = start + f64::from(step) * length;
                pace.record(0.01 * pace.factor(), start..start + length);
            }
            pace.factor()
        };
        assert!(run(0.0, 100, 0.06) > 5.9);
        let later = run(20.0, 20, 0.01);
        assert!(later < 1.3, "{later}");
    }
}
