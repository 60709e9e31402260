//! The driver's calls against the stand-in, which does a stream's work only when the stream is waited for.

use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;
use parking_lot::MutexGuard;

use super::*;
use crate::gpu::launch::Work;
use crate::gpu::{Buffer, Dtype, Epilogue, InputKind, Launch, Matrix, Program};

const WIDTH: usize = 4;

/// Lets one test at a time use the stand-in. Once it is loaded, it is what the driver's name finds.
struct StandIn {
    library: MutexGuard<'static, Library>,
    broken_before: u32,
}

impl StandIn {
    fn new() -> Self {
        static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(|| {
            // SAFETY: Its initialisers ask nothing of their caller.
            Mutex::new(unsafe { Library::new(stand_in_driver().join(api::LIBRARY)) }.unwrap())
        });
        let mut stand_in = Self { library: LIBRARY.lock(), broken_before: 0 };
        stand_in.broken_before = stand_in.broken_rules();
        stand_in
    }

    fn broken_rules(&self) -> u32 {
        // SAFETY: That is its type.
        let count = unsafe { self.library.get::<extern "C" fn() -> u32>("stand_in_broken_rules") };
        count.unwrap()() - self.broken_before
    }
}

/// Adds its input to `total`, and gives the sum.
fn accumulator(gpu: &Gpu, total: &Buffer) -> Program {
    let program = Program::record(gpu, 1, |trace, _| {
        let input = trace.input(InputKind::Values, 1, WIDTH)?;
        let epilogue = Epilogue { residuals: [Some(total), None], ..Epilogue::default() };
        trace.pointwise(&input, epilogue, Dtype::F32)
    });
    program.unwrap()
}

/// Copies its input to `target`.
fn storer(gpu: &Gpu, target: &Buffer) -> Program {
    let program = Program::record(gpu, 1, |trace, _| {
        let input = trace.input(InputKind::Values, 1, WIDTH)?;
        trace.pointwise_into(&input, Epilogue::default(), target).map(|()| target.clone())
    });
    program.unwrap()
}

fn row(value: f32) -> [Vec<u32>; 1] {
    [vec![value.to_bits(); WIDTH]]
}

fn status<T>(result: Result<T>) -> i32 {
    let message = format!("{:#}", result.err().expect("the call was taken"));
    message.rsplit_once("CUDA error ").unwrap().1.trim_end_matches(')').parse().unwrap()
}

#[test]
fn cards_are_described_or_refused() {
    let stand_in = StandIn::new();
    let card = |ordinal| Gpu::cuda(ordinal).map(|gpu| gpu.card().clone()).map_err(|error| error.to_string());
    let facts = |card: Card| {
        (card.bandwidth.map(|rate| (rate / 1e9).round()), card.multiprocessors, card.is_integrated)
    };
    assert_eq!(
        [0, 2, 3].map(|ordinal| facts(card(ordinal).unwrap())),
        [(Some(1008.0), 128, false), (Some(360.0), 28, false), (Some(273.0), 48, true)]
    );
    assert!(card(4).unwrap_err().contains("Tesla T4 has compute capability 7.5"));
    assert!(card(99).unwrap_err().contains("this machine has 6"));
    assert_eq!(stand_in.broken_rules(), 0);
}

#[test]
fn programs_are_in_flight_together_on_two_cards_and_end_on_another_thread() {
    let stand_in = StandIn::new();
    let programs = [(0, 10.0_f32), (1, 20.0)].map(|(ordinal, total)| {
        let gpu = Gpu::cuda(ordinal).unwrap();
        let total = gpu.upload(Dtype::F32, WIDTH, &[total; WIDTH]).unwrap();
        let both = [accumulator(&gpu, &total), accumulator(&gpu, &total)];
        assert_eq!(gpu.graph_fault(), None);
        both
    });
    let run = move || {
        let start =
            |(program, value): (_, u8)| Program::start(program, 1, &row(value.into()), &[], WIDTH).unwrap();
        let pending: Vec<_> = programs.iter().flatten().zip(1..).map(start).collect();
        let sums: Vec<_> = pending.into_iter().rev().map(|step| step.wait::<f32>().unwrap()).collect();
        assert_eq!(sums, [24.0, 23.0, 12.0, 11.0].map(|sum| [sum; WIDTH]));
    };
    std::thread::spawn(run).join().unwrap();
    assert_eq!(stand_in.broken_rules(), 0);
}

#[test]
fn copies_and_frees_come_after_the_steps_that_have_started() {
    let (stand_in, gpu) = (StandIn::new(), Gpu::cuda(0).unwrap());
    let shared = gpu.zeros(Dtype::F32, 1, WIDTH).unwrap();
    let (store, add) = (storer(&gpu, &shared), accumulator(&gpu, &shared));

    let pending = store.start(1, &row(1.0), &[], 0).unwrap();
    assert_eq!(shared.read::<f32>().unwrap(), [1.0; WIDTH]);
    drop(pending);

    let pending = add.start(1, &row(2.0), &[], WIDTH).unwrap();
    shared.write(&[100.0_f32; WIDTH]).unwrap();
    assert_eq!(pending.wait::<f32>().unwrap(), [3.0; WIDTH]);

    // A step is over when it is dropped, and when no result is wanted of it.
    drop(store.start(1, &row(4.0), &[], WIDTH).unwrap());
    assert_eq!(add.run::<f32>(1, &row(1.0), &[], WIDTH).unwrap(), [5.0; WIDTH]);
    store.run::<f32>(1, &row(6.0), &[], 0).unwrap();
    assert_eq!(add.run::<f32>(1, &row(1.0), &[], WIDTH).unwrap(), [7.0; WIDTH]);

    std::mem::forget(store.start(1, &row(8.0), &[], WIDTH).unwrap());
    drop((add, shared, store));
    assert_eq!(stand_in.broken_rules(), 0);
}

