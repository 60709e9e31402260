//! The input of a strip, as the address of each of its rows.

use std::marker::PhantomData;
use std::ops::Range;

use rten_simd::Isa;

use super::Rows;
use crate::Channelwise;

pub(super) struct Source<'a> {
    width: usize,
    function: Option<Channelwise<'a>>,
    zeros: Vec<f32>,
    /// Holds the function's results, in its spare capacity.
    mapped: Vec<f32>,
    rows: Vec<*const f32>,
}

/// Each is that of a whole row.
#[derive(Clone, Copy)]
pub(super) struct Addresses<'a>(pub &'a [*const f32], PhantomData<&'a [f32]>);

impl<'a> Source<'a> {
    pub fn new(width: usize, function: Option<Channelwise<'a>>) -> Self {
        Self { width, function, zeros: vec![0.0; width], mapped: Vec::new(), rows: Vec::new() }
    }

    /// The function is not applied to the zeros around the input.
    #[inline(always)]
    pub fn rows<'b, I: Isa>(&'b mut self, isa: I, input: Rows<'b>, wanted: Range<usize>) -> Addresses<'b> {
        let (width, mut start) = (self.width, input.padding);
        self.rows.clear();
        self.rows.resize(wanted.len(), self.zeros.as_ptr());
        if self.function.is_some() {
            self.mapped.reserve(wanted.len() * width);
        }
        let mut spare = self.mapped.spare_capacity_mut();
        for part in [input.carried, input.fresh] {
            let shared = wanted.start.max(start)..wanted.end.min(start + part.len() / width);
            if !shared.is_empty() {
                let values = &part[(shared.start - start) * width..(shared.end - start) * width];
                let mut first = values.as_ptr();
                if let Some(function) = self.function {
                    let mapped = spare.split_off_mut(..values.len()).expect("there is room for every row");
                    function.apply(isa, width, values, mapped);
                    first = mapped.as_ptr().cast();
                }
                for (index, row) in
                    self.rows[shared.start - wanted.start..][..shared.len()].iter_mut().enumerate()
                {
                    *row = first.wrapping_add(index * width);
                }
            }
            start += part.len() / width;
        }
        Addresses(&self.rows, PhantomData)
    }
}
