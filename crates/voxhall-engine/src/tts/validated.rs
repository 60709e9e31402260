//! Resolves a request, once, and finds every mistake in it before any work starts.

use std::ops::Deref;
use std::sync::Arc;

use super::cast::Cast;
use super::choice;
use crate::api::{Delivery, Error, ModelInfo, Remarks, Request};
use crate::registry::Registry;

/// A request with its models and voices settled, which an engine will speak if there is room.
#[derive(Clone)]
pub struct ValidatedRequest(Cast);

impl ValidatedRequest {
    /// `is_open` says that more text may follow.
    pub(crate) fn new(
        registry: &Arc<Registry>,
        mut request: Request,
        max_text_length: usize,
        is_open: bool,
    ) -> Result<Self, Error> {
        let models = registry.speech_with(&request.models);
        request.check(max_text_length)?;
        let choice =
            choice::choose_for_text(&models.iter().map(|model| &*model.info).collect::<Vec<_>>(), &request)?;
        let model = &models[choice.model].info;
        request.check_for(model)?;
        let codec = request.as_codes.then(|| registry.codec(Some(&model.id), &request.models)).transpose()?;
        let text = std::mem::take(&mut request.text);
        let mut cast = Cast::new(registry, &models, request, choice)?;
        cast.code_frame = codec.map(|codec| codec.info.frame);
        cast.read_through(&text)?;
        let scripts = cast.check_scripts(&text);
        if is_open {
            // What is foreign so far may yet be a stray word, so only its segments refuse it.
            cast.strays = Some(Arc::default());
        } else {
            scripts?;
        }
        cast.request.text = text;
        Ok(Self(cast))
    }

    pub fn remarks(&self) -> Remarks {
        self.0.remarks()
    }

    /// The model that speaks, unless the text names other voices.
    pub fn model_info(&self) -> &ModelInfo {
        &self.0.lead.model.info
    }

    /// Nothing that was checked depends on it.
    pub fn set_delivery(&mut self, delivery: Delivery) {
        self.0.request.delivery = delivery;
    }

    pub(crate) fn into_parts(self) -> (Cast, String) {
        let Self(mut cast) = self;
        let text = std::mem::take(&mut cast.request.text);
        // All the speech is held until its length is known.
        if cast.request.duration.is_some() {
            cast.request.delivery = Delivery::Whole;
        }
        (cast, text)
    }
}

impl Deref for ValidatedRequest {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.0.request
    }
}
