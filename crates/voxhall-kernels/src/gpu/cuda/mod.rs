//! The driver for an NVIDIA GPU. It needs nothing of NVIDIA's but `libcuda`, which compiles the kernels' PTX for the
//! card and caches the result.

mod api;
#[cfg(all(feature = "simulator", target_os = "linux"))]
mod stand_in;
mod stream;
#[cfg(all(test, feature = "simulator", target_os = "linux"))]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_int};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context as _, Result, ensure};
use flate2::read::GzDecoder;
use parking_lot::Mutex;

use self::api::*;
#[cfg(all(feature = "simulator", target_os = "linux"))]
pub use self::stand_in::stand_in_driver;
use self::stream::CudaStream;
use super::{Card, Driver, Gpu, Stream};

/// Written by `make kernels`.
static AMPERE_KERNELS: &[u8] = include_bytes!("../../../cuda/sm_80.ptx.gz");
/// The same, with the instructions that let a launch start before the last has ended.
static OVERLAPPING_KERNELS: &[u8] = include_bytes!("../../../cuda/sm_90.ptx.gz");
/// Those again, with warpgroups' products and with clusters. No later card runs them.
static HOPPER_KERNELS: &[u8] = include_bytes!("../../../cuda/sm_90a.ptx.gz");
const AMPERE_MAJOR: c_int = 8;
const HOPPER_MAJOR: c_int = 9;
/// CUDA 12.3, the first whose graphs can have such launches.
const OLDEST_OVERLAPPING_VERSION: c_int = 12_030;
/// In bytes a second, for cards whose driver gives no memory clock or bus width.
const RATED_BANDWIDTHS: [(&str, f64); 2] = [("GB10", 273e9), ("Thor", 273e9)];

/// The machine has no driver or no card, as against having one that cannot be used.
#[derive(Debug)]
pub struct NoCard(String);

impl std::fmt::Display for NoCard {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for NoCard {}

/// A card's primary context, with the kernels loaded. A device is opened once and never closed, so neither is freed.
struct Context {
    api: Api,
    handle: Handle,
    module: Handle,
    overlaps_launches: AtomicBool,
    /// Whether its kernels count on them.
    has_clusters: bool,
    functions: Mutex<HashMap<&'static str, Function>>,
}

struct Function {
    handle: Handle,
    /// The dynamic shared memory that it has been allowed.
    shared_bytes: u32,
}

impl Gpu {
    pub fn cuda(ordinal: u16) -> Result<Self> {
        let api = Api::load()?;
        // SAFETY: Each call writes one value.
        let device = unsafe {
            let count = output(|count| api.cuDeviceGetCount(count))?;
            ensure!(
                c_int::from(ordinal) < count,
                "the cards are numbered from 0, and this machine has {count}"
            );
            output(|device| api.cuDeviceGet(device, ordinal.into()))?
        };
        Self::new(describe(&api, device)?, Arc::new(Context::open(api, device)?))
    }
}

/// Fails for a card that is too old.
fn describe(api: &Api, device: c_int) -> Result<Card> {
    // SAFETY: It writes one value.
    let attribute = |which| output(|value| unsafe { api.cuDeviceGetAttribute(value, which, device) });
    let mut name = [0_u8; 256];
    // SAFETY: The buffer is as long as is claimed.
    unsafe { api.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device) }?;
    let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned();
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    ensure!(
        major >= AMPERE_MAJOR,
        "the {name} has compute capability {major}.{minor}, and Voxhall needs 8.0 (Ampere) or later"
    );
    let [kilohertz, bits] =
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH]
            .map(|which| f64::from(attribute(which).unwrap_or(0)));
    // There are two transfers in each cycle.
    let reported = Some(2.0 * kilohertz * 1e3 * bits / 8.0).filter(|&bandwidth| bandwidth > 0.0);
    let rated =
        RATED_BANDWIDTHS.iter().find(|(part, _)| name.contains(part)).map(|&(_, bandwidth)| bandwidth);
    Ok(Card {
        bandwidth: rated.or(reported),
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.try_into()?,
        shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?.try_into()?,
        cache_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.try_into()?,
        is_integrated: attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        name,
    })
}

impl Context {
    fn open(api: Api, device: c_int) -> Result<Self> {
        // SAFETY: It writes one value.
        let major = output(|major| unsafe {
            api.cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        })?;
        let overlaps_launches = major >= HOPPER_MAJOR && api.version >= OLDEST_OVERLAPPING_VERSION;
        let (kernels, has_clusters) = match (overlaps_launches, major) {
            (false, _) => (AMPERE_KERNELS, false),
            (true, HOPPER_MAJOR) => (HOPPER_KERNELS, true),
            (true, _) => (OVERLAPPING_KERNELS, false),
        };
        let mut ptx = Vec::new();
        GzDecoder::new(kernels).read_to_end(&mut ptx)?;
        let ptx = CString::new(ptx)?;
        // SAFETY: The context is current when the module is loaded, and the text ends with a zero.
        unsafe {
            let handle = output(|handle| api.cuDevicePrimaryCtxRetain(handle, device))?;
            api.cuCtxSetCurrent(handle)?;
            let module = output(|module| api.cuModuleLoadData(module, ptx.as_ptr().cast()));
            let module = module.context("the driver cannot compile the kernels")?;
            Ok(Self {
                api,
                handle,
                module,
                overlaps_launches: overlaps_launches.into(),
                has_clusters,
                functions: Mutex::default(),
            })
        }
    }

    /// The calls, with this context current on this thread. A thread may use several cards, so it is set each time.
    fn bind(&self) -> Result<&Api> {
        // SAFETY: The context is never released.
        unsafe { self.api.cuCtxSetCurrent(self.handle) }.map(|()| &self.api)
    }

    /// A kernel, allowed at least so much dynamic shared memory. The context must be current.
    fn function(&self, name: &'static str, shared_bytes: u32) -> Result<Handle> {
        let mut functions = self.functions.lock();
        let function = match functions.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let name = CString::new(name)?;
                // SAFETY: The module is never unloaded.
                let handle = output(|found| unsafe {
                    self.api.cuModuleGetFunction(found, self.module, name.as_ptr())
                })?;
                new.insert(Function { handle, shared_bytes: 0 })
            }
        };
        // The usual limit of 48 KB includes the static part, whose size is not known here, so every amount is asked for.
        if shared_bytes > function.shared_bytes {
            let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: As above.
            unsafe { self.api.cuFuncSetAttribute(function.handle, limit, shared_bytes.try_into()?) }?;
            function.shared_bytes = shared_bytes;
        }
        Ok(function.handle)
    }
}

impl Driver for Arc<Context> {
    fn free_bytes(&self) -> Result<usize> {
        // SAFETY: It writes two values.
        output(|free| unsafe { self.bind()?.cuMemGetInfo_v2(free, &mut 0) })
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        // SAFETY: It writes one value.
        output(|address| unsafe { self.bind()?.cuMemAlloc_v2(address, bytes) })
    }

    unsafe fn free(&self, address: u64, _: usize) {
        // SAFETY: The caller's promise. It fails only once the context is lost, which the next step reports.
        let _ = self.bind().and_then(|api| unsafe { api.cuMemFree_v2(address) });
    }

    fn open_stream(&self) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(CudaStream::open(self)?))
    }
}
