//! Holds a request's speech back until its length, and so the stretch that fits it to a duration, is known.

use std::collections::VecDeque;

use super::request::SPEEDS;
use super::{Error, Event};

#[derive(Default)]
pub(crate) struct Fit {
    /// In seconds as played. The lead-in is not part of the duration.
    duration: f64,
    lead_in: f64,
    sample_rate: f64,
    events: VecDeque<Event>,
    samples: usize,
    is_audible: bool,
}

impl Fit {
    pub fn new(duration: f32, lead_in: f64, sample_rate: u32) -> Self {
        Self { duration: duration.into(), lead_in, sample_rate: sample_rate.into(), ..Self::default() }
    }

    pub fn add(&mut self, event: Event) -> Result<(), Error> {
        if let Event::Audio(samples) = &event {
            self.samples += samples.len();
            self.is_audible = self.is_audible || samples.iter().any(|&sample| sample != 0.0);
        }
        self.events.push_back(event);
        if self.stretch() > f64::from(*SPEEDS.end()) {
            let message = format!(
                "the speech takes over {} times the duration, and cannot be made that fast",
                SPEEDS.end()
            );
            return Err(Error::invalid("duration", message));
        }
        Ok(())
    }

    /// The events, and how much faster they must be played.
    pub fn finish(mut self) -> Result<(VecDeque<Event>, f32), Error> {
        let silence = |seconds: f64| Event::Audio(vec![0.0; (seconds * self.sample_rate).round() as usize]);
        if !self.is_audible {
            return Ok(([silence(self.lead_in + self.duration)].into(), 1.0));
        }
        let stretch = self.stretch();
        if stretch < f64::from(*SPEEDS.start()) {
            let natural = stretch * self.duration;
            let most = SPEEDS.start().recip();
            let message =
                format!("the speech takes {natural:.1} s, and can be made at most {most} times as long");
            return Err(Error::invalid("duration", message));
        }
        let played = |seconds: f64| self.lead_in + seconds / stretch;
        for event in &mut self.events {
            if let Event::Words(words) = event {
                words.iter_mut().for_each(|word| word.time = played(word.time.start)..played(word.time.end));
            }
        }
        if self.lead_in > 0.0 {
            self.events.push_front(silence(self.lead_in * stretch));
        }
        Ok((self.events, stretch as f32))
    }

    fn stretch(&self) -> f64 {
        self.samples as f64 / self.sample_rate / self.duration
    }
}
