//! Learns how a model's cost estimates compare with the clock.

/// Seconds of work after which an old measurement has faded to about a third.
const MEMORY: f64 = 1.0;
/// A step counts as at most this many times slower than expected, so that one pause of the whole
/// process is not taken for slow hardware.
const OUTLIER: f64 = 4.0;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    measured: f64,
    estimated: f64,
}

impl Default for Pace {
    /// Trusts the estimates, but only until the first measurement.
    fn default() -> Self {
        Self { measured: 1e-4, estimated: 1e-4 }
    }
}

impl Pace {
    pub fn factor(self) -> f64 {
        self.measured / self.estimated
    }

    /// Records a step that took `measured` seconds where this pace predicted `expected`.
    pub fn record(&mut self, expected: f64, measured: f64) {
        let measured = measured.clamp(expected / OUTLIER, expected * OUTLIER);
        let (estimated, kept) = (expected / self.factor(), (-measured / MEMORY).exp());
        self.measured = self.measured * kept + measured;
        self.estimated = self.estimated * kept + estimated;
    }
}
