//! Convolution over time, batched across streams.
//!
//! One kernel serves plain, dilated and transposed convolutions and matrix products: a transposed
//! convolution is a plain one with `stride` times the outputs, and a product is one with a single tap.
//! Wide layers of 3, 5, 7 or 11 taps take Winograd's method, which about halves their time.

mod direct;
mod epilogue;
mod int16;
mod plan;
mod prefetch;
mod source;
mod task;
mod tile;
mod winograd;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::storage::Storage;
use crate::vector::{LINE, narrow_pair};
use crate::{Activation, Channelwise, Cpu, Moments, team};
use epilogue::Output;
use task::{Batch, Task};

/// With fewer channels, rounding the input costs more than it saves.
const FEWEST_ROUNDED: usize = 32;
/// AVX2 gains less by it, so each sum must have this many products.
const FEWEST_ROUNDED_PRODUCTS: usize = 256;

/// Input channels are handled in blocks of one line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

/// The shape of a convolution and the functions fused into it.
///
/// Output row `t` is `after(bias + Σ weight[tap] · before(input[t + tap · dilation])) + Σ residuals[t]`.
#[derive(Clone, Copy, Debug)]
pub struct ConvSpec {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub dilation: usize,
    pub before: Activation,
    pub after: Activation,
    /// Halves the channels: `after(first half) · sigmoid(second half)`.
    pub gated: bool,
}

impl ConvSpec {
    /// A matrix product with nothing fused.
    pub fn linear(inputs: usize, outputs: usize) -> Self {
        let identity = Activation::Identity;
        Self { inputs, outputs, taps: 1, dilation: 1, before: identity, after: identity, gated: false }
    }

    /// How many more rows the input has than the output.
    pub fn span(&self) -> usize {
        (self.taps - 1) * self.dilation
    }

    /// Channels in a row of the result.
    pub fn width(&self) -> usize {
        if self.gated { self.outputs / 2 } else { self.outputs }
    }

    /// Multiply-adds for one row of the result.
    pub fn row_cost(&self) -> usize {
        self.inputs * self.outputs * self.taps
    }

    fn input_blocks(&self) -> usize {
        self.inputs.div_ceil(LINE)
    }
}

/// A window on a stream, read in place: `padding` rows of zeros, the rows carried over from earlier
/// chunks, the fresh rows, then zeros without end.
#[derive(Clone, Copy, Default)]
pub struct Rows<'a> {
    pub padding: usize,
    pub carried: &'a [f32],
    pub fresh: &'a [f32],
}

impl<'a> Rows<'a> {
    pub fn new(fresh: &'a [f32]) -> Self {
        Self { fresh, ..Self::default() }
    }

    fn fresh_rows(&self, width: usize) -> Range<usize> {
        let start = self.padding + self.carried.len() / width;
        start..start + self.fresh.len() / width
    }

    /// `None` stands for a row of zeros.
    #[inline(always)]
    pub(crate) fn row(&self, index: usize, width: usize) -> Option<&'a [f32]> {
        let start = index.checked_sub(self.padding)? * width;
        match start.checked_sub(self.carried.len()) {
            Some(start) => self.fresh.get(start..start + width),
            None => self.carried.get(start..start + width),
        }
    }
}

/// One stream's part of a batch.
pub struct Lane<'a> {
    /// Rows to compute.
    pub rows: usize,
    pub input: Rows<'a>,
    /// One value for each output. Lanes differ here when conditioned on different speakers.
    pub bias: &'a [f32],
    /// Empty, or a factor for each row, applied before the residuals. A layer with one output has none.
    pub gains: &'a [f32],
    pub residuals: Vec<Rows<'a>>,
}

#[derive(Clone, Copy)]
enum Method {
    Direct,
    /// Direct, with weights in bf16.
    Narrow,
    Winograd(winograd::Shape),
}

/// Weights laid out in the order that the kernel reads them.
pub struct PackedConv {
    cpu: Cpu,
    spec: ConvSpec,
    method: Method,
    /// `[panel][point][input block][tap][input in block][column]`. The direct method has one point, and
    /// Winograd's has a tap for each part.
    weights: Storage<Line>,
    /// Whether they are instead in 16-bit integers.
    is_rounded: bool,
}

impl PackedConv {
    /// Packs `weight(output, input, tap)`.
    pub fn new(cpu: Cpu, spec: ConvSpec, weight: impl Fn(usize, usize, usize) -> f32 + Sync) -> Self {
        Self::with_method(
            cpu,
            spec,
            winograd::Shape::of(&spec).map_or(Method::Direct, Method::Winograd),
            weight,
        )
    }

