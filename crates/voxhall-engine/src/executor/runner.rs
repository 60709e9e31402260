//! Starts a worker's jobs, and feeds them their input.

use std::sync::Arc;
use std::sync::mpsc::TrySendError;

use tokio::sync::mpsc;

use super::worker_job::{Piece, Terms, WorkerJob};
use super::{Arrival, Executors, Preprocessor};
use crate::api::error::contain;
use crate::api::{Error, Reply};
use crate::model::{Device, Placement, WorkerLoader};
use crate::scheduler::{Clock, Target};
use crate::sync::WakeOnDrop;

pub(crate) struct Runner<Input, Output> {
    /// One for each device. A job goes to the least loaded.
    replicas: Vec<(WorkerLoader<Input, Output>, Arc<Target>)>,
    /// For a worker that found no room on its device.
    on_cpu: Arc<Target>,
    executors: Arc<Executors>,
    /// Long inputs have a thread of their own, so that no other waits for one.
    preprocessor: Preprocessor,
    long_preprocessor: Preprocessor,
}

/// Dropping it ends a job's input.
pub(crate) struct InputStream<Input, Output> {
    runner: Arc<Runner<Input, Output>>,
    replica: usize,
    is_long: bool,
    pieces: mpsc::Sender<Result<Piece<Input, Output>, Error>>,
    _waker: WakeOnDrop,
}

impl<Input: Send + 'static, Output: Send + 'static> Runner<Input, Output> {
    pub fn new(
        replicas: Vec<(WorkerLoader<Input, Output>, Device)>,
        executors: &Arc<Executors>,
    ) -> Arc<Self> {
        Arc::new(Self {
            replicas: replicas.into_iter().map(|(loader, device)| (loader, Target::new(&device))).collect(),
            on_cpu: Target::new(&Device::CPU),
            executors: executors.clone(),
            preprocessor: Preprocessor::new(1),
            long_preprocessor: Preprocessor::new(1),
        })
    }

    /// Where a replica came to be, if its worker has been loaded and says.
    pub fn placement(&self, replica: usize) -> Option<&Placement> {
        self.replicas[replica].0.placement()
    }

    /// The CPU, for a replica that was meant for another device.
    fn fallback(&self, replica: usize) -> Option<&Arc<Target>> {
        let has_moved = self.placement(replica)?.device != self.replicas[replica].1.device;
        has_moved.then_some(&self.on_cpu)
    }

    fn target(&self, replica: usize) -> &Arc<Target> {
        self.fallback(replica).unwrap_or(&self.replicas[replica].1)
    }

    /// The least loaded. One that fell back to the CPU is far slower however idle it is, so it is the last resort.
    fn choose_replica(&self) -> usize {
        let (displaced, in_place): (Vec<_>, Vec<_>) =
            (0..self.replicas.len()).partition(|&replica| self.fallback(replica).is_some());
        let replicas = if in_place.is_empty() { displaced } else { in_place };
        replicas[self.executors.least_loaded(replicas.iter().map(|&replica| &self.target(replica).device))]
    }

    pub fn open(self: &Arc<Self>, terms: Terms) -> (InputStream<Input, Output>, Reply<Output>) {
        let replica = self.choose_replica();
        let (job, pieces, reply) = WorkerJob::new(self.target(replica).clone(), terms, &self.executors);
        self.executors.submit(Box::new(job), Arrival::Parked);
        let _waker = WakeOnDrop(self.executors.waker.clone());
        (InputStream { runner: self.clone(), replica, is_long: terms.is_long, pieces, _waker }, reply)
    }

    /// For an input that is all here.
    pub fn submit(self: &Arc<Self>, input: Input, terms: Terms) -> Result<Reply<Output>, Error> {
        let (stream, reply) = self.open(terms);
        stream.push(input).map(|()| reply)
    }
}

impl<Input: Send + 'static, Output: Send + 'static> InputStream<Input, Output> {
    /// Fails with [`Error::Busy`] while too many pieces wait. If the job has ended, its reply says why.
    pub fn push(&self, input: Input) -> Result<(), Error> {
        let pieces = self.pieces.clone();
        let place = match self.pieces.clone().try_reserve_owned() {
            Ok(place) => place,
            Err(_) => return if pieces.is_closed() { Ok(()) } else { Err(Error::Busy) },
        };
        let (runner, replica) = (self.runner.clone(), self.replica);
        let arrival = runner.executors.now();
        let prepare = move || {
            let worker = runner.replicas[replica].0.load()?;
            Ok(Piece {
                task: worker.prepare(input)?,
                worker,
                moves_to: runner.fallback(replica).cloned(),
                arrival,
            })
        };
        let preparation = move || {
            if !pieces.is_closed() {
                place.send(contain(prepare));
            }
        };
        let preprocessor =
            if self.is_long { &self.runner.long_preprocessor } else { &self.runner.preprocessor };
        preprocessor.queue(&self.runner.executors).try_send(Box::new(preparation)).map_err(
            |error| match error {
                TrySendError::Full(_) => Error::Busy,
                TrySendError::Disconnected(_) => Error::Unavailable,
            },
        )
    }
}
