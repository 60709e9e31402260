//! Prints the convolution kernel's speed on the shapes that Piper and the Qwen3-TTS codec use.
//!
//! `cargo run --release --example conv_speed`, with `RAYON_NUM_THREADS=1` for one core.

use std::time::Instant;

use voxhall_kernels::{Activation, ConvSpec, Cpu, Lane, PackedConv, Rows};

/// Rows, inputs, outputs, taps and dilation.
const SHAPES: [[usize; 5]; 14] = [
    [4096, 32, 32, 3, 1],
    [4096, 32, 32, 7, 12],
    [1024, 64, 64, 5, 6],
    [512, 128, 128, 7, 3],
    [64, 192, 384, 5, 1],
    [8, 192, 384, 5, 1],
    [200, 768, 192, 3, 1],
    [32, 1536, 6144, 2, 1],
    [256, 768, 768, 7, 1],
    [1280, 384, 384, 7, 3],
    [1280, 384, 384, 1, 1],
    [2560, 192, 192, 7, 9],
    [7680, 96, 96, 7, 9],
    [7680, 96, 96, 1, 1],
];

fn main() {
    for cpu in Cpu::available() {
        for [rows, inputs, outputs, taps, dilation] in SHAPES {
            let spec = ConvSpec {
                taps,
                dilation,
                before: Activation::LeakyRelu(0.1),
                ..ConvSpec::linear(inputs, outputs)
            };
            let conv = PackedConv::new(cpu, spec, |_, _, _| fastrand::f32() - 0.5);
            let values: Vec<_> =
                (0..(rows + spec.span()) * inputs.max(outputs)).map(|_| fastrand::f32()).collect();
            let signal = Rows::new(&values);
            let lanes =
                [Lane { rows, input: signal, bias: &values[..outputs], gains: &[], residuals: vec![signal] }];
            let time = |_| {
                let start = Instant::now();
                std::hint::black_box(conv.run(&lanes));
                start.elapsed().as_secs_f64()
            };
            let mut times: Vec<_> = rayon::scope(|_| (0..101).map(time).collect());
            times.sort_by(f64::total_cmp);
            let speed = (rows * spec.row_cost()) as f64 / times[times.len() / 2] / 1e9;
            println!(
                "{:7} {rows:4} rows, {inputs:3} to {outputs:3} channels, {taps} taps: {speed:4.0} GMAC/s",
                cpu.name()
            );
        }
    }
}
