//! The one validated speech request, and the choice of its model and voice.

use std::sync::Arc;
use std::time::Duration;

use voxhall_audio::{Encoding, Format};
use voxhall_engine::{Delivery, Error, ModelHandle, ModelKind, Remarks, Request, ValidatedRequest};
use voxhall_voices::{Cloning, Material};

use crate::budget::Reservation;
use crate::error::{ApiError, Result, ensure};
use crate::http::{Count, Flag, Float, Integer, List};
use crate::speech::encode::FileSplit;
use crate::speech::fields::{Extras, SharedFields};
use crate::state::Server;

/// For a model, a voice or a language.
const MAX_NAME_BYTES: usize = 1024;

/// What a route assumes where a request says nothing, or names what is not there.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    pub format: Format,
    pub rate: u32,
    pub delivery: Delivery,
    /// It is used if there is a voice of this name.
    pub voice: &'static str,
    /// Whether another voice may stand in for an unknown one.
    pub may_fall_back: bool,
    /// Whether a name is one that stock clients send, whatever the server offers.
    pub is_stock_model: fn(&str) -> bool,
    pub ignores_unknown_model: bool,
    /// The unit of `max_new_tokens`.
    pub tokens_per_frame: usize,
}

/// A request that the engine will accept, if there is room.
#[derive(Clone)]
pub(crate) struct SpeechRequest {
    pub request: ValidatedRequest,
    pub encoding: Encoding,
    pub split: FileSplit,
    pub is_zip: bool,
    pub remarks: Remarks,
    /// The fields of a socket's message that no dialect has.
    pub unknown: Arc<[String]>,
    /// The voice that stands in for an unknown one.
    pub fallback: Option<String>,
    /// For the request's voices and pronunciations.
    pub reserved: Arc<[Arc<Reservation>]>,
}

impl SpeechRequest {
    /// The fields that have no effect.
    pub fn ignored(&self) -> Vec<String> {
        self.remarks.ignored.iter().map(|&name| name.to_owned()).chain(self.unknown.iter().cloned()).collect()
    }

    /// For a reply that is sent in pieces.
    pub fn refuse_zip(&self) -> Result<()> {
        let message = "zip cannot be streamed; ask for timestamps instead";
        ensure!(!self.is_zip, ApiError::invalid("response_format", message));
        Ok(())
    }
}

