//! The network as a list of short stages, so that the scheduler can serve others between them.

use anyhow::Result;
use candle_core::{Device, Tensor};
use voxhall_engine::model::Cost;
use voxhall_nn::layers::Moments;
use voxhall_nn::read_back;

use super::decoder::Signals;
use super::decoder_steps::Inputs;
use super::drafts::Norms;
use super::voices::STYLE_WIDTH;
use crate::cost::fill_step;

/// Stages are taken together up to about this many multiply-adds: some ten milliseconds.
const STEP_COST: usize = 3_000_000_000;
/// A minute. It bounds the memory that odd weights or an odd voice can ask for.
pub(super) const MOST_FRAMES: usize = 2400;
/// Graphs are recorded for multiples of this many frames. They skip the rows that a sentence lacks.
pub(super) const GRAPH_FRAMES: usize = 100;
/// Until the durations are known.
const USUAL_FRAMES_PER_TEN_IDS: usize = 23;

pub(super) fn usual_frames(ids: usize) -> usize {
    ids * USUAL_FRAMES_PER_TEN_IDS / 10
}

pub(super) struct Plan {
    stages: Vec<Stage>,
    /// The first stage of the generator, if that runs in stages. No step goes past it.
    generator: Option<usize>,
    /// A nominal rate, which the engine scales to the hardware.
    multiply_adds_per_second: f64,
}

type Run = Box<dyn Fn(&mut Work) -> Result<()> + Send + Sync>;

struct Stage {
    size: Size,
    run: Run,
}

/// In multiply-adds.
#[derive(Clone, Copy)]
pub(super) enum Size {
    PerId(usize),
    PerFrame(usize),
}

/// All that decides what the rest of an utterance will cost.
#[derive(Clone, Copy)]
pub(super) struct Position {
    stage: usize,
    ids: usize,
    pub frames: usize,
}

/// An utterance in the making. Signals are empty until a stage gives them.
pub(super) struct Work {
    stages_done: usize,
    pub ids: Vec<u32>,
    /// The two halves of the voice, each `[1, channels]`.
    pub timbre: Tensor,
    pub manner: Tensor,
    /// In frames, for each id.
    pub durations: Vec<usize>,
    /// What the next stage works on. After the last, it is the samples.
    pub x: Tensor,
    /// In hertz, twice for each frame.
    pub pitch: Vec<f32>,
    /// What each of the decoder's blocks is told again.
    pub hints: Tensor,
    /// Its spectrum.
    pub excitation: Tensor,
    /// While the decoder runs on the CPU.
    pub signals: Option<Signals<Tensor>>,
    pub norms: Norms,
    /// Those of the signals' `x`, if the last stage found them on its way.
    pub moments: Option<Vec<Moments>>,
    /// While it waits for a GPU.
    pub inputs: Option<Inputs>,
}

impl Work {
    pub fn new(ids: Vec<u32>, style: &[f32; STYLE_WIDTH]) -> Result<Self> {
        let (halves, empty) =
            (Tensor::new(style, &Device::Cpu)?.reshape((2, ()))?, Tensor::new(&[0_f32; 0], &Device::Cpu)?);
        let [x, hints, excitation] = [(); 3].map(|()| empty.clone());
        let (timbre, manner) = (halves.narrow(0, 0, 1)?, halves.narrow(0, 1, 1)?);
        Ok(Self {
            stages_done: 0,
            ids,
            timbre,
            manner,
            durations: Vec::new(),
            x,
            pitch: Vec::new(),
            hints,
            excitation,
            signals: None,
            norms: Norms::Own,
            moments: None,
            inputs: None,
        })
    }

    /// For the plan that follows the one that it has been through.
    pub fn passed_on(self) -> Self {
        Self { stages_done: 0, ..self }
    }

    /// So many frames in the same voice, whose signals are still to be given.
    pub fn at_same_stage(&self, frames: usize) -> Result<Self> {
        let (stages_done, timbre) = (self.stages_done, self.timbre.clone());
        Ok(Self {
            stages_done,
            timbre,
            durations: vec![frames],
            ..Self::new(Vec::new(), &[0.0; STYLE_WIDTH])?
        })
    }

    /// Each id's row of a table.
    pub fn look_up(&self, table: &Tensor) -> Result<Tensor> {
        Ok(table.index_select(&Tensor::new(&self.ids[..], &Device::Cpu)?, 0)?)
    }

