//! Where layers run, and with which kernels.

mod host;
pub mod reference;

use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use candle_core::{Device, Tensor};
use voxhall_kernels::Cpu;
use voxhall_kernels::gpu::Gpu;

#[cfg(feature = "testing")]
pub use host::HOST_READS;
pub use host::read_back;
pub(crate) use host::{Values, from_rows};
pub use voxhall_kernels::gpu::Card;

/// How weights or a KV cache are kept, from coarsest to finest. Sums are never narrower than 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Precision {
    /// Mostly four bits in a transformer's layers, and int8 elsewhere. Only the tuned CPU kernels have it.
    Int4,
    Int8,
    Bf16,
    F32,
}

/// A device, and whether it runs the tuned CPU kernels, the CUDA kernels or the reference bodies.
#[derive(Clone, Copy)]
pub struct Backend {
    /// For whatever runs on the host. `None` is the reference body.
    cpu: Option<Cpu>,
    accelerator: Option<&'static Accelerator>,
    /// Whether the CPU may take the accelerator's place, as it may unless the user named the device.
    is_optional: bool,
    /// Why it has done so.
    why_on_host: Option<&'static str>,
}

/// A GPU, which stays open for as long as the process lives.
pub struct Accelerator {
    pub name: String,
    /// For the reference body. Beside the CUDA kernels it is the host.
    pub device: Device,
    /// `None` for one that runs the reference body.
    pub gpu: Option<Gpu>,
    /// The most rows in a step, and so in its largest graph.
    pub most_rows: usize,
    /// For each precision, from the coarsest: why it is not to be used.
    pub faults: [OnceLock<String>; 4],
}

impl Accelerator {
    /// `None` if it shares the host's memory, as on a Mac or a DGX Spark, where the driver counts cached files as used.
    pub fn free_bytes(&self) -> Result<Option<usize>> {
        self.gpu.as_ref().filter(|gpu| !gpu.card().is_integrated).map(Gpu::free_bytes).transpose()
    }

    /// The coarsest precision that works and is at least as fine as this one.
    pub(crate) fn sound_precision(&self, least: Precision) -> Option<Precision> {
        let all = [Precision::Int8, Precision::Bf16, Precision::F32];
        all.into_iter()
            .find(|&precision| precision >= least && self.faults[precision as usize].get().is_none())
    }

    /// Coarser precisions go with it, since a model in one of them runs some of its kernels too.
    pub(crate) fn give_up(&self, precision: Precision, error: &anyhow::Error) {
        if self.faults[precision as usize].get().is_none() {
            let fault = format!("{} failed on {}: {error:#}", precision.name(), self.name);
            tracing::error!("{fault}");
            self.faults[..=precision as usize].iter().for_each(|slot| drop(slot.set(fault.clone())));
        }
    }

    /// That of the finest precision which has one.
    pub(crate) fn fault(&self) -> Option<&str> {
        self.faults.iter().rev().find_map(OnceLock::get).map(String::as_str)
    }
}

impl Precision {
    /// As `--precision` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Int4 => "int4",
            Self::Int8 => "int8",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        }
    }

    /// For each weight, at most.
    pub fn bytes(self) -> usize {
        match self {
            Self::Int4 | Self::Int8 => 1,
            Self::Bf16 => 2,
            Self::F32 => 4,
        }
    }
}

impl Backend {
    pub const REFERENCE: Self = Self { cpu: None, accelerator: None, is_optional: false, why_on_host: None };

    /// The fastest that this processor can run.
    pub fn fastest() -> Self {
        Self::available()[0]
    }

    /// `avx512`, `avx2`, `neon`, `portable`, or `auto` for the fastest.
    pub fn named(name: &str) -> Result<Self> {
        let available = Self::available();
        let found = available.iter().find(|backend| [backend.name(), "auto"].contains(&name));
        found.copied().with_context(|| {
            let names: Vec<_> = available.iter().map(|backend| backend.name()).collect();
            format!("this processor has no {name:?} kernels; use auto, {}", names.join(", "))
        })
    }

