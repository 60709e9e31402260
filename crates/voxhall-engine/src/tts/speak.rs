//! The engine's ways to speak.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::cast::Cast;
use super::job::SpeechJob;
use super::reader::{ScriptItem, ScriptReader};
use super::spec::JobSpec;
use super::{Dictation, ValidatedRequest};
use crate::api::fit::Fit;
use crate::api::{Delivery, Error, Request, SpeechStream, Stats};
use crate::engine::Engine;
use crate::executor::Arrival;
use crate::model::loaded::WARM_UP_TEXT;
use crate::registry::SpeechModel;
use crate::scheduler::Clock;
use crate::sync::lock;

/// About half a minute of speech.
const SHORT_TEXT_BYTES: usize = 500;
const WARM_UP_TOKENS: usize = 12;
const SLOW_WARM_UP: Duration = Duration::from_secs(2);

impl Engine {
    /// Finds any mistake in a request, apart from an empty text, and settles its models and voices.
    pub fn validate(&self, request: Request) -> Result<ValidatedRequest, Error> {
        ValidatedRequest::new(&self.registry, request, self.limits().max_text_length, false)
    }

    /// The part of [`validate`](Self::validate) that needs no model and copies nothing.
    pub fn check_limits(&self, request: &Request) -> Result<(), Error> {
        request.check(self.limits().max_text_length)
    }

    /// If there is no room, its first event is [`Error::Busy`].
    pub fn speak(&self, request: ValidatedRequest) -> Result<SpeechStream, Error> {
        if request.text.is_empty() {
            return Err(Error::invalid("input", "the text is empty"));
        }
        Ok(self.read(request)?.0)
    }

    /// Validates and speaks a request of whose text only the start is known.
    pub fn dictate(&self, request: Request) -> Result<(SpeechStream, Dictation), Error> {
        request.refuse_duration()?;
        let length = request.text.chars().count();
        let max_length = self.limits().max_text_length;
        let (speech, text) = self.read(ValidatedRequest::new(&self.registry, request, max_length, true)?)?;
        Ok((speech, Dictation { text, waker: self.executors.waker.clone(), length, max_length }))
    }

    /// What would be said for a request, a segment at a time.
    pub fn rehearse(&self, request: ValidatedRequest) -> impl Iterator<Item = Result<String, Error>> {
        let (cast, text) = request.into_parts();
        ScriptReader::new(cast, text).filter_map(|item| match item {
            Ok(ScriptItem::Say { segment, .. }) => Some(Ok(segment.text)),
            item => item.err().map(Err),
        })
    }

    /// Has every model speak, which fills caches and teaches the scheduler this hardware. Returns each
    /// model's speed for one stream, as a multiple of real time. Call it outside an async runtime.
    pub fn warm_up(&self) -> Result<Vec<f64>, Error> {
        let warm_up = |model: &Arc<SpeechModel>| {
            let mut request = Request { model: Some(model.info.id.clone()), ..Request::new(WARM_UP_TEXT) };
            request.sampling.max_tokens = Some(WARM_UP_TOKENS);
            let request = ValidatedRequest::new(&self.registry, request, 0, false)?;
            for copy in model.copies() {
                let started = Instant::now();
                // The first run pays for lazy set-up, which counts for little beside a slow model's steps.
                for _ in (0..2).take_while(|&run| run == 0 || started.elapsed() < SLOW_WARM_UP) {
                    let (mut cast, text) = request.clone().into_parts();
                    cast.move_to(&copy.target.device);
                    self.read_with(cast, text)?.0.blocking_collect()?;
                }
            }
            *lock(&model.stats.own) = Stats::default();
            // The segments of one stream take the two devices in turn.
            Ok((model.family.cost_per_second().alone() * model.target.pace() + model.encoding_load()).recip())
        };
        let speeds = self.registry.speech().iter().map(warm_up).collect();
        *lock(&self.registry.stats) = Stats::default();
        speeds
    }

    fn read(&self, request: ValidatedRequest) -> Result<(SpeechStream, Arc<Mutex<ScriptReader>>), Error> {
        let (mut cast, text) = request.into_parts();
        cast.move_to_least_loaded(&self.executors);
        self.read_with(cast, text)
    }

    fn read_with(&self, cast: Cast, text: String) -> Result<(SpeechStream, Arc<Mutex<ScriptReader>>), Error> {
        let mut spec = JobSpec::of(&cast);
        spec.is_short = !spec.is_dictated && text.len() <= SHORT_TEXT_BYTES;
        let fit = |duration| {
            Fit::new(duration, std::mem::take(&mut spec.lead_in), cast.lead.model.info.sample_rate)
        };
        let fit = cast.request.duration.map(fit);
        let remarks = cast.remarks();
        let strays = cast.strays.clone().unwrap_or_default();
        let reader = Arc::new(Mutex::new(ScriptReader::new(cast, text)));
        Ok((SpeechStream { fit, remarks, strays, ..self.submit(spec, reader.clone())? }, reader))
    }

    pub(super) fn submit(
        &self,
        spec: JobSpec,
        text: Arc<Mutex<ScriptReader>>,
    ) -> Result<SpeechStream, Error> {
        self.ensure_running()?;
        let text_thread = self.text_thread.queue(&self.executors).clone();
        let (mut job, speech) =
            SpeechJob::new(spec, text, text_thread, &self.executors, self.executors.now());
        if job.spec.delivery == Delivery::Live && self.executors.has_room(&job.target.device) {
            job.prepare_early()?;
        }
        self.executors.submit(Box::new(job), Arrival::Ready);
        Ok(speech)
    }
}
