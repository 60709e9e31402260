//! The calls of NVIDIA's driver that Voxhall makes, found at run time. `make test` checks them against `cuda.h`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::null;

use anyhow::{Context, Result, anyhow, ensure};
use libloading::Library;

use super::NoCard;

pub const LIBRARY: &str = "libcuda.so.1";
/// CUDA 12.0, whose compiler made the PTX.
const OLDEST_VERSION: c_int = 12_000;

const CUDA_SUCCESS: c_int = 0;
const CUDA_ERROR_STUB_LIBRARY: c_int = 34;
const CUDA_ERROR_NO_DEVICE: c_int = 100;
pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;
pub const CU_DEVICE_ATTRIBUTE_INTEGRATED: c_int = 18;
pub const CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: c_int = 36;
pub const CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: c_int = 37;
pub const CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: c_int = 38;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: c_int = 81;
pub const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: c_int = 4;
const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: c_int = 6;
pub const CU_STREAM_NON_BLOCKING: c_uint = 1;
pub const CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: c_int = 1;

/// Names a context, module, function, stream or graph. Any thread may use it once its context is current there.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Handle(usize);

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig<'a> {
    blocks: [c_uint; 3],
    threads: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
    borrowed: PhantomData<&'a [LaunchAttribute]>,
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub struct LaunchAttribute {
    id: c_int,
    padding: c_int,
    value: [c_uint; 16],
}

impl LaunchAttribute {
    /// The kernel must then itself wait for those before it.
    pub fn early_start() -> Self {
        Self::new(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, &[1])
    }

    pub fn cluster(blocks: c_uint) -> Self {
        Self::new(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &[blocks, 1, 1])
    }

    fn new(id: c_int, words: &[c_uint]) -> Self {
        let mut value = [0; 16];
        value[..words.len()].copy_from_slice(words);
        Self { id, padding: 0, value }
    }
}

impl<'a> LaunchConfig<'a> {
    pub fn new(
        stream: Handle,
        [blocks, threads, shared_bytes]: [c_uint; 3],
        attributes: &'a [LaunchAttribute],
    ) -> Self {
        Self {
            blocks: [blocks, 1, 1],
            threads: [threads, 1, 1],
            shared_bytes,
            stream,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as c_uint,
            borrowed: PhantomData,
        }
    }
}

/// Gives each call a method, which turns its status into an error that names it.
macro_rules! calls {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        #[expect(non_snake_case)]
        pub struct Api {
            /// Such as 12030 for CUDA 12.3.
            pub version: c_int,
            $($name: unsafe extern "C" fn($($kind),*) -> c_int,)*
            describe: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
        }

        #[expect(non_snake_case)]
        impl Api {
            fn find(library: &Library, version: c_int) -> Result<Self> {
                // SAFETY: The types are those of `cuda.h`, which a test checks.
                unsafe {
                    Ok(Self {
                        version,
                        $($name: symbol(library, stringify!($name))?,)*
                        describe: symbol(library, "cuGetErrorString")?,
                    })
                }
            }

            $(pub unsafe fn $name(&self, $($argument: $kind),*) -> Result<()> {
                // SAFETY: The caller's promise.
                self.check(stringify!($name), unsafe { (self.$name)($($argument),*) })
            })*
        }
    };
}

calls! {
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    cuCtxSetCurrent(context: Handle);
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemAllocHost_v2(memory: *mut *mut c_void, bytes: usize);
    cuMemFreeHost(memory: *mut c_void);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle);
    cuMemcpyHtoDAsync_v2(target: u64, source: *const c_void, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(target: *mut c_void, source: u64, bytes: usize, stream: Handle);
    cuStreamCreate(stream: *mut Handle, flags: c_uint);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuLaunchKernelEx(config: *const LaunchConfig, function: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void);
    cuStreamBeginCapture_v2(stream: Handle, mode: c_int);
    cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphDestroy(graph: Handle);
    cuGraphLaunch(executable: Handle, stream: Handle);
    cuGraphExecDestroy(executable: Handle);
}

/// `T` must be the symbol's type, and the library must stay loaded while it is used.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: The caller's promise.
    let found = unsafe { library.get::<T>(name) };
    Ok(*found.with_context(|| format!("NVIDIA's driver lacks {name}"))?)
}

/// The value that a call writes through its pointer.
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

impl Api {
    /// Loads the driver and starts it. Doing so again costs little.
    pub fn load() -> Result<Self> {
        // SAFETY: The driver's initialisers ask nothing of their caller.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
            NoCard(format!("NVIDIA's driver is not installed ({:#})", anyhow::Error::new(error)))
        })?;
        // It starts threads of its own, so it can never be unloaded.
        let library: &Library = Box::leak(Box::new(library));
        let mut version = 0;
        // SAFETY: As in `find`. Every driver has these two, and the first may be called before the second.
        let status = unsafe {
            symbol::<unsafe extern "C" fn(*mut c_int) -> c_int>(library, "cuDriverGetVersion")?(
                &raw mut version,
            );
            symbol::<unsafe extern "C" fn(c_uint) -> c_int>(library, "cuInit")?(0)
        };
        match status {
            CUDA_ERROR_STUB_LIBRARY => {
                Err(NoCard(format!("{LIBRARY} is the toolkit's stub, and not NVIDIA's driver")))?
            }
            CUDA_ERROR_NO_DEVICE => {
                Err(NoCard("NVIDIA's driver finds no card; see `nvidia-smi`".to_owned()))?
            }
            _ => {}
        }
        ensure!(
            version >= OLDEST_VERSION,
            "NVIDIA's driver is for CUDA {}.{}, and Voxhall needs one for 12.0 or later (release 525)",
            version / 1000,
            version % 1000 / 10
        );
        let api = Self::find(library, version)?;
        api.check("cuInit", status).map(|()| api)
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == CUDA_SUCCESS {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: It gives a static string, or null for a status that it does not know.
        let text = unsafe {
            (self.describe)(status, &raw mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        Err(anyhow!("{call}: {} (CUDA error {status})", text.to_string_lossy()))
    }
}
