//! The part of a streamed signal that its readers still need.

use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;

use crate::layers::Window;

/// Rows addressed by their position in the whole signal. New rows stay in the tensors that they came in,
/// and only the short tail that outlives a chunk is ever copied.
#[derive(Clone, Default)]
pub(super) struct History {
    /// Each with its positions.
    pieces: Vec<(Range<usize>, Tensor)>,
    /// The position after the last row.
    pub end: usize,
    /// Whether any piece has come since the last were forgotten.
    has_fresh: bool,
}

impl History {
    pub fn push(&mut self, rows: Tensor) {
        let start = self.end;
        self.end += rows.dims()[0];
        self.pieces.push((start..self.end, rows));
        self.has_fresh = true;
    }

    /// The positions of each piece from `position` on.
    pub fn spans_from(&self, position: usize) -> Vec<Range<usize>> {
        self.pieces.iter().map(|(span, _)| span.clone()).filter(|span| span.start >= position).collect()
    }

    /// The signal at `rows`, and `padding` rows before. Elsewhere it is zero.
    pub fn window(&self, rows: Range<usize>, padding: usize) -> Result<Window> {
        let mut parts = self.parts(rows.start.saturating_sub(padding)..rows.end)?;
        let fresh = parts.pop();
        let carried = (!parts.is_empty()).then(|| Tensor::cat(&parts, 0)).transpose()?;
        Ok(Window { padding: padding.saturating_sub(rows.start), carried, fresh })
    }

    /// Frees the tensors that came in, keeping the rows from `position` on.
    pub fn forget_before(&mut self, position: usize) -> Result<()> {
        let kept = match &self.parts(position..self.end)?[..] {
            [] => None,
            // A view would keep the whole chunk alive until the stream's next.
            [only] if self.has_fresh => Some(only.force_contiguous()?),
            parts => Some(Tensor::cat(parts, 0)?),
        };
        self.pieces.clear();
        self.pieces.extend(kept.map(|rows| (self.end - rows.dims()[0]..self.end, rows)));
        self.has_fresh = false;
        Ok(())
    }

    /// Takes back the pieces from `position` on, as if they had never come.
    pub fn take_from(&mut self, position: usize) -> Vec<Tensor> {
        self.end = position;
        self.pieces.extract_if(.., |(span, _)| span.start >= position).map(|(_, rows)| rows).collect()
    }

    fn parts(&self, rows: Range<usize>) -> Result<Vec<Tensor>> {
        let mut parts = Vec::new();
        for (span, piece) in &self.pieces {
            let shared = rows.start.max(span.start)..rows.end.min(span.end);
            if !shared.is_empty() {
                parts.push(piece.narrow(0, shared.start - span.start, shared.len())?);
            }
        }
        Ok(parts)
    }
}
