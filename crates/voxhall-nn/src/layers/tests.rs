//! Every tuned body against the reference one.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use fastrand::Rng;
use voxhall_audio::agreement;

use super::*;
use crate::weights::ConvWeights;
use crate::{Backend, Precision, read_back};

const REFERENCE: Backend = Backend::REFERENCE;
pub(crate) const ACTIVATIONS: [Activation; 7] = [
    Activation::Identity,
    Activation::LeakyRelu(0.1),
    Activation::Tanh,
    Activation::Gelu,
    Activation::TanhGelu,
    Activation::Silu,
    Activation::Elu,
];

pub fn flat(tensor: &Tensor) -> Vec<f32> {
    read_back(tensor).unwrap()
}

pub fn random(rng: &mut Rng, shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect();
    Tensor::from_vec(values, shape, &Device::Cpu).unwrap()
}

pub fn layer(rng: &mut Rng, outputs: usize, inputs: usize, taps: usize, dilation: usize) -> ConvWeights {
    let weight = (random(rng, &[outputs, inputs, taps]) * (3.0 / (inputs * taps) as f64).sqrt()).unwrap();
    ConvWeights { weight, bias: Some(random(rng, &[outputs])), dilation }
}

pub fn assert_tuned_equals_reference(case: usize, run: impl Fn(Backend) -> Result<Tensor>) {
    let wanted = run(REFERENCE).unwrap();
    for backend in Backend::available().into_iter().filter(|backend| backend.tuned().is_some()) {
        let found = run(backend).unwrap();
        assert_eq!(found.dims(), wanted.dims());
        let decibels = agreement(&flat(&found), &flat(&wanted));
        assert!(decibels > 100.0, "case {case} on {}: {decibels} dB", backend.name());
    }
}

#[test]
fn convolution_equals_reference() {
    let rng = &mut Rng::with_seed(1);
    for case in 0..400 {
        let gated = case % 3 == 0;
        let width = if case % 5 == 0 { 1 } else { rng.usize(1..80) };
        let (rows, inputs, taps, dilation) =
            (rng.usize(1..150), rng.usize(1..70), rng.usize(1..8), rng.usize(1..13));
        // Half of the cases have the shapes that take Winograd's method.
        let (inputs, taps) =
            if case % 2 == 0 { (inputs, taps) } else { (16 * rng.usize(2..5), [3, 5, 7, 11][taps % 4]) };
        let weights = layer(rng, width << usize::from(gated), inputs, taps, dilation);
        let fused = Fused {
            before: rng.choice(ACTIVATIONS).unwrap(),
            after: rng.choice(ACTIVATIONS).unwrap(),
            gated,
        };
        let (x, residual) = (random(rng, &[rows, inputs]), rng.bool().then(|| random(rng, &[rows, width])));
        assert_tuned_equals_reference(case, |backend| {
            Conv::new(backend, weights.clone(), fused)?.forward(&x, residual.as_ref())
        });
    }
}

#[test]
fn rounded_convolution_is_near_exact_at_any_scale_and_cannot_overflow() {
    let rng = &mut Rng::with_seed(11);
    for case in 0..60 {
        let (inputs, taps) = ([32, 33, 48, 80, 130, 1090][case % 6], [1, 2, 3, 5, 7, 11][rng.usize(..6)]);
        let (outputs, dilation, rows) = (2 * rng.usize(16..40), rng.usize(1..6), rng.usize(1..60));
        let (mut weights, mut x) =
            (layer(rng, outputs, inputs, taps, dilation).without_bias(), random(rng, &[rows, inputs]));
        // Rows that point the same way as the weights give the largest sums.
        if case % 5 == 0 {
            (weights.weight, x) = (weights.weight.ones_like().unwrap(), x.ones_like().unwrap());
        }
        let x = (x * 10_f64.powi(rng.i32(-9..9))).unwrap();
        let [found, wanted] = [Precision::Int8, Precision::F32].map(|precision| {
            let conv = Conv::for_vocoder(Backend::fastest(), precision, weights.clone(), Fused::default());
            flat(&conv.unwrap().forward(&x, None).unwrap())
        });
        assert!(agreement(&found, &wanted) > 45.0, "case {case}: {}", agreement(&found, &wanted));
    }
}

#[test]
fn the_lstm_and_the_styled_norm_equal_reference() {
    let rng = &mut Rng::with_seed(12);
    for case in 0..12 {
        let (rows, inputs, width) = (rng.usize(1..20), rng.usize(1..40), 16 * rng.usize(1..4));
        let [input, recurrent] =
            [inputs, width].map(|len| (random(rng, &[2, 4 * width, len]) * 0.3).unwrap());
        let (biases, x) = (random(rng, &[2, 8 * width]), random(rng, &[rows, inputs]));
        assert_tuned_equals_reference(case, |backend| {
            Lstm::new(backend, &input, &recurrent, &biases)?.forward(&x)
        });

        let (rows, after) = (rng.usize(8..900), rng.choice(ACTIVATIONS).unwrap());
        let (x, style, project) = (
            (random(rng, &[rows, inputs]) + 1.0).unwrap(),
            random(rng, &[1, 5]),
            layer(rng, 2 * inputs, 5, 1, 1),
        );
        let (frequency, depth) = (random(rng, &[inputs]), random(rng, &[inputs]));
        assert_tuned_equals_reference(case, |backend| {
            let snake = (case % 2 == 0).then(|| Snake { frequency: frequency.clone(), depth: depth.clone() });
            StyledNorm::new(backend, project.clone(), after, snake)?.of_channels(&x, &style)
        });
    }
}

