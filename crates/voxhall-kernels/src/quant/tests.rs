use fastrand::Rng;

use super::*;

/// That the codes mean what ggml says is tested in `voxhall-nn`, beside candle's reading of them.
#[test]
fn every_instruction_set_gives_each_row_the_same_bits_in_any_batch_even_at_full_scale() {
    let rng = &mut Rng::with_seed(1);
    for rows in [1, 2, 7, 16, 17, 35] {
        let inputs = BLOCK * rng.usize(1..4);
        let mut row = |kind: QuantKind, is_full: bool| {
            // Small enough to be a finite half in any place, or every code at its highest.
            let is_exponent = |at: usize| {
                let mut block = vec![0; kind.block_bytes()];
                block[at] = 255;
                !kind.is_finite(&block)
            };
            let highest = if kind == QuantKind::Q8_0 { 127 } else { 255 };
            let byte = |at: usize| {
                if is_full && !is_exponent(at % kind.block_bytes()) { highest } else { rng.u8(..) & 0xbb }
            };
            (kind, (0..inputs / BLOCK * kind.block_bytes()).map(byte).collect::<Vec<_>>())
        };
        let outputs = 0..QuantKind::ALL.len() * LINE;
        let weights: Vec<_> =
            outputs.map(|output| row(QuantKind::ALL[output / LINE], output % LINE == 0)).collect();
        let weights: Vec<_> = weights.iter().map(|(kind, row)| (*kind, &row[..])).collect();
        let mut input: Vec<_> = (0..rows * inputs).map(|_| rng.f32() - 0.5).collect();
        input[..inputs].fill(1.0);
        let residual: Vec<_> = (0..rows * weights.len()).map(|_| rng.f32()).collect();

        let matrix = |cpu: Cpu, has_dot| QuantMatrix {
            has_dot: has_dot && cpu.has_dot(),
            ..QuantMatrix::new(cpu, inputs, &weights)
        };
        let matrices: Vec<_> =
            Cpu::available().into_iter().flat_map(|cpu| [matrix(cpu, false), matrix(cpu, true)]).collect();
        for matrix in &matrices {
            let alone = input.chunks(inputs).flat_map(|row| matrices[0].multiply(row, None));
            let wanted: Vec<_> = alone.zip(&residual).map(|(product, residual)| product + residual).collect();
            assert_eq!(matrix.multiply(&input, Some(&residual)), wanted);
            // Sums of 16 bits that overflowed would not be the sum of those of single inputs.
            let units: Vec<_> =
                (0..inputs * inputs).map(|at| f32::from(at / inputs == at % inputs)).collect();
            let columns = matrix.multiply(&units, None);
            for output in (0..weights.len()).step_by(LINE) {
                let column = || columns[output..].iter().step_by(weights.len());
                let error = wanted[output] - residual[output] - column().sum::<f32>();
                assert!(
                    error.abs() < 1e-3 * column().map(|weight| weight.abs()).sum::<f32>() + 1e-3,
                    "{output}"
                );
            }
        }
    }
}
