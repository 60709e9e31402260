//! Who speaks each part of a request's text.

use std::sync::Arc;

use voxhall_text::{Literacy, Segment, Style, Unreadable};

use super::choice::{self, Choice};
use super::review::Reviewer;
use crate::api::speech::Strays;
use crate::api::{Error, Remarks, Request};
use crate::executor::Executors;
use crate::model::{Device, Options};
use crate::registry::{Registry, SpeechModel};
use crate::sync::lock;

/// A voice, with all that it takes to speak in it.
#[derive(Clone)]
pub(crate) struct CastMember {
    /// Its place in the cast. The request's own voice is 0.
    pub number: usize,
    pub model: Arc<SpeechModel>,
    pub options: Options,
    pub style: Style,
    literacy: Literacy,
    /// What must listen to its takes, if anything.
    pub reviewer: Option<Reviewer>,
}

#[derive(Clone)]
pub(crate) struct Cast {
    registry: Arc<Registry>,
    /// Without its text, while that is being read.
    pub request: Request,
    pub lead: Arc<CastMember>,
    others: Vec<(String, Arc<CastMember>)>,
    /// The samples in a frame of codes, if those are wanted in place of audio.
    pub code_frame: Option<usize>,
    /// The scripts of the stray words that are left out.
    unspoken: Vec<&'static str>,
    /// The same, for a text that comes in pieces. They are found as it is read.
    pub strays: Option<Strays>,
    /// How much more of the text so far could be read than could not.
    readable_lead: isize,
}

impl Cast {
    /// `choice` is among `models`.
    pub fn new(
        registry: &Arc<Registry>,
        models: &[Arc<SpeechModel>],
        request: Request,
        choice: Choice,
    ) -> Result<Self, Error> {
        Ok(Self {
            registry: registry.clone(),
            lead: CastMember::new(0, registry, &models[choice.model], &request, choice)?,
            request,
            others: Vec::new(),
            code_frame: None,
            unspoken: Vec::new(),
            strays: None,
            readable_lead: 0,
        })
    }

    /// Chooses among its lead's replicas. That is left until it is about to speak, so that the loads are fresh.
    pub fn move_to_least_loaded(&mut self, executors: &Executors) {
        let devices: Vec<_> = self.lead.model.copies().map(|copy| copy.target.device.clone()).collect();
        self.move_to(&devices[executors.least_loaded(devices.iter())]);
    }

    /// Every member that has a replica on this device takes it.
    pub fn move_to(&mut self, device: &Device) {
        for member in self.others.iter_mut().map(|(_, member)| member).chain([&mut self.lead]) {
            let model = member.model.on(device).clone();
            if !Arc::ptr_eq(&model, &member.model) {
                Arc::make_mut(member).model = model;
            }
        }
    }

    /// The part of the speed that the models leave to the reader.
    pub fn stretch(&self) -> f32 {
        self.request.speed.filter(|_| !self.lead.model.info.changes_speed).unwrap_or(1.0)
    }

    pub fn is_dictated(&self) -> bool {
        self.strays.is_some()
    }

    /// Finds any mistake in a text's tags before a word of it is spoken.
    pub fn read_through(&mut self, text: &str) -> Result<(), Error> {
        voxhall_text::voices_named(text).try_for_each(|name| self.member(&name?).map(drop))
    }

    /// Refuses a whole text that its voices cannot read, and notes the stray words in one that they can.
    pub fn check_scripts(&mut self, text: &str) -> Result<(), Error> {
        let literacy = self
            .others
            .iter()
            .fold(self.lead.literacy.clone(), |all, (_, member)| all.with(&member.literacy));
        if literacy.unreadable(text).amount == 0 {
            return Ok(());
        }
        let unreadable = literacy.unreadable(&voxhall_text::words_to_read(text, &self.lead.style));
        if unreadable.is_most {
            return Err(Error::unreadable(&unreadable.scripts));
        }
        self.unspoken = unreadable.scripts;
        Ok(())
    }

