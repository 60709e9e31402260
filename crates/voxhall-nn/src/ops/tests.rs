//! The CUDA kernels, compiled for the host, against the tuned ones. These are the shapes that small models lack.

use candle_core::DType;
use fastrand::Rng;
use voxhall_audio::agreement;
use voxhall_kernels::gpu::NONE;

use super::*;
use crate::layers::tests::{ACTIVATIONS, flat, layer, random};
use crate::sampling::Sampler;
use crate::testing::simulator;
use crate::transformer::{Features, Transformer, TransformerConfig};
use crate::weights::{Checkpoint, Manifest};
use crate::{Backend, Precision};

fn run<S: Step, T: bytemuck::Pod + candle_core::WithDType>(
    step: &S,
    backend: Backend,
    batch: &S::Batch,
    [most, rows, len]: [usize; 3],
) -> Result<Vec<T>> {
    let graphs = Graphs::of(step, backend, Limits { rows: most, streams: most })?;
    step.run(graphs.as_ref(), Eager::new(backend, batch), rows, len)
}

struct Product(Linear, usize, usize);

impl Step for Product {
    type Batch = [Vec<f32>; 2];

    fn describe<O: Ops<Batch = Self::Batch>>(&self, ops: &mut O) -> Result<O::Value> {
        let x = ops.values(Per::Row, self.1, |batch: &Self::Batch| batch[0].clone())?;
        let residual = ops.values(Per::Row, self.2, |batch: &Self::Batch| batch[1].clone())?;
        ops.linear(&self.0, &x, Some(residual))
    }
}

#[test]
fn products_equal_the_tuned_ones_at_each_precision() {
    let rng = &mut Rng::with_seed(1);
    // Inputs that are padded, that have a short rotation, and that fill several of the rotation's tiles.
    for (rows, outputs, inputs) in [(1, 1, 7), (5, 33, 48), (3, 16, 9728), (7, 64, 512)] {
        for (precision, least) in [(Precision::F32, 110.0), (Precision::Bf16, 50.0), (Precision::Int8, 65.0)]
        {
            let weights = layer(rng, outputs, inputs, 1, 1);
            let weights = if outputs == 64 { weights.without_bias() } else { weights };
            let batch = [inputs, outputs].map(|width| flat(&random(rng, &[rows, width])));
            let [found, wanted] = [simulator(), Backend::fastest()].map(|backend| {
                let step =
                    Product(Linear::new(backend, precision, weights.clone()).unwrap(), inputs, outputs);
                run(&step, backend, &batch, [8, rows, rows * outputs]).unwrap()
            });
            let decibels = agreement(&found, &wanted);
            assert!(decibels > least, "{outputs}x{inputs} in {precision:?}: {decibels}");
        }
    }
}

#[test]
fn each_activation_equals_the_tuned_one() {
    let (rng, [rows, outputs, inputs]) = (&mut Rng::with_seed(2), [3, 12, 16]);
    for activation in ACTIVATIONS {
        let weights = layer(rng, outputs, inputs, 1, 1);
        let batch = [inputs, outputs].map(|width| flat(&random(rng, &[rows, width])));
        let [found, wanted] = [simulator(), Backend::fastest()].map(|backend| {
            let layer = Linear::activated(backend, Precision::F32, weights.clone(), activation).unwrap();
            run(&Product(layer, inputs, outputs), backend, &batch, [rows, rows, rows * outputs]).unwrap()
        });
        let decibels = agreement(&found, &wanted);
        assert!(decibels > 110.0, "{activation:?}: {decibels}");
    }
}

struct Normalised([Linear; 2], RowFunction, usize);

impl Step for Normalised {
    type Batch = Vec<f32>;

    fn describe<O: Ops<Batch = Self::Batch>>(&self, ops: &mut O) -> Result<O::Value> {
        let x = ops.values(Per::Row, self.2, Vec::clone)?;
        let x = ops.linear(&self.0[0], &x, None)?;
        let x = ops.map(&self.1, &x, Some(&self.0[1]))?;
        ops.linear(&self.0[1], &x, None)
    }
}