#[test]
fn a_norm_fused_into_a_convolution_equals_reference_and_so_do_the_moments_of_its_result() {
    let rng = &mut Rng::with_seed(13);
    for case in 0..24 {
        let (width, taps) = ([32, 48, 21][case % 3], [1, 3, 7, 11][case % 4]);
        let (rows, dilation) = (if case < 2 { 4200 } else { rng.usize(2..400) }, rng.usize(1..6));
        let (weights, project) = (layer(rng, width, width, taps, dilation), layer(rng, 2 * width, 5, 1, 1));
        let [x, residual] = [(); 2].map(|()| (random(rng, &[rows, width]) + 1.0).unwrap());
        let (style, frequency, depth) = (random(rng, &[1, 5]), random(rng, &[width]), random(rng, &[width]));
        assert_tuned_equals_reference(case, |backend| {
            let snake = Snake { frequency: frequency.clone(), depth: depth.clone() };
            let norm = StyledNorm::new(backend, project.clone(), Activation::Identity, Some(snake))?;
            let conv = Conv::plain(backend, weights.clone())?;
            let (y, moments) = norm.then_convolve(&conv, &x, &style, None, &[&residual])?;
            assert_eq!(moments.is_some(), backend.tuned().is_some());
            Ok(norm.then_convolve(&conv, &y, &style, moments, &[&y, &residual])?.0)
        });
    }
}

#[test]
fn norm_and_depthwise_equal_reference() {
    let rng = &mut Rng::with_seed(2);
    for case in 0..40 {
        let (rows, width, after) = (rng.usize(1..30), rng.usize(3..70), rng.choice(ACTIVATIONS).unwrap());
        let (x, residual) = (random(rng, &[rows, width]), rng.bool().then(|| random(rng, &[rows, width])));
        let (scale, shift) = (random(rng, &[width]), random(rng, &[width]));
        assert_tuned_equals_reference(case, |backend| {
            LayerNorm::new(backend, scale.clone(), shift.clone(), after)?.forward(&x, residual.as_ref())
        });
        let filters = layer(rng, width, 1, 1 + 2 * (case % 4), 1 + case % 9);
        assert_tuned_equals_reference(case, |backend| Depthwise::new(backend, filters.clone())?.forward(&x));
        let snake = || Snake { frequency: scale.clone(), depth: shift.clone() };
        assert_tuned_equals_reference(case, |backend| {
            Depthwise::new(backend, filters.clone())?.between(snake(), snake())?.forward(&x)
        });
    }
}

#[test]
fn attention_to_a_fixed_sequence_equals_reference() {
    let rng = &mut Rng::with_seed(11);
    for case in 0..12 {
        let (heads, width, len) = (rng.usize(1..4), 32 * rng.usize(1..3), rng.usize(2..150));
        let [first, second] = [len, 40].map(|len| random(rng, &[len, 3 * heads * width]));
        let [many, few] = [rng.usize(1..220), 1].map(|rows| random(rng, &[rows, heads * width]));
        let kv = |backend, rows| FixedKv::new(backend, rows, heads, width, Precision::F32);
        assert_tuned_equals_reference(case, |backend| {
            FixedKv::attend(&[(&kv(backend, &first)?, many.clone()), (&kv(backend, &second)?, few.clone())])
        });
        assert_tuned_equals_reference(case, |backend| {
            kv(backend, &first)?.weights(&many, heads - 1, len - 1)
        });
        let rounded = first.to_dtype(DType::BF16).unwrap().to_dtype(DType::F32).unwrap();
        assert_tuned_equals_reference(case, |backend| {
            let rows = if backend.tuned().is_some() { &first } else { &rounded };
            FixedKv::attend(&[(&FixedKv::new(backend, rows, heads, width, Precision::Bf16)?, many.clone())])
        });
    }
}

#[test]
fn row_functions_equal_reference() {
    let rng = &mut Rng::with_seed(7);
    for case in 0..40 {
        let (rows, width, activation) =
            (rng.usize(1..300), 2 * rng.usize(1..70), rng.choice(ACTIVATIONS).unwrap());
        let (x, a, b) =
            ((random(rng, &[rows, width]) * 9.0).unwrap(), random(rng, &[width]), random(rng, &[width]));
        assert_tuned_equals_reference(case, |backend| {
            RowFunction::activation(backend, activation).forward(&x)
        });
        assert_tuned_equals_reference(case, |backend| {
            RowFunction::rms_norm(backend, a.clone(), 0.1)?.forward(&x)
        });
        assert_tuned_equals_reference(case, |backend| RowFunction::swiglu(backend).forward(&x));
        assert_tuned_equals_reference(case, |backend| {
            RowFunction::snake(backend, Snake { frequency: a.clone(), depth: b.clone() })?.forward(&x)
        });
    }
}

#[test]
fn attention_equals_reference() {
    let rng = &mut Rng::with_seed(3);
    for case in 0..30 {
        let (heads, head_width, offsets) = (rng.usize(1..4), rng.usize(1..40), 1 + 2 * rng.usize(0..5));
        let layers = [(); 4].map(|()| layer(rng, heads * head_width, heads * head_width, 1, 1));
        let [keys, values] = [(); 2].map(|()| random(rng, &[offsets, head_width]));
        let x = random(rng, &[1 + 2 * case, heads * head_width]);
        assert_tuned_equals_reference(case, |backend| {
            RelativeAttention::new(backend, layers.clone(), keys.clone(), values.clone())?.forward(&x)
        });
    }
}
