//! Hides a model's own types, so that one registry holds them all and a request can pass between them.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::{Cost, Due, Family, Fault, Options, Placement, Progress, Step, Worker};
use crate::api::{Codes, ModelInfo, PoolUse};

pub(crate) type AnyFamily = dyn Family<Segment = Opaque, Stream = AnyState, Carry = Opaque>;
pub(crate) type AnyWorker<Input, Output> = dyn Worker<Input = Input, Output = Output, Task = AnyState>;
/// A stream or a task.
pub(crate) type AnyState = Box<dyn Any + Send>;

const MISMATCH: &str = "a model is given only what it made";

pub(crate) struct Opaque(Box<dyn Value>);

trait Value: Any + Send {
    fn duplicate(&self) -> Opaque;
}

impl<T: Any + Clone + Send> Value for T {
    fn duplicate(&self) -> Opaque {
        Opaque(Box::new(self.clone()))
    }
}

impl Clone for Opaque {
    fn clone(&self) -> Self {
        self.0.as_ref().duplicate()
    }
}

impl Opaque {
    fn get<T: Any>(&self) -> &T {
        (self.0.as_ref() as &dyn Any).downcast_ref().expect(MISMATCH)
    }

    fn take<T: Any>(self) -> T {
        *(self.0 as Box<dyn Any>).downcast().expect(MISMATCH)
    }
}

pub(crate) struct Erased<F>(pub Arc<F>);

fn own<T: Any>(state: &AnyState) -> &T {
    state.downcast_ref().expect(MISMATCH)
}

fn own_mut<T: Any>(state: &mut AnyState) -> &mut T {
    state.downcast_mut().expect(MISMATCH)
}

impl<W: Worker> Erased<W> {
    pub fn worker(worker: W) -> Arc<AnyWorker<W::Input, W::Output>> {
        Arc::new(Self(Arc::new(worker)))
    }
}

impl<W: Worker> Worker for Erased<W> {
    type Input = W::Input;
    type Output = W::Output;
    type Task = AnyState;

    fn placement(&self) -> Option<Placement> {
        self.0.placement()
    }

    fn prepare(&self, input: W::Input) -> Result<AnyState, Fault> {
        Ok(Box::new(self.0.prepare(input)?))
    }

    fn poll(&self, task: &mut AnyState) -> Result<Due<W::Output>, Fault> {
        self.0.poll(own_mut(task))
    }

    fn step(&self, kind: u8, tasks: &mut [&mut AnyState]) -> Result<(), Fault> {
        self.0.step(kind, &mut tasks.iter_mut().map(|task| own_mut(task)).collect::<Vec<_>>())
    }

    fn carry(&self, finished: AnyState, next: &mut AnyState) {
        self.0.carry(*finished.downcast().expect(MISMATCH), own_mut(next));
    }
}

impl<F: Family> Family for Erased<F> {
    type Segment = Opaque;
    type Stream = AnyState;
    type Carry = Opaque;

    fn info(&self) -> &ModelInfo {
        self.0.info()
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Opaque>, Fault> {
        Ok(self.0.prepare(text, options)?.into_iter().map(|segment| Opaque(Box::new(segment))).collect())
    }

    fn words_of(&self, segment: &Opaque) -> Option<Range<usize>> {
        self.0.words_of(segment.get())
    }

    fn word_times(&self, stream: &AnyState) -> Option<Vec<Range<usize>>> {
        self.0.word_times(own(stream))
    }

    fn encoding_cost(&self, segment: &Opaque) -> Option<Cost> {
        self.0.encoding_cost(segment.get())
    }

    fn encode_reference(&self, segment: &Opaque) -> Result<(), Fault> {
        self.0.encode_reference(segment.get())
    }

    fn can_open(&self, segment: &Opaque, carry: Option<&Opaque>) -> bool {
        self.0.can_open(segment.get(), carry.map(Opaque::get))
    }

    fn has_reserve(&self) -> bool {
        self.0.has_reserve()
    }

    fn kv_use(&self) -> PoolUse {
        self.0.kv_use()
    }

    fn open(&self, segment: Opaque, options: &Options, carry: Option<Opaque>) -> Result<AnyState, Fault> {
        Ok(Box::new(self.0.open(segment.take(), options, carry.map(Opaque::take))?))
    }

    fn stop_at(&self, stream: &mut AnyState, samples: usize) {
        self.0.stop_at(own_mut(stream), samples);
    }

    fn close(&self, stream: AnyState) -> Result<Opaque, Fault> {
        Ok(Opaque(Box::new(self.0.close(*stream.downcast().expect(MISMATCH))?)))
    }

    fn progress(&self, stream: &AnyState) -> Progress {
        self.0.progress(own(stream))
    }

    fn cost(&self, stream: &AnyState, step: Step) -> Cost {
        self.0.cost(own(stream), step)
    }

    fn backlog(&self, stream: &AnyState) -> Cost {
        self.0.backlog(own(stream))
    }

    fn after_drafts(&self, stream: &AnyState) -> Option<(usize, Cost)> {
        self.0.after_drafts(own(stream))
    }

    fn cost_of_segment(&self, segment: &Opaque) -> Option<Cost> {
        self.0.cost_of_segment(segment.get())
    }

    fn encoding_backlog(&self, segment: &Opaque) -> Cost {
        self.0.encoding_backlog(segment.get())
    }

    fn encoding_cost_per_second(&self) -> Cost {
        self.0.encoding_cost_per_second()
    }

    fn cost_per_second(&self) -> Cost {
        self.0.cost_per_second()
    }

    fn advance(&self, streams: &mut [&mut AnyState]) -> Result<(), Fault> {
        self.0.advance(&mut streams.iter_mut().map(|stream| own_mut(stream)).collect::<Vec<_>>())
    }

    fn render(&self, streams: &mut [(&mut AnyState, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let batch = streams.iter_mut().map(|(stream, samples)| (own_mut(stream), *samples));
        self.0.render(&mut batch.collect::<Vec<_>>())
    }

    fn codes(&self, stream: &AnyState, first: usize) -> Option<Codes> {
        self.0.codes(own(stream), first)
    }
}
