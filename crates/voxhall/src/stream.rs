//! Speech as an iterator of samples.

use anyhow::Result;
use voxhall_audio::{Encoder, Encoding, Format};
use voxhall_engine::{Event, SpeechStream};

/// Chunks of mono samples, none of them empty. It ends after an error, and dropping it cancels the speech.
pub struct Stream {
    speech: Option<SpeechStream>,
    sample_rate: u32,
    /// Applies the part of the speed that the model leaves undone.
    stretcher: Option<Encoder>,
}

impl Stream {
    pub(crate) fn new(speech: SpeechStream) -> Self {
        Self { sample_rate: speech.sample_rate(), speech: Some(speech), stretcher: None }
    }

    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// As little-endian floats. There may be none.
    fn next_bytes(&mut self, mut speech: SpeechStream) -> Result<Vec<u8>> {
        let bytes = match speech.blocking_next()? {
            None => return Ok(self.stretcher.as_mut().map(Encoder::finish).transpose()?.unwrap_or_default()),
            Some(Event::Audio(samples)) => {
                // A duration's stretch is known only once audio has come.
                let mut encoding = Encoding::new(Format::F32, self.sample_rate);
                encoding.speed = speech.stretch();
                let stretcher =
                    self.stretcher.take().map_or_else(|| Encoder::with(encoding, self.sample_rate), Ok)?;
                self.stretcher.insert(stretcher).push(&samples)?
            }
            Some(_) => Vec::new(),
        };
        self.speech = Some(speech);
        Ok(bytes)
    }
}

impl Iterator for Stream {
    type Item = Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let speech = self.speech.take()?;
            match self.next_bytes(speech) {
                Ok(bytes) if bytes.is_empty() => {}
                Ok(bytes) => {
                    return Some(Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()));
                }
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