    /// Like [`new`](Self::new), but keeps the weights in bf16. Sums are still in f32.
    pub fn new_bf16(cpu: Cpu, spec: ConvSpec, weight: impl Fn(usize, usize, usize) -> f32 + Sync) -> Self {
        Self::with_method(cpu, spec, if spec.outputs > 1 { Method::Narrow } else { Method::Direct }, weight)
    }

    /// Whether [`rounded`](Self::rounded) would make a layer of this shape faster on this processor.
    pub fn can_round(cpu: Cpu, spec: &ConvSpec) -> bool {
        int16::is_available(cpu)
            && spec.inputs <= 1 << 16
            && spec.inputs.min(spec.outputs) >= FEWEST_ROUNDED
            && (cpu.vector_len() == LINE || spec.inputs * spec.taps >= FEWEST_ROUNDED_PRODUCTS)
    }

    /// Makes a layer from [`new`](Self::new) multiply in 16-bit integers, if it [can](Self::can_round). Its results
    /// are then some 55 to 75 dB from exact.
    pub fn rounded(self) -> Self {
        if Self::can_round(self.cpu, &self.spec) && !self.is_rounded && !matches!(self.method, Method::Narrow)
        {
            let ((points, taps), blocks) = (self.points_and_taps(), self.spec.input_blocks());
            let mut weights = Storage::zeroed(
                self.panels() * points * tile::rounded_lines(blocks, taps, self.cpu.vector_len()),
            );
            let mut parts: Vec<_> = self
                .weights
                .chunks(self.panel_lines() / points)
                .zip(weights.chunks_mut(tile::rounded_lines(blocks, taps, self.cpu.vector_len())))
                .collect();
            team::for_each(&mut parts, |_, (floats, rounded)| {
                int16::round_weights(floats, blocks, taps, self.panel_columns() / LINE, rounded)
            });
            return Self { weights, is_rounded: true, ..self };
        }
        self
    }

    fn with_method(
        cpu: Cpu,
        spec: ConvSpec,
        method: Method,
        weight: impl Fn(usize, usize, usize) -> f32 + Sync,
    ) -> Self {
        assert!(
            spec.inputs > 0 && spec.outputs > 0 && spec.taps > 0 && spec.dilation > 0,
            "empty convolution"
        );
        assert!(!spec.gated || spec.outputs.is_multiple_of(2), "a gate needs two equal halves");
        let conv = Self { cpu, spec, method, weights: Storage::zeroed(0), is_rounded: false };
        Self { weights: conv.pack(weight), ..conv }
    }

    /// Rows are computed in blocks of this many. A stream gives the same bits in any chunking, provided
    /// that every chunk but its last is a whole number of blocks.
    pub fn block_rows(&self) -> usize {
        match self.method {
            Method::Direct | Method::Narrow => 1,
            Method::Winograd(_) => epilogue::ROWS * self.spec.dilation,
        }
    }

    /// Computes every lane's rows, on the current rayon pool when that pays. Any `function` is applied to the input
    /// first, but not to the zeros around it.
    pub fn run(&self, lanes: &[Lane], function: Option<Channelwise>) -> Vec<Vec<f32>> {
        self.run_batch(lanes, function, None)
    }

    /// The same for one lane that is not empty, with the moments of each channel of its result.
    pub fn run_with_moments(&self, lane: Lane, function: Option<Channelwise>) -> (Vec<f32>, Vec<Moments>) {
        let (width, rows, piece_rows) = (self.spec.width(), lane.rows, self.layout().row_step);
        let mut tallies = vec![0.0; rows.div_ceil(piece_rows) * 2 * width];
        let result = self
            .run_batch(&[lane], function, Some((Output(tallies.as_mut_ptr()), piece_rows)))
            .swap_remove(0);
        (result, Moments::of_tallies(&tallies, width, rows, piece_rows))
    }

    fn run_batch(
        &self,
        lanes: &[Lane],
        function: Option<Channelwise>,
        tallies: Option<(Output, usize)>,
    ) -> Vec<Vec<f32>> {
        assert!(lanes.iter().all(|lane| lane.bias.len() == self.spec.outputs), "one bias for each output");
        let len = |lane: &Lane| lane.rows.checked_mul(self.spec.width()).expect("output size overflows");
        let mut results: Vec<Vec<f32>> = lanes.iter().map(|lane| Vec::with_capacity(len(lane))).collect();
        let outputs: Vec<_> = results.iter_mut().map(|result| Output(result.as_mut_ptr())).collect();

        let rows: Vec<_> = lanes.iter().map(|lane| lane.rows).collect();
        let plan = plan::plan(self.layout(), &rows, rayon::current_num_threads());
        let batch = Batch { conv: self, lanes, function, outputs: &outputs, tallies };
        let run_task = |index: usize| {
            let (strips, panels) = plan.task(index);
            // SAFETY: Each output has room for its lane. A plan cuts at row steps, and its tasks share no (row, panel) pair.
            self.cpu.run(unsafe { Task::new(&batch, strips, panels) });
        };
        if plan.is_parallel {
            team::run(plan.tasks(), &run_task);
        } else {
            (0..plan.tasks()).for_each(run_task);
        }

        for (result, lane) in results.iter_mut().zip(lanes) {
            // SAFETY: a plan's tasks cover every row and panel, so every value has been written.
            unsafe { result.set_len(len(lane)) };
        }
        results
    }

