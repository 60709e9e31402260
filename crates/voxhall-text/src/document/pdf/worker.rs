//! Reads a PDF in a second copy of this program, which ends itself at a limit of memory or time.
//!
//! A small file can inflate without bound, or draw forms within forms, in ways that no check beforehand foresees.

use std::io::{self, BufWriter, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::PdfError;
use super::file::Contents;
use crate::child;

const ROLE: &str = "pdf-worker";
const CHECK_EVERY: Duration = Duration::from_millis(10);
/// The worker's exit statuses.
const OUT_OF_MEMORY: i32 = 3;
const OUT_OF_TIME: i32 = 4;

static IS_ISOLATED: AtomicBool = AtomicBool::new(false);

struct Limits {
    megabytes: u64,
    seconds: u64,
}

impl Limits {
    fn of(file: &[u8]) -> Self {
        let megabytes = file.len() as u64 >> 20;
        Self { megabytes: 500 + 3 * megabytes, seconds: (10 + 5 * megabytes).min(120) }
    }
}

/// Moves the reading of PDFs into a child process. Call it first thing in `main`: the child is this program again,
/// and never returns from the call.
pub fn isolate_pdf_reader() {
    if child::is(ROLE) {
        std::process::exit(answer().is_err().into());
    }
    IS_ISOLATED.store(true, Ordering::Relaxed);
}

pub(super) fn contents(file: &[u8]) -> Result<Contents, PdfError> {
    if !IS_ISOLATED.load(Ordering::Relaxed) {
        return Contents::read(file.to_vec());
    }
    let ask = || {
        let mut worker = child::start(ROLE)?;
        worker.stdin.take().expect("it was piped").write_all(file)?;
        worker.wait_with_output()
    };
    let (output, limits) = (ask().map_err(|error| PdfError::NoReader(error.to_string()))?, Limits::of(file));
    match output.status.code() {
        Some(OUT_OF_MEMORY) => Err(PdfError::TooLarge(limits.megabytes)),
        Some(OUT_OF_TIME) => Err(PdfError::TooSlow(limits.seconds)),
        _ => serde_json::from_slice(&output.stdout).unwrap_or(Err(PdfError::Damaged)),
    }
}

fn answer() -> io::Result<()> {
    let mut file = Vec::new();
    io::stdin().read_to_end(&mut file)?;
    let (limits, system) = (Limits::of(&file), System::new().map_err(io::Error::other)?);
    std::thread::spawn(move || std::process::exit(watch(system, &limits)));
    let mut output = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, &Contents::read(file))?;
    output.flush()
}

/// Memory is measured, since only Linux can be told to refuse it, and the allocator reserves far more than it uses.
fn watch(mut system: System, limits: &Limits) -> i32 {
    let (start, id) = (Instant::now(), sysinfo::Pid::from_u32(std::process::id()));
    while start.elapsed().as_secs() < limits.seconds {
        let wanted = ProcessRefreshKind::nothing().with_memory();
        let _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted);
        if system.process(id).is_some_and(|process| process.memory() >> 20 > limits.megabytes) {
            return OUT_OF_MEMORY;
        }
        std::thread::sleep(CHECK_EVERY);
    }
    OUT_OF_TIME
}