#[test]
fn a_norm_between_products_is_right_at_a_ragged_width() {
    let (rng, [rows, width]) = (&mut Rng::with_seed(3), [3, 10]);
    let (weights, scale) = ([(); 2].map(|()| layer(rng, width, width, 1, 1)), random(rng, &[width]));
    let batch = flat(&random(rng, &[rows, width]));
    let [found, wanted] = [simulator(), Backend::fastest()].map(|backend| {
        let layers = weights.clone().map(|weights| Linear::new(backend, Precision::F32, weights).unwrap());
        let norm = RowFunction::rms_norm(backend, scale.clone(), 1e-6).unwrap();
        run(&Normalised(layers, norm, width), backend, &batch, [rows, rows, rows * width]).unwrap()
    });
    assert!(agreement(&found, &wanted) > 110.0);
}

const WIDTH: usize = 32;

struct Layers(Transformer, KvPool);

impl Layers {
    fn new(backend: Backend, precision: Precision, sizes: [usize; 3], window: Option<usize>) -> Result<Self> {
        let [heads, key_heads, head_width] = sizes;
        let config = TransformerConfig {
            width: WIDTH,
            hidden: WIDTH,
            layers: 1,
            heads,
            key_heads,
            head_dim: Some(head_width),
            epsilon: 1e-5,
            rope_theta: 1e4,
            features: Features {
                window,
                has_biases: true,
                has_head_norms: heads != 3,
                ..Features::default()
            },
            rope_scales: Vec::new(),
        };
        let mut manifest = Manifest::new(DType::F32);
        config.list("", &mut manifest);
        let transformer =
            Transformer::load(&Checkpoint::random(&manifest).root(backend, precision), &config)?;
        Ok(Self(transformer, KvPool::new(backend, config.kv_shape(), precision, 20)?))
    }
}

impl Step for Layers {
    type Batch = (Vec<f32>, Positions);

    fn describe<O: Ops<Batch = Self::Batch>>(&self, ops: &mut O) -> Result<O::Value> {
        let x = ops.values(Per::Row, WIDTH, |batch: &Self::Batch| batch.0.clone())?;
        let rows = ops.positions(&self.1, &self.0.rope, |batch: &Self::Batch| batch.1.clone())?;
        self.0.layers(ops, x, &rows, &self.1)
    }
}

#[test]
fn attention_equals_the_tuned_one_over_several_tiles_and_around_a_ring() {
    const STEP: usize = 30;
    let cases = [
        (3, 1, 128, None, 10, Precision::F32),
        (10, 2, 96, Some(20), 3, Precision::F32),
        (1, 1, 256, Some(70), 5, Precision::F32),
        (2, 1, 64, None, 2, Precision::Bf16),
        (3, 1, 128, None, 10, Precision::Bf16),
        (10, 2, 64, Some(20), 3, Precision::Bf16),
        (1, 1, 128, Some(70), 5, Precision::Bf16),
        (2, 2, 96, None, 2, Precision::Bf16),
    ];
    for (heads, key_heads, head_width, window, steps, precision) in cases {
        let run = |backend| -> Result<Vec<f32>> {
            let step = Layers::new(backend, precision, [heads, key_heads, head_width], window)?;
            let rng = &mut Rng::with_seed(2);
            let mut pages = step.1.lease(window.map_or(20, |window| (window + STEP).div_ceil(16)))?;
            rng.shuffle(&mut pages);
            let graphs = Graphs::of(&step, backend, Limits { rows: 32, streams: 1 })?;
            let mut results = Vec::new();
            for first in (0..steps * STEP).step_by(STEP) {
                let batch =
                    (flat(&random(rng, &[STEP, WIDTH])), Positions::new([(&pages[..], first..first + STEP)]));
                results.extend(step.run::<f32>(
                    graphs.as_ref(),
                    Eager::new(backend, &batch),
                    STEP,
                    STEP * WIDTH,
                )?);
            }
            Ok(results)
        };
        let decibels = agreement(&run(simulator()).unwrap(), &run(Backend::fastest()).unwrap());
        assert!(
            decibels > if precision == Precision::F32 { 110.0 } else { 45.0 },
            "{heads} heads of {head_width}: {decibels}"
        );
    }
}