    /// What a member says of a segment. Words are left out only if the caller is told.
    pub fn readable(&mut self, member: &CastMember, segment: Segment) -> Result<Option<Segment>, Error> {
        let Unreadable { scripts, amount, rest, is_most } = member.literacy.unreadable(&segment.text);
        self.readable_lead += rest as isize - amount as isize;
        let is_foreseen = scripts.iter().all(|script| self.unspoken.contains(script));
        let is_stray = is_foreseen || self.is_dictated() && (!is_most || self.readable_lead >= 0);
        if amount == 0 || !is_stray {
            return if is_most { Err(Error::unreadable(&scripts)) } else { Ok(Some(segment)) };
        }
        if let Some(strays) = &self.strays {
            let mut strays = lock(strays);
            strays.retain(|script| !scripts.contains(script));
            strays.extend(scripts);
        }
        Ok(segment.without_unreadable(&member.literacy))
    }

    pub fn remarks(&self) -> Remarks {
        Remarks { ignored: self.request.ignored_by(&self.lead.model.info), unspoken: self.unspoken.clone() }
    }

    pub fn member(&mut self, name: &str) -> Result<Arc<CastMember>, Error> {
        if let Some((_, member)) = self.others.iter().find(|(known, _)| known == name) {
            return Ok(member.clone());
        }
        if self.others.len() == Request::MOST_VOICES {
            return Err(Error::too_many_voices());
        }
        let models = self.registry.speech_with(&self.request.models);
        let (request, choice) = self.choose(name, &models)?;
        let model = models[choice.model].on(&self.lead.model.target.device);
        let member = CastMember::new(self.others.len() + 1, &self.registry, model, &request, choice)?;
        let lead = &self.lead.model.info;
        let other = &member.model.info;
        let obstacle = match () {
            _ if Arc::ptr_eq(lead, other) => None,
            _ if request.as_codes => Some("their codes differ"),
            _ if other.changes_speed != lead.changes_speed
                && request.speed.is_some_and(|speed| speed != 1.0) =>
            {
                Some("they change speed in different ways")
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(Error::invalid(
                "input",
                format!("{} cannot share a text with {}: {obstacle}", other.id, lead.id),
            ));
        }
        self.others.push((name.to_owned(), member.clone()));
        Ok(member)
    }

    /// A voice keeps the request's model and language where it can.
    fn choose(&self, name: &str, models: &[Arc<SpeechModel>]) -> Result<(Request, Choice), Error> {
        let own = self.request.cast.iter().find(|(known, _)| known == name).map(|(_, own)| own.clone());
        let own = own.unwrap_or_else(|| Request { voice: Some(name.to_owned()), ..Request::default() });
        let mut request = Request { voice: own.voice, reference: own.reference, ..self.request.clone() };
        request.instructions = own.instructions.or(request.instructions);
        request.sampling.max_tokens = request.sampling.max_tokens.or(own.sampling.max_tokens);
        let language = own.language.clone().or(request.language.take());
        request.check(0)?;

        let models: Vec<_> = models.iter().map(|model| &*model.info).collect();
        let lead = &self.lead.model.info;
        // A fine-tune would take another model's voice for one of its own.
        let model = (!lead.takes_any_voice).then(|| lead.id.clone());
        let mut attempt = |model: Option<String>, language: Option<String>| {
            (request.model, request.language) = (model, language);
            choice::choose(&models, &request)
        };
        let choice = attempt(model, language.clone())
            .or_else(|_| attempt(None, language))
            .or_else(|_| attempt(None, own.language))?;
        Ok((request, choice))
    }
}

impl CastMember {
    fn new(
        number: usize,
        registry: &Registry,
        model: &Arc<SpeechModel>,
        request: &Request,
        choice: Choice,
    ) -> Result<Arc<Self>, Error> {
        let info = &model.info;
        let language = choice::language_of(info, &choice).map(str::to_owned);
        let literacy = choice::literacy(info, &choice);
        let options = Options {
            unlisted_voice: choice.unlisted_voice,
            blend: choice.blend,
            speed: request.speed.filter(|_| info.changes_speed).unwrap_or(1.0),
            ..request.options(choice.voice, choice.language)
        };
        let mut style = request.style(info.tags);
        style.language = language.clone().or(style.language);
        let own_region = info.voice_regions.get(options.voice).map(String::as_str);
        style.set_region(request.region().or(own_region).unwrap_or_default());
        let reviewer = Reviewer::new(registry, request, info, language)?;
        Ok(Arc::new(Self { number, model: model.clone(), options, style, literacy, reviewer }))
    }
}
