//! The driver for an NVIDIA GPU.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CString, c_void};
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
use cudarc::cublas::{CudaBlas, result as blas, sys as blas_sys};
use cudarc::driver::{CudaContext, CudaStream, result, sys};

use super::{Command, Driver, Dtype, Gemm, Gpu, Graph};

/// The driver reads the image in words.
#[repr(C, align(64))]
struct Aligned<T: ?Sized>(T);

static KERNELS: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));
/// What cuBLAS asks for on Hopper. Given none, it would allocate during a capture.
const WORKSPACE_BYTES: usize = 32 << 20;

/// A device is opened once and never closed, so the module and the workspace are not freed.
struct Cuda {
    stream: Arc<CudaStream>,
    blas: CudaBlas,
    module: sys::CUmodule,
    functions: HashMap<&'static str, sys::CUfunction>,
}

struct CudaGraph {
    context: Arc<CudaContext>,
    executable: sys::CUgraphExec,
}

// SAFETY: CUDA's handles belong to a context, not to a thread, and each call binds that context first.
unsafe impl Send for Cuda {}
// SAFETY: As above.
unsafe impl Send for CudaGraph {}
// SAFETY: A graph is launched only under the lock of its `Gpu`.
unsafe impl Sync for CudaGraph {}

impl Gpu {
    pub fn cuda(ordinal: usize) -> Result<Self> {
        let stream = CudaContext::new(ordinal)?.new_stream()?;
        let blas = CudaBlas::new(stream.clone())?;
        // SAFETY: The context is bound, the image is nvcc's, and the workspace is as large as is claimed.
        let module = unsafe {
            let workspace = result::malloc_sync(WORKSPACE_BYTES)? as *mut c_void;
            blas_sys::cublasSetWorkspace_v2(*blas.handle(), workspace, WORKSPACE_BYTES).result()?;
            result::module::load_data(KERNELS.0.as_ptr().cast())
        };
        let module = module.context("the kernels do not load; build with this card's CUDA_COMPUTE_CAP")?;
        Ok(Self::new(Cuda { stream, blas, module, functions: HashMap::new() }))
    }
}

impl Cuda {
    /// The stream, ready to be used on this thread.
    fn bind(&self) -> Result<sys::CUstream> {
        self.stream.context().bind_to_thread()?;
        Ok(self.stream.cu_stream())
    }

    unsafe fn multiply(&self, Gemm { dtype, is_rounded, accumulates, m, n, k, a, b, c }: Gemm) -> Result<()> {
        use cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_32I};
        use cudaDataType::{CUDA_R_8I, CUDA_R_16BF, CUDA_R_32F, CUDA_R_32I};
        let (inputs, sums, compute, one) = match dtype {
            Dtype::I8 => (CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, 1),
            Dtype::Bf16 => (CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F, 1_f32.to_bits()),
            _ if is_rounded => (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, 1_f32.to_bits()),
            _ => (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, 1_f32.to_bits()),
        };
        let beta: u32 = if accumulates { one } else { 0 };
        // SAFETY: The caller's promise. The two factors are of the type of the sums, and are read at once.
        Ok(unsafe {
            blas::gemm_ex(
                *self.blas.handle(),
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                m as i32,
                n as i32,
                k as i32,
                (&raw const one).cast(),
                a.0 as *const c_void,
                inputs,
                a.1 as i32,
                b.0 as *const c_void,
                inputs,
                b.1 as i32,
                (&raw const beta).cast(),
                c.0 as *mut c_void,
                sums,
                c.1 as i32,
                compute,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }?)
    }
}

impl Driver for Cuda {
    fn free_bytes(&self) -> Result<usize> {
        self.bind()?;
        Ok(result::mem_get_info()?.0)
    }

    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        self.bind()?;
        // SAFETY: The context is bound.
        Ok(unsafe { result::malloc_sync(bytes) }?)
    }

    unsafe fn free(&mut self, address: u64, _: usize) {
        // After a fault nothing can be freed, and the next step reports why.
        if self.bind().is_ok() && self.stream.synchronize().is_ok() {
            // SAFETY: The caller's promise, and no work is left that could use it.
            let _ = unsafe { result::free_sync(address) };
        }
    }

    unsafe fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: The caller's promise.
        Ok(unsafe { result::memset_d8_async(address, value, bytes, self.bind()?) }?)
    }

    unsafe fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise.
        Ok(unsafe { result::memcpy_htod_async(address, bytes, self.bind()?) }?)
    }

    unsafe fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: The caller's promise, and the copy is over before the borrow is.
            unsafe { result::memcpy_dtoh_async(bytes, address, self.bind()?) }?;
        }
        Ok(self.stream.synchronize()?)
    }

    unsafe fn launch(&mut self, command: &Command) -> Result<()> {
        let stream = self.bind()?;
        match *command {
            // SAFETY: The caller's promise.
            Command::Gemm(product) => unsafe { self.multiply(product) }.context("a product"),
            Command::Kernel { name, blocks, threads, ref arguments } => {
                let function = match self.functions.entry(name) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        // SAFETY: The module is loaded.
                        *new.insert(unsafe {
                            result::module::get_function(self.module, CString::new(name)?)
                        }?)
                    }
                };
                let parameters = &mut [arguments.as_ptr().cast_mut().cast()];
                // SAFETY: The caller's promise. Each kernel has one parameter, whose size the simulator checks.
                unsafe {
                    result::launch_kernel(function, (blocks, 1, 1), (threads, 1, 1), 0, stream, parameters)
                }
                .context(name)
            }
        }
    }

    unsafe fn capture(&mut self, commands: &[Command]) -> Result<Graph> {
        let (stream, mut executable) = (self.bind()?, std::ptr::null_mut());
        // SAFETY: The caller's promise. The capture is ended whatever happens, and the graph destroyed once.
        unsafe {
            result::stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            let launched = commands.iter().try_for_each(|command| self.launch(command));
            let graph = result::stream::end_capture(stream);
            let made = launched.and_then(|()| {
                Ok(sys::cuGraphInstantiateWithFlags(&raw mut executable, graph?, 0).result()?)
            });
            let _ = graph.and_then(|graph| result::graph::destroy(graph));
            made?;
        }
        Ok(Box::new(CudaGraph { context: self.stream.context().clone(), executable }))
    }

    unsafe fn replay(&mut self, graph: &Graph) -> Result<()> {
        let graph: &CudaGraph = graph.downcast_ref().context("the graph is another driver's")?;
        // SAFETY: The caller's promise.
        Ok(unsafe { result::graph::launch(graph.executable, self.bind()?) }?)
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        if self.context.bind_to_thread().is_ok() {
            // SAFETY: This is the only handle, and a step ends before it returns.
            let _ = unsafe { result::graph::exec_destroy(self.executable) };
        }
    }
}
