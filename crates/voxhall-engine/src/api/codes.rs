//! Speech as a model's own codes.

use super::Error;

/// Frames of speech, each with a code from every codebook.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Codes {
    pub codebooks: usize,
    /// A frame after a frame.
    pub values: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodecInfo {
    pub sample_rate: u32,
    /// The samples in a frame.
    pub frame: usize,
    /// How many codes each codebook has.
    pub codebooks: Vec<usize>,
}

impl Codes {
    pub fn frames(&self) -> usize {
        self.values.len() / self.codebooks.max(1)
    }

    /// From a row for each codebook. `field` names them in an error.
    pub fn from_rows(field: &'static str, rows: &[Vec<u32>]) -> Result<Self, Error> {
        let frames = rows.first().map_or(0, Vec::len);
        if let Some(book) = rows.iter().position(|row| row.len() != frames) {
            let found = rows[book].len();
            let message =
                format!("the codes are ragged: book 0 has {frames} frames, and book {book} has {found}");
            return Err(Error::invalid(field, message));
        }
        let values = (0..frames).flat_map(|frame| rows.iter().map(move |row| row[frame])).collect();
        Ok(Self { codebooks: rows.len(), values })
    }

    /// A row for each codebook.
    pub fn rows(&self) -> Vec<Vec<u32>> {
        let row = |book| self.values.iter().skip(book).step_by(self.codebooks).copied().collect();
        (0..self.codebooks).map(row).collect()
    }
}

impl CodecInfo {
    pub fn seconds(&self, codes: &Codes) -> f64 {
        (codes.frames() * self.frame) as f64 / f64::from(self.sample_rate)
    }

    /// Refuses codes that cannot be this codec's. `field` names them in an error.
    pub fn check(&self, field: &'static str, Codes { codebooks, values }: &Codes) -> Result<(), Error> {
        let is_outside = |(&code, &size): (&u32, &usize)| code as usize >= size;
        let message = if values.is_empty() {
            "the codes are empty".to_owned()
        } else if *codebooks != self.codebooks.len() {
            format!("the codes have {codebooks} books, and this codec has {}", self.codebooks.len())
        } else if !values.len().is_multiple_of(*codebooks) {
            "the codes end part of the way through a frame".to_owned()
        } else if let Some(at) = values.iter().zip(self.codebooks.iter().cycle()).position(is_outside) {
            let code = values[at];
            let frame = at / codebooks;
            let book = at % codebooks;
            format!(
                "frame {frame} has the code {code}, and book {book} goes from 0 to {}",
                self.codebooks[book] - 1
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(field, message))
    }
}