#[test]
fn a_stream_is_not_touched_by_what_others_have_in_the_batch_or_left_in_its_pages() {
    for precision in [Precision::F32, Precision::Bf16, Precision::Int8] {
        let backend = simulator();
        let step = Layers::new(backend, precision, [4, 2, 64], None).unwrap();
        let pages = step.1.lease(2).unwrap();
        let graphs = Graphs::of(&step, backend, Limits { rows: 32, streams: 2 }).unwrap();
        let run = |x: Vec<f32>, spans: [std::ops::Range<usize>; 2]| {
            let (rows, wanted) = (x.len() / WIDTH, spans[0].len() * WIDTH);
            let batch = (x, Positions::new(pages.chunks(1).zip(spans)));
            step.run::<f32>(graphs.as_ref(), Eager::new(backend, &batch), rows, wanted).unwrap()
        };
        let own = flat(&random(&mut Rng::with_seed(4), &[3, WIDTH]));
        let beside = |other: f32| run([own.clone(), vec![other; 2 * WIDTH]].concat(), [0..3, 0..2]);
        let clean = beside(1.0);
        run(vec![f32::NAN; 32 * WIDTH], [0..16, 0..16]);
        assert_eq!(beside(f32::NAN), clean, "{precision:?}");
    }
}

#[test]
fn a_layers_norms_gate_and_residuals_join_its_products() {
    for (precision, launches) in [(Precision::Bf16, 7), (Precision::Int8, 10)] {
        let backend = simulator();
        let step = Layers::new(backend, precision, [4, 2, 64], None).unwrap();
        let graphs = Graphs::of(&step, backend, Limits { rows: 1, streams: 1 }).unwrap();
        let batch = (vec![1.0; WIDTH], Positions::new([(&step.1.lease(1).unwrap()[..], 0..1)]));
        let gpu = backend.gpu().unwrap();
        gpu.use_graphs(false);
        let before = gpu.traffic().launches;
        step.run::<f32>(graphs.as_ref(), Eager::new(backend, &batch), 1, WIDTH).unwrap();
        assert_eq!(gpu.traffic().launches - before, launches, "{precision:?}");
    }
}

/// A draw, and a second for the rows whose first is a repeat.
struct Sample(usize, FilterOrder);

impl Step for Sample {
    type Batch = (Vec<f32>, [Vec<Draw>; 2]);

    fn describe<O: Ops<Batch = Self::Batch>>(&self, ops: &mut O) -> Result<O::Value> {
        let logits = ops.values(Per::Stream, self.0, |batch: &Self::Batch| batch.0.clone())?;
        let mut picks = ops.picks(2)?;
        let first =
            ops.sample(&mut picks, &logits, self.1, None, |batch: &Self::Batch| batch.1[0].clone())?;
        ops.sample(&mut picks, &logits, self.1, Some(&first), |batch: &Self::Batch| batch.1[1].clone())?;
        ops.picked(picks)
    }
}