    pub fn name(self) -> &'static str {
        match self.gpu().map(Gpu::graph_fault) {
            Some(None) => "cuda-graphs",
            Some(Some(_)) => "cuda-launches",
            None => self.tuned().map_or("portable", Cpu::name),
        }
    }

    /// For measuring what CUDA graphs are worth: without them, every model on this device launches its kernels
    /// one by one. Fails if no graphs are in use.
    pub fn use_graphs(self, uses_graphs: bool) -> Result<()> {
        let gpu = self.gpu().filter(|gpu| gpu.graph_fault().is_none());
        let gpu = gpu.with_context(|| format!("{} runs no graphs", self.device_name()))?;
        gpu.use_graphs(uses_graphs);
        Ok(())
    }

    /// The same kernels for the host, with no GPU.
    pub fn host(self) -> Self {
        Self { cpu: self.cpu, ..Self::REFERENCE }
    }

    pub fn available() -> Vec<Self> {
        Cpu::available()
            .into_iter()
            .map(Some)
            .chain([None])
            .map(|cpu| Self { cpu, ..Self::REFERENCE })
            .collect()
    }

    pub fn with(self, accelerator: &'static Accelerator) -> Self {
        Self { accelerator: Some(accelerator), ..self.host() }
    }

    /// Lets the CPU take a model that the device cannot.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// The CPU in the place of a device that has failed, unless the user named the device.
    pub fn or_host(self, error: anyhow::Error) -> Result<Self> {
        if !self.is_optional {
            return Err(error);
        }
        tracing::warn!("the CPU is used: {error:#}");
        // A backend is `Copy`, and this happens at most once for each model that is loaded.
        Ok(Self { why_on_host: Some(format!("{error:#}").leak()), ..self.host() })
    }

    /// Why a GPU, some of its precisions or its graphs were given up.
    pub fn fallback(self) -> Option<String> {
        let reasons = [
            self.why_on_host,
            self.accelerator.and_then(Accelerator::fault),
            self.gpu().and_then(Gpu::graph_fault),
        ];
        Some(reasons.into_iter().flatten().collect::<Vec<_>>().join("; ")).filter(|all| !all.is_empty())
    }

    /// Such as `cpu` or `cuda:0`.
    pub fn device_name(self) -> &'static str {
        self.accelerator.map_or("cpu", |accelerator| &accelerator.name)
    }

    pub fn accelerator(self) -> Option<&'static Accelerator> {
        self.accelerator
    }

    pub fn tuned(self) -> Option<Cpu> {
        self.cpu.filter(|_| self.accelerator.is_none())
    }

    pub fn gpu(self) -> Option<&'static Gpu> {
        self.accelerator?.gpu.as_ref()
    }

    /// What so many bytes on the host take from the device's memory.
    pub fn if_on_host(self, bytes: usize) -> usize {
        if self.gpu().is_some_and(|gpu| !gpu.card().is_integrated) { 0 } else { bytes }
    }

    /// The most rows that one step can take.
    pub fn most_rows(self) -> usize {
        self.accelerator.map_or(usize::MAX, |accelerator| accelerator.most_rows)
    }

    /// Where the layers' tensors are. With the CUDA kernels they stay on the host until a step is recorded.
    pub fn device(self) -> &'static Device {
        self.accelerator.map_or(&Device::Cpu, |accelerator| &accelerator.device)
    }

    pub fn place(self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.to_device(self.device())?)
    }

    /// The precision asked for, or else the usual one; or a finer one, if that has failed on this device.
    pub fn precision(self, wanted: Option<Precision>) -> Result<Precision> {
        Ok(match (self.accelerator, wanted) {
            (Some(_), Some(wanted @ (Precision::Int4 | Precision::Int8))) if self.gpu().is_none() => {
                tracing::warn!("the portable kernels have no {}, so bf16 is used", wanted.name());
                Precision::Bf16
            }
            (Some(_), Some(Precision::Int4)) => {
                tracing::warn!("the CUDA kernels have no int4, so int8 is used");
                return self.precision(Some(Precision::Int8));
            }
            (Some(accelerator), _) => accelerator
                .sound_precision(wanted.unwrap_or(Precision::Bf16))
                .with_context(|| accelerator.fault().unwrap_or_default())?,
            (None, _) if self.cpu.is_some() => wanted.unwrap_or(Precision::Int8),
            (None, None | Some(Precision::F32)) => Precision::F32,
            (None, _) => bail!("the portable kernels run only at --precision f32"),
        })
    }
}
