//! Decides whether a model fits in memory, before any of it is loaded.

use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use sysinfo::System;
use voxhall_engine::model::NoRoom;
use voxhall_nn::Backend;
use voxhall_nn::backend::Accelerator;
use voxhall_nn::kv::KvPool;

use crate::options::LoadOptions;

/// By default, a pool takes more than this only while it leaves as much again free, or on a GPU a third as much.
const MODEST_KV_BYTES: usize = 1536 << 20;
const LEAST_KV_BYTES: usize = 256 << 20;
/// For the tensor being converted, and later for each step's activations, or on a GPU for what the driver keeps.
const WORKING_BYTES: usize = 256 << 20;
/// For the graphs of a model that draws tokens, with those of any codec.
pub(crate) const TOKEN_GRAPH_BYTES: usize = 1280 << 20;

/// In bytes.
pub(crate) struct Needs {
    pub weights: usize,
    /// Pools and caches other than the KV pool.
    pub state: usize,
    /// The values within its graphs, which count only on a GPU.
    pub graphs: usize,
    /// The size for the KV pool where memory is plentiful.
    pub usual_kv: usize,
    /// `None` leaves the choice open.
    pub kv: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Host,
    /// The host's, used by a GPU.
    Unified,
    Card,
}

impl Needs {
    /// The size for the KV pool, if the model fits on its device now.
    pub fn fit(&self, backend: Backend, options: &LoadOptions) -> Result<usize> {
        let (available, memory) = match backend.accelerator().map_or(Ok(None), Accelerator::free_bytes)? {
            Some(free) => (free, Memory::Card),
            None => {
                (available().unwrap_or(usize::MAX), backend.gpu().map_or(Memory::Host, |_| Memory::Unified))
            }
        };
        let kv = self.fit_in(available, memory)?;
        options.claimed_bytes.fetch_max(self.weights + self.state_in(memory) + kv, Ordering::Relaxed);
        Ok(kv)
    }

    fn state_in(&self, memory: Memory) -> usize {
        self.state.saturating_add(if memory == Memory::Host { 0 } else { self.graphs })
    }

    fn fit_in(&self, available: usize, memory: Memory) -> Result<usize> {
        let (state, is_on_card) =
            (self.state_in(memory).saturating_add(WORKING_BYTES), memory == Memory::Card);
        let fixed = self.weights.saturating_add(state);
        let spare = available.saturating_sub(fixed);
        let (share, memory) = if is_on_card { (spare / 4 * 3, "GPU memory") } else { (spare / 2, "memory") };
        let affordable = spare.min(MODEST_KV_BYTES).max(share);
        let kv = self.kv.unwrap_or(self.usual_kv.min(affordable).max(LEAST_KV_BYTES));
        let [total, weights, pool, state, free] =
            [fixed.saturating_add(kv), self.weights, kv, state, available].map(|bytes| bytes >> 20);
        let figures = format!(
            "it needs {total} MiB of {memory} ({weights} for weights, {pool} for the KV pool and {state} for other \
             state), and {free} MiB is available; lower --precision, --kv-memory or --max-streams, or choose \
             a smaller model"
        );
        ensure!(total <= free, NoRoom { figures, lacking_bytes: (total - free) << 20, is_on_card });
        Ok(kv)
    }
}

fn available() -> Option<usize> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    // A container's own use includes cached files, which give way when memory is needed.
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let bytes = system.available_memory().min(in_container.unwrap_or(u64::MAX));
    (system.total_memory() > 0)
        .then(|| usize::try_from(bytes).unwrap_or(usize::MAX).saturating_sub(KvPool::uncommitted_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_pool_shrinks_before_a_model_is_refused() {
        let fit = |kv: Option<usize>, available: usize| {
            let needs = Needs {
                weights: 1000 << 20,
                state: 44 << 20,
                graphs: TOKEN_GRAPH_BYTES,
                usual_kv: 4000 << 20,
                kv: kv.map(|kv| kv << 20),
            };
            needs
                .fit_in(available << 20, Memory::Host)
                .map(|bytes| bytes >> 20)
                .map_err(|error| error.to_string())
        };
        assert_eq!([20_000, 7300, 3000, 2000].map(|free| fit(None, free)), [4000, 3000, 1536, 700].map(Ok));
        assert_eq!(fit(Some(64), 1400), Ok(64));
        assert!(fit(Some(701), 2000).is_err());
        let refusal = fit(None, 1500).unwrap_err();
        assert!(refusal.contains("needs 1556 MiB of memory (1000 for weights, 256 for"), "{refusal}");
        assert!(refusal.contains("1500 MiB is available"), "{refusal}");
    }

    #[test]
    fn a_model_is_charged_only_for_its_own_graphs() {
        let needs = Needs { weights: 310 << 20, state: 0, graphs: 446 << 20, usual_kv: 0, kv: Some(0) };
        assert_eq!([1012, 1011].map(|free| needs.fit_in(free << 20, Memory::Card).is_ok()), [true, false]);
    }

    #[test]
    fn on_a_gpu_the_pool_takes_most_of_what_is_left() {
        let needs = Needs {
            weights: 6000 << 20,
            state: 464 << 20,
            graphs: TOKEN_GRAPH_BYTES,
            usual_kv: 30_000 << 20,
            kv: None,
        };
        assert_eq!(
            [80_000, 24_000].map(|free| needs.fit_in(free << 20, Memory::Card).unwrap() >> 20),
            [30_000, 12_000]
        );
        assert!(
            needs.fit_in(8000 << 20, Memory::Card).unwrap_err().to_string().contains("MiB of GPU memory")
        );
        // The rest of the system needs its share.
        assert_eq!(needs.fit_in(24_000 << 20, Memory::Unified).unwrap() >> 20, 8000);
    }
}