#[test]
fn the_sampler_picks_what_the_tuned_one_does_even_among_ties() {
    let rng = &mut Rng::with_seed(3);
    let mut redrawn = 0;
    for (case, (rows, tokens)) in
        [(24, 1), (24, 5), (24, 100), (24, 333), (4, 4097), (2, 20_000)].into_iter().enumerate()
    {
        for order in [FilterOrder::TemperatureFirst, FilterOrder::TemperatureLast] {
            let logits = (random(rng, &[rows, tokens]) * 9.0).unwrap();
            let logits = if case % 2 == 0 { logits } else { logits.round().unwrap() };
            let kinds: Vec<_> = (0..rows * tokens).map(|_| rng.usize(..4)).collect();
            let draw = |kinds: &[usize]| {
                let of_kind = |kind| {
                    (0..tokens as u32).filter(|&token| kinds[token as usize] == kind).collect::<Vec<_>>()
                };
                let temperature = [0.0, 0.4, 1.0, 2.0][rng.usize(..4)];
                let top_k = [0, 0, 2, 50][rng.usize(..4)];
                let top_p = [0.0, 0.47, 0.93, 1.0][rng.usize(..4)];
                let sampler = Sampler { temperature, top_k, top_p, repetition_penalty: 1.5 };
                Draw { sampler, chance: rng.f32(), repeated: of_kind(2).repeat(2), barred: of_kind(3) }
            };
            let first: Vec<_> = kinds.chunks(tokens).map(draw).collect();
            let greedy =
                |draw: &Draw| Draw { sampler: Sampler { temperature: 0.0, ..draw.sampler }, ..draw.clone() };
            let second = first.iter().map(greedy).collect();
            let batch = (flat(&logits), [first, second]);
            let [found, wanted] = [simulator(), Backend::fastest()].map(|backend| {
                run::<_, u32>(&Sample(tokens, order), backend, &batch, [rows, rows, 2 * rows]).unwrap()
            });
            assert_eq!(found, wanted, "{tokens} tokens");
            redrawn += found.chunks(2).filter(|picks| picks[0] != picks[1]).count();
        }
    }
    assert!(redrawn > 0);
}

#[test]
fn the_sampler_copes_with_logits_that_are_not_numbers_or_are_all_the_same() {
    let sampler = Sampler { temperature: 1.0, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };
    let pick = |logits: Vec<f32>, chance| {
        let (tokens, draws) = (logits.len(), vec![sampler.draw(chance)]);
        let step = Sample(tokens, FilterOrder::TemperatureFirst);
        run::<_, u32>(&step, simulator(), &(logits, [draws.clone(), draws]), [1, 1, 1]).unwrap()[0]
    };
    assert_eq!([0.0, 0.5, 1.0].map(|chance| pick(vec![-3.0; 70_001], chance)), [0, 35_000, 70_000]);
    assert_eq!(pick(vec![f32::NAN, 1.0, f32::NEG_INFINITY], 0.99), 1);
    assert_eq!(pick(vec![0.0, f32::INFINITY, f32::MIN], 0.99), 1);
    assert_eq!(pick(vec![f32::NAN; 3], 0.5), 0);
}

struct Lookup(Embedding);

impl Step for Lookup {
    type Batch = Vec<u32>;

    fn describe<O: Ops<Batch = Self::Batch>>(&self, ops: &mut O) -> Result<O::Value> {
        let codes = ops.indices(Per::Row, 1, Vec::clone)?;
        ops.gather(Gather::new(&self.0, &codes))
    }
}

#[test]
fn a_step_refuses_what_does_not_fit_and_reads_nothing_outside_its_tables() {
    let backend = simulator();
    let table = candle_core::Tensor::new(&[[1_f32], [2.0]], &candle_core::Device::Cpu).unwrap();
    let step = Lookup(Embedding::new(backend, [Ok(table)]).unwrap());
    let run = |rows, codes: &[u32]| {
        run::<_, f32>(&step, backend, &codes.to_vec(), [3, rows, codes.len()])
            .map_err(|error| error.to_string())
    };
    assert_eq!(run(3, &[1, 2, NONE]), Ok(vec![2.0, 0.0, 0.0]));
    assert!(run(4, &[0; 4]).unwrap_err().contains("more than the model was loaded for"));
    assert!(run(1, &[0; 2]).unwrap_err().contains("do not fit"));
}
