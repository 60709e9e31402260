use fastrand::Rng;

use super::*;

fn random(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() + rng.f32() - 1.0).collect()
}

fn matrices(inputs: usize, weights: &[f32]) -> Vec<Int8Matrix> {
    let on =
        |cpu| Unit::available(cpu).into_iter().map(move |unit| Int8Matrix::on(cpu, unit, inputs, weights));
    Cpu::available().into_iter().flat_map(on).collect()
}

/// How far the error lies below the exact product, in decibels.
fn accuracy(matrix: &Int8Matrix, weights: &[f32], input: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let rows = input.chunks(matrix.inputs);
    let exact: Vec<_> = rows.flat_map(|x| weights.chunks(matrix.inputs).map(move |w| dot(x, w))).collect();
    let errors: Vec<_> = matrix.multiply(input, None).iter().zip(&exact).map(|(a, b)| a - b).collect();
    10.0 * (dot(&exact, &exact) / dot(&errors, &errors)).log10()
}

#[test]
fn every_instruction_set_gives_each_row_the_same_bits_in_any_batch() {
    let rng = &mut Rng::with_seed(1);
    for rows in 1..40 {
        let (inputs, outputs) = (rng.usize(1..300), rng.usize(20..100));
        let [weights, input, residual] =
            [inputs * outputs, rows * inputs, rows * outputs].map(|len| random(rng, len));
        let matrices = matrices(inputs, &weights);
        for matrix in &matrices {
            let alone = input.chunks(inputs).flat_map(|row| matrices[0].multiply(row, None));
            let wanted: Vec<_> = alone.zip(&residual).map(|(product, residual)| product + residual).collect();
            assert_eq!(matrix.multiply(&input, Some(&residual)), wanted);
            assert!(accuracy(matrix, &weights, &input) > 37.0, "{rows} rows of {inputs}");
        }
    }
}

/// Without the rotation, the input's other channels would round to zero, which gives 27 dB.
#[test]
fn an_outlier_leaves_the_other_channels_their_bits() {
    let rng = &mut Rng::with_seed(2);
    let (weights, mut input) = (random(rng, 1024 * 64), random(rng, 1024));
    input[7] = 300.0;
    assert!(matrices(1024, &weights).iter().all(|matrix| accuracy(matrix, &weights, &input) > 37.0));
}

#[test]
fn extreme_and_zero_values_do_not_overflow() {
    // A single channel rotates into all of them at full scale.
    let spikes: Vec<_> = (0..1024).map(|at| f32::from(at % 512 == 0)).collect();
    for matrix in matrices(1024, &spikes) {
        assert!((matrix.multiply(&spikes, None)[0] - 2.0).abs() < 1e-5);
        assert_eq!(matrix.multiply(&[0.0; 1024], None), [0.0]);
    }
}

/// The code predictor of Qwen3-TTS 0.6B is reported to reach 130,000 in one channel.
#[test]
fn exact_spikes_cost_the_other_channels_nothing() {
    let rng = &mut Rng::with_seed(3);
    let (mut weights, mut input) = (random(rng, 3072 * 64), random(rng, 2 * 3072));
    weights.iter_mut().for_each(|weight| *weight = bf16::from_f32(*weight).into());
    let calm = input.clone();
    (input[3072 + 7], input[3072 + 900]) = (130_000.0, -4000.0);
    let noise = |matrix: &Int8Matrix, input: &[f32]| {
        let exact = |at: usize| {
            let pairs = input[at / 64 * 3072..].iter().zip(&weights[at % 64 * 3072..][..3072]);
            pairs.map(|(&x, &weight)| f64::from(x) * f64::from(weight)).sum::<f64>()
        };
        matrix
            .multiply(input, None)
            .iter()
            .enumerate()
            .map(|(at, &y)| (f64::from(y) - exact(at)).powi(2))
            .sum::<f64>()
    };
    for matrix in matrices(3072, &weights) {
        let usual = noise(&matrix, &calm);
        assert!(noise(&matrix, &input) > 1e6 * usual);
        assert!(noise(&matrix.with_exact_spikes(&weights), &input) < 1.5 * usual);
    }
}