impl Server {
    /// Finds every mistake before any work starts.
    pub(crate) async fn validate(
        &self,
        mut fields: SharedFields,
        defaults: Defaults,
    ) -> Result<SpeechRequest> {
        let is_zip = fields.response_format.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("zip"));
        let encoding = encoding(&fields, is_zip, defaults)?;
        let cloning = cloning(&mut fields.extras)?;
        let choose_model = fields.extras.choose_model.take();
        let mut request = engine_request(fields, is_zip, defaults)?;
        // Before anything copies it.
        self.engine()?.check_limits(&request)?;
        let mut ignored = Vec::new();
        let (id, loaded) = self.speech_model(request.model.as_deref(), defaults, &mut ignored).await?;
        (request.model, request.models) = (id, Vec::from_iter(loaded));
        if let Some(choose) = choose_model {
            request.model = Some(choose(request.model.as_deref(), &self.models_of(&request)?)?);
        }
        let named = request.model.clone();
        let chosen = self.choose_voice(request, cloning, defaults).await;
        let (request, fallback) = chosen.map_err(|error| self.suggest_cloner(error, named.as_deref()))?;
        let mut remarks = request.remarks();
        remarks.ignored.extend(ignored);
        let reserved = self.budgets.reserve_for(&request, &self.options)?;
        let (split, unknown) = (FileSplit::None, Arc::default());
        Ok(SpeechRequest { request, encoding, split, is_zip, remarks, unknown, fallback, reserved })
    }

    /// The id of the model, or `None` for the default, and its handle if it is not the engine's own. No model answers
    /// in the place of another.
    pub(crate) async fn speech_model(
        &self,
        name: Option<&str>,
        defaults: Defaults,
        ignored: &mut Vec<&'static str>,
    ) -> Result<(Option<String>, Option<ModelHandle>)> {
        let Some(name) = name.map(str::trim).filter(|name| !name.is_empty()) else { return Ok((None, None)) };
        match self.engine()?.model_named(name) {
            Ok(id) => return Ok((Some(id), None)),
            Err(_) if (defaults.is_stock_model)(name) => {}
            Err(_) if defaults.ignores_unknown_model => ignored.push("model"),
            Err(_) => {
                let model = self.demand_named(ModelKind::Speech, name).await?;
                return Ok((Some(model.id().to_owned()), Some(model)));
            }
        }
        Ok((None, None))
    }

    /// Also gives the name of any voice that stands in.
    async fn choose_voice(
        &self,
        request: Request,
        cloning: Cloning,
        defaults: Defaults,
    ) -> Result<(ValidatedRequest, Option<String>)> {
        let in_voice = async |voice: Option<&str>| {
            let mut request = request.clone();
            request.voice = voice.map(str::to_owned);
            self.resolve(request, Cloning::default()).await
        };
        if request.voice.is_none()
            && cloning.inline.is_none()
            && self.voices.is_fixed(defaults.voice, &self.models_of(&request)?)
            && let Ok(resolved) = in_voice(Some(defaults.voice)).await
        {
            return Ok((resolved, None));
        }
        match self.resolve(request.clone(), cloning).await {
            Err(error) if defaults.may_fall_back && error.is_unknown_voice() => {}
            outcome => return Ok((outcome?, None)),
        }
        let (resolved, preset) = match in_voice(self.voices.first_preset()).await {
            Err(error) if error.is_unknown_voice() => (in_voice(None).await?, None),
            outcome => (outcome?, self.voices.first_preset()),
        };
        let name = preset.or(resolved.voice.as_deref()).unwrap_or("default").to_owned();
        tracing::warn!("the voice asked for is unknown, so {name:?} stands in for it");
        Ok((resolved, Some(name)))
    }

    /// Other models are looked for only if those at hand will not do.
    async fn resolve(&self, mut request: Request, cloning: Cloning) -> Result<ValidatedRequest> {
        if cloning.inline.is_some() {
            // A clip is too large to copy for a second try.
            self.demand_voices(&mut request, true).await?;
            return self.resolve_with_its_models(request, cloning).await;
        }
        let mut again = Cloning::default();
        again.ignores_transcripts = cloning.ignores_transcripts;
        let lacks_model = |error: &ApiError| error.is_unknown_voice() || error.is_about_cloning();
        match self.resolve_with_its_models(request.clone(), cloning).await {
            Err(error) if lacks_model(&error) => {
                ensure!(self.demand_voices(&mut request, false).await?, error);
                self.resolve_with_its_models(request, again).await
            }
            outcome => outcome,
        }
    }

    async fn resolve_with_its_models(
        &self,
        mut request: Request,
        mut cloning: Cloning,
    ) -> Result<ValidatedRequest> {
        let (engine, models) = (self.engine()?, self.models_of(&request)?);
        request.owner = self.budgets.owner;
        cloning.memory = self.budgets.for_voices();
        self.voices.resolve(&mut request, cloning, &models).await?;
        request.pronunciations.extend(self.options.pronunciations.clone());
        let asked = request.sampling.max_tokens.filter(|&most| most > 0);
        request.sampling.max_tokens = asked.into_iter().chain(self.options.max_frames).min();
        if request.verify || request.timestamps {
            // Text that has yet to come may turn to any of the models.
            let may_need_times = request.text.is_empty() && models.iter().any(|model| !model.times_words);
            match engine.validate(request.clone()) {
                Err(Error::CannotListen) => request.models.extend(self.recogniser().await?),
                Ok(_) if may_need_times => request.models.extend(self.recogniser().await.unwrap_or_default()),
                outcome => return Ok(outcome?),
            }
        }
        Ok(engine.validate(request)?)
    }
}

