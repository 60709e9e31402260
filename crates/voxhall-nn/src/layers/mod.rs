//! Weights packed for a backend, each with its body on the tuned CPU kernels and its reference body in plain candle
//! operations. Those that [`Ops`](crate::ops::Ops) names run on CUDA too.

mod conv;
mod depthwise;
mod embedding;
mod fixed_pool;
mod full_attention;
mod linear;
mod lstm;
mod paged_attention;
mod quantiser;
mod relative_attention;
mod rowwise;
mod styled;
#[cfg(test)]
pub(crate) mod tests;
mod window;

pub(crate) use conv::Lane;
pub use conv::{Conv, Fused};
pub use depthwise::Depthwise;
pub use embedding::Embedding;
pub use fixed_pool::{FixedKvPool, FixedSequence};
pub use full_attention::{FixedKv, Sampled};
pub use linear::{GroupedLinear, Linear};
pub use lstm::Lstm;
pub use paged_attention::{AttentionRows, PagedAttention, Rope};
pub use quantiser::AngleQuantiser;
pub use relative_attention::RelativeAttention;
pub(crate) use rowwise::Function;
pub use rowwise::{LayerNorm, RowFunction, Snake};
pub use styled::{Moments, StyledNorm, channel_moments};
pub use voxhall_kernels::Activation;
pub(crate) use window::Window;