    /// Repeats each id's row for as long as it lasts.
    pub fn spread(&self, rows: &Tensor) -> Result<Tensor> {
        let ids = (0..).zip(&self.durations).flat_map(|(id, &frames)| std::iter::repeat_n::<u32>(id, frames));
        Ok(rows.index_select(&Tensor::from_iter(ids, &Device::Cpu)?, 0)?)
    }

    pub fn position(&self) -> Position {
        let ids = self.ids.len();
        let frames = if self.durations.is_empty() { usual_frames(ids) } else { self.durations.iter().sum() };
        Position { stage: self.stages_done, ids, frames }
    }
}

impl Size {
    /// For a stage of the CPU's that waits while a GPU does the work.
    pub fn on_gpu(self) -> Self {
        const SPEEDUP: usize = 12;
        match self {
            Self::PerId(each) => Self::PerId(each / SPEEDUP),
            Self::PerFrame(each) => Self::PerFrame(each / SPEEDUP),
        }
    }

    fn cost(self, ids: usize, frames: usize) -> usize {
        match self {
            Self::PerId(each) => each * ids,
            Self::PerFrame(each) => each * frames,
        }
    }
}

impl Plan {
    pub fn new(multiply_adds_per_second: f64) -> Self {
        Self { stages: Vec::new(), generator: None, multiply_adds_per_second }
    }

    pub fn add(&mut self, size: Size, run: impl Fn(&mut Work) -> Result<()> + Send + Sync + 'static) {
        self.stages.push(Stage { size, run: Box::new(run) });
    }

    /// A stage that only replaces [`Work::x`].
    pub fn map(&mut self, size: Size, run: impl Fn(&Work) -> Result<Tensor> + Send + Sync + 'static) {
        self.add(size, move |work| run(work).map(|x| work.x = x));
    }

    /// The stages that are added from now on are the generator's.
    pub fn begin_generator(&mut self) {
        self.generator = Some(self.stages.len());
    }

    pub fn can_draft(&self) -> bool {
        self.generator.is_some()
    }

    pub fn is_at_generator(&self, work: &Work) -> bool {
        self.generator == Some(work.stages_done)
    }

    /// That of so many frames which only need the generator.
    pub fn window(&self, frames: usize) -> Position {
        Position { stage: self.generator.unwrap_or(self.stages.len()), ids: 0, frames }
    }

    fn costs_left(&self, Position { stage, ids, frames }: Position) -> impl Iterator<Item = usize> {
        self.stages[stage..].iter().map(move |stage| stage.size.cost(ids, frames))
    }

    /// In multiply-adds.
    pub fn left(&self, from: Position) -> usize {
        self.costs_left(from).sum()
    }

    /// How many stages the next step takes, and their multiply-adds.
    pub fn next_step(&self, from: Position) -> (usize, usize) {
        let most =
            self.generator.filter(|&first| first > from.stage).map_or(usize::MAX, |first| first - from.stage);
        fill_step(self.costs_left(from).take(most), STEP_COST)
    }

    pub fn estimate(&self, multiply_adds: usize) -> Cost {
        Cost { shared: 0.0, own: multiply_adds as f64 / self.multiply_adds_per_second }
    }

    pub fn cost_of_next_step(&self, work: &Work) -> Cost {
        self.estimate(self.next_step(work.position()).1)
    }

    pub fn cost_after_next_step(&self, work: &Work) -> Cost {
        self.estimate(self.left(work.position()) - self.next_step(work.position()).1)
    }

    pub fn cost_of_all(&self, ids: usize, frames: usize) -> Cost {
        self.estimate(self.left(Position { stage: 0, ids, frames }))
    }

    pub fn is_done(&self, work: &Work) -> bool {
        work.stages_done == self.stages.len()
    }

    pub fn step(&self, work: &mut Work) -> Result<()> {
        (0..self.next_step(work.position()).0).try_for_each(|_| self.run_stage(work))
    }

    /// Gives the samples after the last step.
    pub fn speak(&self, work: &mut Work) -> Result<Option<Vec<f32>>> {
        self.step(work)?;
        self.is_done(work).then(|| read_back(&work.x)).transpose()
    }

    pub fn run_stage(&self, work: &mut Work) -> Result<()> {
        (self.stages[work.stages_done].run)(work)?;
        work.stages_done += 1;
        Ok(())
    }
}