    /// Lays out `weight(output, input, tap)`.
    fn pack(&self, weight: impl Fn(usize, usize, usize) -> f32 + Sync) -> Storage<Line> {
        let ((points, taps), words) = (self.points_and_taps(), self.panel_columns());
        let filters: Vec<_> = match self.method {
            Method::Winograd(shape) => {
                (0..points * taps).map(|at| shape.filter(at / taps, at % taps)).collect()
            }
            Method::Direct | Method::Narrow => Vec::new(),
        };
        let mut weights = Storage::<Line>::zeroed(self.panels() * self.panel_lines());
        team::for_each(&mut weights.chunks_mut(self.panel_lines()).collect::<Vec<_>>(), |panel, lines| {
            let columns = 0..2 * self.cpu.vector_len();
            let outputs: Vec<_> = columns.filter_map(|at| Some((at, self.output_at(panel, at)?))).collect();
            let mut by_tap = vec![[0.0; 2 * LINE]; self.spec.taps];
            for input in 0..self.spec.inputs {
                for (tap, values) in by_tap.iter_mut().enumerate() {
                    outputs.iter().for_each(|&(column, output)| values[column] = weight(output, input, tap));
                }
                for (point, tap) in (0..points).flat_map(|point| (0..taps).map(move |tap| (point, tap))) {
                    let values = match self.method {
                        Method::Direct => by_tap[tap],
                        Method::Narrow => std::array::from_fn(|at| {
                            narrow_pair(by_tap[tap][at], by_tap[tap][(words + at) % (2 * LINE)])
                        }),
                        Method::Winograd(_) => winograd::transform(&filters[point * taps + tap], &by_tap),
                    };
                    let block = point * self.spec.input_blocks() + input / LINE;
                    let first = ((block * taps + tap) * LINE + input % LINE) * words;
                    for (line, values) in lines[first / LINE..].iter_mut().zip(values[..words].chunks(LINE)) {
                        line.0[first % LINE..][..values.len()].copy_from_slice(values);
                    }
                }
            }
        });
        weights
    }

    fn points_and_taps(&self) -> (usize, usize) {
        match self.method {
            Method::Direct | Method::Narrow => (1, self.spec.taps),
            Method::Winograd(shape) => (shape.points(), shape.parts),
        }
    }

    fn layout(&self) -> plan::Layout {
        let rows_per_product = if matches!(self.method, Method::Winograd(_)) { epilogue::ROWS } else { 1 };
        let mut full_tiles = (1..).map(|tiles| tiles * tile::TALLEST * rows_per_product);
        plan::Layout {
            panels: self.panels(),
            weights: self.weights.len() * LINE,
            staged_per_row: self.spec.inputs * self.points_and_taps().0 / rows_per_product,
            row_cost: self.weights.len() * LINE / rows_per_product,
            row_step: full_tiles.find(|rows| rows % self.block_rows() == 0).unwrap_or(1),
        }
    }

    /// A panel is two vectors of outputs: what one tile keeps in registers for each of its rows.
    fn panels(&self) -> usize {
        let vectors = self.spec.width().div_ceil(self.cpu.vector_len());
        if self.spec.gated { vectors } else { vectors.div_ceil(2) }
    }

    /// The words that a panel has for each input.
    fn panel_columns(&self) -> usize {
        match self.method {
            _ if self.spec.outputs == 1 => 1,
            Method::Narrow => self.cpu.vector_len(),
            _ => 2 * self.cpu.vector_len(),
        }
    }

    fn panel_lines(&self) -> usize {
        let (points, taps) = self.points_and_taps();
        let blocks = self.spec.input_blocks();
        points
            * if self.is_rounded {
                tile::rounded_lines(blocks, taps, self.cpu.vector_len())
            } else {
                blocks * taps * self.panel_columns()
            }
    }

    fn panel(&self, index: usize) -> &[Line] {
        &self.weights[index * self.panel_lines()..][..self.panel_lines()]
    }

    /// The output in a panel's column. A gate's two halves sit side by side, one in each vector.
    fn output_at(&self, panel: usize, column: usize) -> Option<usize> {
        let (len, width) = (self.cpu.vector_len(), self.spec.width());
        let (half, channel) = match self.spec.gated {
            true => (column / len, panel * len + column % len),
            false => (0, panel * 2 * len + column),
        };
        (channel < width).then_some(half * width + channel)
    }
}
