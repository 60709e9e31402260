//! SIMD kernels as safe functions over slices, and in [`gpu`] those for CUDA.
//!
//! Signals are row-major with channels last: one row per time step. Each kernel is written once, over
//! `rten-simd`, and compiled for AVX-512, AVX2 and NEON.
//!
//! Every output value is summed in one fixed order, so it never depends on how rows were batched or
//! spread over threads, nor on how they were chunked (see [`PackedConv::block_rows`]).

#![allow(unsafe_code)]

mod activation;
mod attention;
mod channelwise;
mod conv;
mod cpu;
mod depthwise;
mod full_attention;
pub mod gpu;
mod int8;
mod lstm;
mod moments;
mod paged;
mod quant;
mod rowwise;
mod storage;
mod team;
mod vector;

pub use activation::Activation;
pub use attention::RelativeAttention;
pub use channelwise::Channelwise;
pub use conv::{ConvSpec, Lane, PackedConv, Rows};
pub use cpu::Cpu;
pub use depthwise::Depthwise;
pub use full_attention::{FixedKv, Sampled};
pub use int8::Int8Matrix;
pub use lstm::Lstm;
pub use moments::Moments;
pub use paged::{HEAD_STEP, PAGE, PagedAttention};
pub use quant::{QuantKind, QuantMatrix};
pub use rowwise::{LayerNorm, RowFunction, Snake};
pub use team::for_each;
