//! The paged KV cache: a pool of pages, each stream's block table, and the sharing of common prefixes.

mod lease;
mod pool;
mod positions;
mod prefix;

pub(crate) use lease::{Lease, Leases};
pub(crate) use pool::LayerCache;
pub use pool::{BlockTable, KvPool, KvShape};
pub use positions::Positions;
pub use prefix::{PrefixCache, PrefixKey};
pub use voxhall_kernels::PAGE;
