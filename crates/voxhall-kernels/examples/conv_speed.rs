//! Prints the convolution kernel's speed on the shapes that Piper, Kokoro and the Qwen3-TTS codec use.
//!
//! `cargo run --release --example conv_speed`, with `RAYON_NUM_THREADS=1` for one core.

use std::time::Instant;

use voxhall_kernels::{Activation, ConvSpec, Cpu, Lane, PackedConv, Rows};

/// Rows, inputs, outputs, taps and dilation.
const SHAPES: [[usize; 5]; 16] = [
    [4096, 32, 32, 3, 1],
    [4096, 32, 32, 7, 12],
    [1024, 64, 64, 5, 6],
    [512, 128, 128, 7, 3],
    [4800, 128, 128, 11, 3],
    [512, 64, 128, 2, 1],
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
    for (cpu, is_rounded) in Cpu::available().into_iter().flat_map(|cpu| [(cpu, false), (cpu, true)]) {
        for [rows, inputs, outputs, taps, dilation] in SHAPES {
            let spec = ConvSpec {
                taps,
                dilation,
                before: Activation::LeakyRelu(0.1),
                ..ConvSpec::linear(inputs, outputs)
            };
            if is_rounded && !PackedConv::can_round(cpu, &spec) {
                continue;
            }
            let conv = PackedConv::new(cpu, spec, |_, _, _| fastrand::f32() - 0.5);
            let (conv, kind) = if is_rounded { (conv.rounded(), "int16") } else { (conv, "f32") };
            let values: Vec<_> =
                (0..(rows + spec.span()) * inputs.max(outputs)).map(|_| fastrand::f32()).collect();
            let signal = Rows::new(&values);
            let lanes =
                [Lane { rows, input: signal, bias: &values[..outputs], gains: &[], residuals: vec![signal] }];
            let time = |_| {
                let start = Instant::now();
                std::hint::black_box(conv.run(&lanes, None));
                start.elapsed().as_secs_f64()
            };
            let mut times: Vec<_> = rayon::scope(|_| (0..101).map(time).collect());
            times.sort_by(f64::total_cmp);
            let speed = (rows * spec.row_cost()) as f64 / times[times.len() / 2] / 1e9;
            println!(
                "{:7} {kind:5} {rows:4} rows, {inputs:3} to {outputs:3} channels, {taps} taps: {speed:4.0} GMAC/s",
                cpu.name()
            );
        }
    }
}
