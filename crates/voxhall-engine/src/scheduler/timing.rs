//! The policy's time constants, which follow how long a device's steps take.

use crate::model::Device;

/// A shorter turn would leave less in hand than the threads between an executor and a socket can lose.
const SHORTEST_TURN: f64 = 0.005;
/// A model with longer steps is near real time at best, and a wider margin would only delay its first audio.
const LONGEST_TURN: f64 = 0.02;
/// Seconds of work after which an old step has faded to about a third.
const MEMORY: f64 = 0.25;

/// All are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// How long a turn may hold the device, unless a single step takes longer.
    pub turn: f64,
}

impl Timing {
    /// The executor shares its cores with everything else, so it may lose this much however short its steps are.
    pub const CPU: Self = Self { turn: LONGEST_TURN };

    /// Kept in hand before every firm deadline, for a turn already running and for wrong estimates.
    pub fn margin(self) -> f64 {
        2.0 * self.turn
    }

    /// A new stream's deadline, after its arrival.
    pub fn first_audio(self) -> f64 {
        2.5 * self.turn
    }

    /// With callers queueing, newcomers would hold every listener at the margin, where any dip in the
    /// machine's speed is a gap. Listeners keep this much more in hand instead.
    pub fn full_reserve(self) -> f64 {
        25.0 * self.turn
    }

    /// The reserve at the usual limit of load while nobody queues. More would slow every start near capacity.
    pub fn busy_reserve(self) -> f64 {
        10.0 * self.turn
    }

    /// A stream this far ahead sits batches out while another is in danger.
    pub fn ample_lead(self) -> f64 {
        12.5 * self.turn
    }

    /// How much newcomers may add to a turn that a listener in danger is waiting for.
    pub fn newcomer_allowance(self) -> f64 {
        0.25 * self.turn
    }
}

/// Measures the step that an arrival can expect to find running, so each counts by its length.
pub(super) struct StepTimer {
    is_cpu: bool,
    seconds: f64,
    squares: f64,
}

impl StepTimer {
    pub fn new(device: &Device) -> Self {
        Self { is_cpu: *device == Device::CPU, seconds: 0.0, squares: 0.0 }
    }

    pub fn record(&mut self, seconds: f64) {
        // One pause of the whole process must not outweigh all the other steps.
        let seconds = seconds.min(2.0 * LONGEST_TURN);
        let kept = (-seconds / MEMORY).exp();
        self.seconds = self.seconds * kept + seconds;
        self.squares = self.squares * kept + seconds * seconds;
    }

    pub fn timing(&self) -> Timing {
        if self.is_cpu || self.seconds == 0.0 {
            return Timing::CPU;
        }
        Timing { turn: (self.squares / self.seconds).clamp(SHORTEST_TURN, LONGEST_TURN) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpus_turn_follows_its_longer_steps_within_bounds_and_a_cpus_stays() {
        let turn_ms = |device: &str, steps: &[f64]| {
            let mut timer = StepTimer::new(&Device::named(device));
            steps.iter().cycle().take(2000).for_each(|step| timer.record(step / 1000.0));
            (timer.timing().turn * 1000.0).round()
        };
        let steps: [&[f64]; 5] = [&[], &[1.0], &[9.0], &[9.0, 0.1, 0.1], &[80.0]];
        assert_eq!(steps.map(|steps| turn_ms("gpu", steps)), [20.0, 5.0, 9.0, 9.0, 20.0]);
        assert_eq!(turn_ms("cpu", &[1.0]), 20.0);
    }
}