fn encoding(fields: &SharedFields, is_zip: bool, defaults: Defaults) -> Result<Encoding> {
    let format = match &fields.response_format {
        _ if is_zip => Format::Mp3,
        Some(name) => name.parse()?,
        None => defaults.format,
    };
    let rate = fields.sample_rate.map(Integer::rate).or(format.customary_rate());
    let mut encoding = Encoding::new(format, rate.unwrap_or(defaults.rate));
    encoding.gain_db = fields.extras.gain_db;
    encoding.kilobits = match format {
        Format::Mp3 => fields.extras.mp3_kilobits,
        Format::Opus => fields.extras.opus_kilobits,
        _ => None,
    };
    encoding.check()?;
    Ok(encoding)
}

fn cloning(extras: &mut Extras) -> Result<Cloning> {
    let mut cloning = Cloning::default();
    cloning.ignores_transcripts = extras.ignores_transcripts;
    cloning.inline = match (std::mem::take(&mut extras.recordings), std::mem::take(&mut extras.embedding)) {
        (clips, values) if values.is_empty() => (!clips.is_empty()).then_some(Material::Recordings(clips)),
        (clips, values) if clips.is_empty() => Some(Material::Embedding(values)),
        _ => {
            return Err(ApiError::invalid("speaker_embedding", "send a clip or speaker_embedding, not both"));
        }
    };
    Ok(cloning)
}

fn engine_request(fields: SharedFields, is_zip: bool, defaults: Defaults) -> Result<Request> {
    let checked = |field, name: Option<String>| name.map(|name| check_name(field, name)).transpose();
    let mut request = fields.extras.request;
    request.text = fields.text.unwrap_or_default();
    request.model = checked("model", fields.model)?;
    request.voice = checked("voice", fields.voice.map(|name| name.0).filter(|name| !name.is_empty()))?;
    request.language = checked("language", fields.language)?;
    for name in fields.cast.into_iter().flat_map(|List(names)| names) {
        request.cast.push((check_name("cast", name)?, Request::default()));
    }
    request.instructions = fields.instructions;
    request.speed = fields.speed.map(|Float(x)| x);
    request.as_written = fields.normalize == Some(Flag(false));
    request.pronunciations.extend(fields.pronunciations.map(|list| list.0.into()));
    request.lead_in = Duration::from_millis(fields.lead_in_ms.map_or(0, |Count(ms)| ms as u64));
    request.duration = fields.duration.map(|Float(x)| x);
    request.seed = fields.seed.and_then(Integer::seed);
    request.sampling.temperature = fields.temperature.map(|Float(x)| x);
    request.sampling.top_p = fields.top_p.map(|Float(x)| x);
    // Clients send -1 for no limit.
    request.sampling.top_k = fields.top_k.map(|Integer(k)| k.clamp(0, u32::MAX.into()) as usize);
    request.sampling.repetition_penalty = fields.repetition_penalty.map(|Float(x)| x);
    request.sampling.max_tokens = fields.max_new_tokens.map(|Count(n)| n.div_ceil(defaults.tokens_per_frame));
    request.timestamps = is_zip || fields.timestamps == Some(Flag(true));
    request.verify = fields.verify == Some(Flag(true));
    request.delivery = match fields.stream {
        _ if is_zip => Delivery::Whole,
        // Only a whole reply has headers that can say how the checks went.
        None if request.verify => Delivery::Whole,
        Some(Flag(true)) => Delivery::Live,
        Some(Flag(false)) => Delivery::Whole,
        None => defaults.delivery,
    };
    Ok(request)
}

pub(crate) fn check_name(field: &str, name: String) -> Result<String> {
    let refusal = || ApiError::violation(field, format!("{field} is longer than {MAX_NAME_BYTES} bytes"));
    (name.len() <= MAX_NAME_BYTES).then_some(name).ok_or_else(refusal)
}
