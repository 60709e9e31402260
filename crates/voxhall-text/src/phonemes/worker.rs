//! Runs eSpeak NG in a second copy of this program.
//!
//! Short, valid text can make eSpeak overwrite its stack, and no filter catches every such text. In a
//! process of its own, that costs one request instead of the server.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::PhonemeError;
use super::clause::Clause;
use super::espeak::Espeak;

const ARGUMENT: &str = "espeak-worker";
/// Starts each reply, since eSpeak prints to standard output too.
const MARK: char = '\u{1e}';
/// A sentence takes about a millisecond.
const TIMEOUT: Duration = Duration::from_secs(5);

type Reply = Result<Vec<Clause>, PhonemeError>;

/// Set once isolation is on. The worker starts on first use, and again after a crash.
static WORKER: OnceLock<Mutex<Option<Worker>>> = OnceLock::new();

thread_local! {
    /// Set for a thread that has a worker to itself.
    static OWN_WORKER: RefCell<Option<Option<Worker>>> = const { RefCell::new(None) };
}

/// Moves eSpeak NG into a child process. Call it first thing in `main`: the child is this program
/// again, and never returns from the call.
pub fn isolate_espeak() {
    if crate::child::is(ARGUMENT) {
        std::process::exit(answer_requests().is_err().into());
    }
    WORKER.get_or_init(Mutex::default);
}

/// Starts that process now, unless it is running. It takes the priority of the thread that starts it.
pub fn start_espeak() {
    if let Some(slot) = WORKER.get() {
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        // A failure shows when it is first asked to read.
        *slot = slot.take().or_else(|| Worker::start().ok());
    }
}

/// With isolation on, gives this thread a process of its own, so that it waits for no other thread's text.
pub fn use_own_espeak() {
    OWN_WORKER.set(Some(None));
}

/// Reads text with eSpeak, in a worker if isolation is on.
pub(super) fn clauses(voice: &str, text: &str) -> Reply {
    let Some(shared) = WORKER.get() else { return read_here(voice, text) };
    OWN_WORKER.with_borrow_mut(|own| match own {
        Some(slot) => read_in(slot, voice, text),
        None => read_in(&mut shared.lock().unwrap_or_else(PoisonError::into_inner), voice, text),
    })
}

fn read_in(slot: &mut Option<Worker>, voice: &str, text: &str) -> Reply {
    // An earlier text may have damaged the worker, so a failure counts only in a fresh one.
    let answered = slot.take().and_then(|worker| worker.ask(voice, text).ok());
    let (worker, reply) = answered
        .map_or_else(|| Worker::start()?.ask(voice, text), Ok)
        .map_err(|error| PhonemeError::EspeakFailed(error.to_string()))?;
    *slot = Some(worker);
    reply
}

fn read_here(voice: &str, text: &str) -> Reply {
    let missing =
        |cause: &str| PhonemeError::EspeakMissing { language: voice.to_owned(), cause: cause.to_owned() };
    Espeak::shared().map_err(missing)?.clauses(voice, text)
}

/// Ends when the parent does, since that closes standard input.
fn answer_requests() -> io::Result<()> {
    for line in io::stdin().lines() {
        let (voice, text): (String, String) = serde_json::from_str(&line?)?;
        let reply = format!("{MARK}{}\n", serde_json::to_string(&read_here(&voice, &text))?);
        io::stdout().write_all(reply.as_bytes())?;
    }
    Ok(())
}

struct Worker {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<String>,
}

impl Worker {
    fn start() -> io::Result<Self> {
        let mut child = crate::child::start(ARGUMENT)?;

        let (requests, output) = child.stdin.take().zip(child.stdout.take()).expect("both were piped");
        let (sender, replies) = mpsc::sync_channel(1);
        let worker = Self { child, requests, replies };
        // A pipe cannot be read with a timeout, but a channel can.
        std::thread::Builder::new().name("voxhall-espeak".to_owned()).spawn(move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            let mut replies =
                lines.filter_map(|line| Some(String::from_utf8_lossy(&line).split_once(MARK)?.1.to_owned()));
            replies.try_for_each(|reply| sender.send(reply))
        })?;
        Ok(worker)
    }

    /// A worker that fails is not given back.
    fn ask(mut self, voice: &str, text: &str) -> io::Result<(Self, Reply)> {
        self.requests.write_all((serde_json::to_string(&(voice, text))? + "\n").as_bytes())?;
        let reply = self.replies.recv_timeout(TIMEOUT).map_err(|_| io::Error::other("it crashed or hung"))?;
        Ok((self, serde_json::from_str(&reply)?))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