#[test]
fn new_memory_is_zeroed_and_long_copies_outgrow_the_staging() {
    let (stand_in, gpu) = (StandIn::new(), Gpu::cuda(0).unwrap());
    assert_eq!(gpu.zeros(Dtype::U32, 1, 3).unwrap().read::<u32>().unwrap(), [0; 3]);
    let words: Vec<u32> = (0..5_000_001).collect();
    assert!(gpu.upload(Dtype::U32, words.len(), &words).unwrap().read::<u32>().unwrap() == words);

    // Running out of memory loses nothing.
    assert_eq!(status(gpu.zeros(Dtype::F32, 1 << 20, 1 << 20)), 2);
    assert_eq!((gpu.loss(), stand_in.broken_rules()), (None, 0));
}

#[test]
fn a_product_gets_more_shared_memory_than_the_usual_48_kb() {
    const SIZE: usize = 256;
    let (stand_in, gpu) = (StandIn::new(), Gpu::cuda(0).unwrap());
    let matrix = Matrix::new(&gpu, Dtype::Bf16, 1, SIZE, &vec![0.5; SIZE * SIZE]).unwrap();
    let program = Program::record(&gpu, 64, |trace, rows| {
        let input = trace.input(InputKind::Values, rows, SIZE)?;
        trace.multiply(&matrix, &input, Epilogue::default())
    });
    let sums = program.unwrap().run::<f32>(64, &[vec![1.0_f32.to_bits(); SIZE]], &[], SIZE).unwrap();
    assert_eq!((sums, stand_in.broken_rules()), (vec![128.0; SIZE], 0));
}

#[test]
fn a_bad_access_loses_its_own_card_for_good() {
    let (stand_in, [gpu, other]) = (StandIn::new(), [5, 0].map(|ordinal| Gpu::cuda(ordinal).unwrap()));
    let foreign = other.zeros(Dtype::F32, 1, WIDTH).unwrap();
    let mut arguments = vec![0; 1024];
    arguments[..2].copy_from_slice(bytemuck::cast_slice(&[foreign.address]));
    let launch = Launch {
        name: "pointwise",
        blocks: 1,
        threads: 32,
        shared_bytes: 0,
        arguments,
        work: Work::default(),
        cluster: 1,
        weights: None,
    };
    // SAFETY: The stand-in refuses the address before the kernel runs.
    unsafe { gpu.0.stream.launch(&launch) }.unwrap();
    assert_eq!(gpu.loss(), None);
    assert_eq!([status(gpu.zeros(Dtype::F32, 1, 1)), status(gpu.free_bytes())], [700; 2]);
    assert!(gpu.loss().unwrap().contains("illegal address"));
    assert_eq!(foreign.read::<f32>().unwrap(), [0.0; WIDTH]);
    assert_eq!((other.loss(), stand_in.broken_rules()), (None, 1));
}

/// Otherwise the tests above would show little.
#[test]
fn the_stand_in_refuses_what_the_rules_forbid() {
    let stand_in = StandIn::new();
    let (other, context) =
        (Context::open(Api::load().unwrap(), 1).unwrap(), Context::open(Api::load().unwrap(), 0).unwrap());
    let api = context.bind().unwrap();
    // SAFETY: The stand-in checks every argument before it uses it.
    let statuses = unsafe {
        let allocate = || output(|address| api.cuMemAlloc_v2(address, 64));
        let (address, pinned) =
            (allocate().unwrap(), output(|memory| api.cuMemAllocHost_v2(memory, 128)).unwrap());
        let stream = output(|stream| api.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING)).unwrap();
        let kernel = context.function("pointwise", 0).unwrap();
        let launch = |threads, shared_bytes, starts_early| {
            let mut arguments = [0_u64; 512];
            let mut parameter = arguments.as_mut_ptr().cast();
            let attributes = Vec::from_iter(bool::then(starts_early, LaunchAttribute::early_start));
            let config = LaunchConfig::new(stream, [1, threads, shared_bytes], &attributes);
            api.cuLaunchKernelEx(&raw const config, kernel, &raw mut parameter, null_mut())
        };
        let captured = |call: &dyn Fn() -> Result<()>| {
            api.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
            let result = call();
            assert_eq!(status(output(|graph| api.cuStreamEndCapture(stream, graph))), 901);
            result
        };
        [
            ("no context", std::thread::scope(|scope| scope.spawn(allocate).join().unwrap().map(drop)), 201),
            ("pageable memory", api.cuMemcpyHtoDAsync_v2(address, [0_u8; 8].as_ptr().cast(), 8, stream), 1),
            ("a copy past the end", api.cuMemcpyDtoHAsync_v2(pinned, address + 1, 64, stream), 1),
            ("an unknown kernel", context.function("point", 0).map(drop), 500),
            ("too many threads", launch(2048, 0, false), 1),
            ("an early start of a kernel that does not wait", launch(32, 0, true), 1),
            ("shared memory not asked for", launch(32, 49 << 10, false), 1),
            ("too much shared memory", context.function("pointwise", 100 << 10).map(drop), 1),
            ("allocating in a capture", captured(&|| allocate().map(drop)), 900),
            ("waiting in a capture", captured(&|| api.cuStreamSynchronize(stream)), 900),
            ("freeing in use", api.cuMemsetD8Async(address, 0, 64, stream).and(api.cuMemFree_v2(address)), 1),
            ("another card's stream", other.bind().unwrap().cuStreamSynchronize(stream), 400),
        ]
    };
    assert_eq!(stand_in.broken_rules() as usize, statuses.len());
    for (rule, result, wanted) in statuses {
        assert_eq!(status(result), wanted, "{rule}");
    }
}
