//! Prints the convolution kernel's speed on the shapes that a Piper voice uses.
//!
//! `cargo run --release --example conv_speed`, with `RAYON_NUM_THREADS=1` for one core.

use std::time::Instant;

use voxhall_kernels::{Activation, ConvSpec, Cpu, Lane, PackedConv, Rows};

/// Rows, inputs, outputs, taps and dilation.
const SHAPES: [[usize; 5]; 7] = [
    [4096, 32, 32, 3, 1],
    [4096, 32, 32, 7, 12],
    [1024, 64, 64, 5, 6],
    [512, 128, 128, 7, 3],
    [64, 192, 384, 5, 1],
    [8, 192, 384, 5, 1],
    [200, 768, 192, 3, 1],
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
            let lanes = [Lane { rows, input: signal, bias: &values[..outputs], residuals: vec![signal] }];
            let time = |_| {
                let start = Instant::now();
                std::hint::black_box(conv.run(&lanes));
                start.elapsed().as_secs_f64()
            };
            let mut times: Vec<_> = rayon::scope(|_| (0..501).map(time).collect());
            times.sort_by(f64::total_cmp);
            let speed = (rows * spec.row_cost()) as f64 / times[times.len() / 2] / 1e9;
            println!(
                "{:7} {rows:4} rows, {inputs:3} to {outputs:3} channels, {taps} taps: {speed:4.0} GMAC/s",
                cpu.name()
            );
        }
    }
}
