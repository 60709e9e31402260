//! Run-time choice of instruction set.

use rten_simd::SimdOp;
#[cfg(target_arch = "aarch64")]
use rten_simd::isa::ArmNeonIsa;
#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy)]
pub struct Cpu(InstructionSet);

#[derive(Clone, Copy)]
enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Isa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "aarch64")]
    Neon(ArmNeonIsa),
}

impl Cpu {
    /// The instruction sets with tuned kernels that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let detected: &[Option<InstructionSet>] = &[
            #[cfg(target_arch = "x86_64")]
            Avx512Isa::new().map(InstructionSet::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2Isa::new().map(InstructionSet::Avx2),
            #[cfg(target_arch = "aarch64")]
            ArmNeonIsa::new().map(InstructionSet::Neon),
        ];
        detected.iter().flatten().copied().map(Self).collect()
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(_) => "neon",
        }
    }

    /// How many `f32` values one vector holds.
    pub(crate) fn vector_len(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(_) => 16,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(_) => 8,
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(_) => 4,
        }
    }

    /// Runs `op` compiled for this instruction set. Everything `op` calls with vectors must be
    /// `#[inline(always)]`, or it is compiled without the target features and runs many times slower.
    pub(crate) fn run<Op: SimdOp>(self, op: Op) -> Op::Output {
        match self.0 {
            // SAFETY: an `Avx512Isa` exists only if the processor has these features.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(isa) => unsafe { run_avx512(isa, op) },
            // SAFETY: an `Avx2Isa` exists only if the processor has these features.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(isa) => unsafe { run_avx2(isa, op) },
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(isa) => op.eval(isa),
        }
    }

    /// Whether it has an instruction for dot products of bytes.
    pub(crate) fn has_dot(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(_) => is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(_) => is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(_) => std::arch::is_aarch64_feature_detected!("dotprod"),
        }
    }

    /// As [`run`](Self::run), with that instruction too.
    pub(crate) fn run_with_dot<Op: SimdOp>(self, op: Op) -> Op::Output {
        assert!(self.has_dot());
        // SAFETY: As in `run`, and the further feature has just been checked.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx512(isa) => run_avx512_vnni(isa, op),
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx2(isa) => run_avx_vnni(isa, op),
                #[cfg(target_arch = "aarch64")]
                InstructionSet::Neon(isa) => run_dotprod(isa, op),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c,avx512vnni")]
fn run_avx512_vnni<Op: SimdOp>(isa: Avx512Isa, op: Op) -> Op::Output {
    op.eval(isa)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,avx,fma,f16c,avxvnni")]
fn run_avx_vnni<Op: SimdOp>(isa: Avx2Isa, op: Op) -> Op::Output {
    op.eval(isa)
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "dotprod")]
fn run_dotprod<Op: SimdOp>(isa: ArmNeonIsa, op: Op) -> Op::Output {
    op.eval(isa)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
fn run_avx512<Op: SimdOp>(isa: Avx512Isa, op: Op) -> Op::Output {
    op.eval(isa)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,avx,fma,f16c")]
fn run_avx2<Op: SimdOp>(isa: Avx2Isa, op: Op) -> Op::Output {
    op.eval(isa)
}
