//! One set of names for every kind of voice.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use indexmap::{IndexMap, IndexSet};
use voxhall_engine::{Error, ModelInfo, Request};

use crate::decoded::{Decoded, Origin};
use crate::material::DecodedVoice;
use crate::presets::Preset;
use crate::references::{Folder, FolderVoice};
use crate::{
    Description, Material, Memory, Profile, Result, STOCK_VOICES, Store, StoredVoice, VoiceError, blocking,
};

/// The store and the references folder are read at each use, so a voice that another process adds or replaces
/// takes effect at once.
#[derive(Default)]
pub struct Voices {
    presets: Arc<IndexMap<String, Preset>>,
    profiles: Arc<IndexMap<String, Profile>>,
    store: Option<Store>,
    references: Option<Folder>,
    decoded: Arc<Decoded>,
    cloned_count: AtomicUsize,
}

/// A voice that the loaded models can speak in.
#[non_exhaustive]
pub struct Listing {
    pub name: String,
    /// The index of the model that would speak it.
    pub model: usize,
    /// 0 unless the voice is cloned through an embedding.
    pub embedding_width: usize,
    pub metadata: Description,
}

/// What a request says about cloning.
#[derive(Default)]
#[non_exhaustive]
pub struct Cloning {
    /// Takes the place of any named voice.
    pub inline: Option<Material>,
    /// Copies only the speaker's sound.
    pub ignores_transcripts: bool,
    /// What its voices count towards until they are all resolved.
    pub memory: Memory,
}

impl Voices {
    pub fn with_store(self, store: Store) -> Self {
        Self { store: Some(store), ..self }
    }

    pub fn with_presets(self, file: &Path) -> Result<Self> {
        Ok(Self { presets: Preset::read_file(file)?.into(), ..self })
    }

    pub fn with_profiles(self, folder: &Path) -> Result<Self> {
        Ok(Self { profiles: Profile::read_folder(folder)?.into(), ..self })
    }

    /// A folder of Fish Speech's, with a folder in it for each voice. It is never written to.
    pub fn with_references(self, folder: &Path) -> Result<Self> {
        Ok(Self { references: Some(Folder::open(folder)?), ..self })
    }

    /// The same, with a [view of the store](Store::of_owner) that is this owner's.
    pub fn of_owner(&self, owner: &str) -> Self {
        Self {
            presets: self.presets.clone(),
            profiles: self.profiles.clone(),
            store: self.store.as_ref().map(|store| store.of_owner(owner)),
            references: self.references.clone(),
            decoded: self.decoded.clone(),
            cloned_count: AtomicUsize::default(),
        }
    }

    /// The voices in the references folder.
    pub async fn reference_names(&self) -> Result<Vec<String>> {
        let Some(folder) = self.references.clone() else { return Ok(Vec::new()) };
        blocking(move || Ok(folder.names())).await
    }

    /// Whether the references folder has a voice of this name, in any case.
    pub async fn has_reference(&self, name: &str) -> Result<bool> {
        Ok(self.reference(name).await?.is_some())
    }

    async fn reference(&self, name: &str) -> Result<Option<FolderVoice>> {
        let (Some(folder), name) = (self.references.clone(), name.to_owned()) else { return Ok(None) };
        blocking(move || Ok(folder.find(&name))).await
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    /// What stands in for an unknown voice, where a dialect wants that.
    pub fn first_preset(&self) -> Option<&str> {
        self.presets.keys().next().map(String::as_str)
    }

    pub fn preset_names(&self) -> impl Iterator<Item = &str> {
        self.presets.keys().map(String::as_str)
    }

    /// The voice that a preset of this name speaks in, or else the name itself.
    pub fn speaker_of<'a>(&'a self, name: &'a str) -> &'a str {
        in_any_case(&self.presets, name.trim()).map_or(name.trim(), |(name, preset)| preset.speaker(name))
    }

    /// Whether a profile, a stored voice or one in the references folder has this name.
    pub async fn is_cloned(&self, name: &str) -> Result<bool> {
        let is_stored = match &self.store {
            Some(store) => store.get(name).await?.is_some(),
            None => false,
        };
        Ok(is_stored || in_any_case(&self.profiles, name).is_some() || self.has_reference(name).await?)
    }

    /// Whether a preset, a model or a profile has this name, in any case.
    pub fn is_fixed(&self, name: &str, models: &[Arc<ModelInfo>]) -> bool {
        let (name, own) = (name.to_lowercase(), self.own_names(models));
        own.iter()
            .chain(self.profiles.keys())
            .chain(models.iter().map(|model| &model.id))
            .any(|known| known.to_lowercase() == name)
    }

    /// Presets, the models' own voices, profiles, stored voices, then the references folder's.
    pub async fn catalogue(&self, models: &[Arc<ModelInfo>]) -> Result<Vec<Listing>> {
        self.catalogue_of(models, models.len()).await
    }

    /// The same, where only the first `named` models' voices come before the cloned ones, and the rest's come last.
    pub async fn catalogue_of(&self, models: &[Arc<ModelInfo>], named: usize) -> Result<Vec<Listing>> {
        let (own, cloned) = (self.own_names(&models[..named]), self.cloned(models).await?);
        self.cloned_count.store(cloned.len(), Ordering::Relaxed);
        let listing = |name: String| {
            let speaker = self.presets.get(&name).map_or(name.as_str(), |preset| preset.speaker(&name));
            let place = |(index, model): (usize, &Arc<ModelInfo>)| {
                Some((index, model.voices.iter().position(|voice| voice.eq_ignore_ascii_case(speaker))?))
            };
            let place = models.iter().enumerate().find_map(place);
            let about = place.and_then(|(model, voice)| models[model].descriptions.get(voice));
            let model =
                place.map(|(model, _)| model).or_else(|| models.iter().position(|model| model.clones));
            let metadata = about.map(|about| ("description".to_owned(), about.clone())).into_iter().collect();
            Listing { name, model: model.unwrap_or(0), embedding_width: 0, metadata }
        };
        let mut seen = IndexSet::new();
        Ok(own
            .into_iter()
            .map(listing)
            .chain(cloned)
            .chain(models[named..].iter().flat_map(|model| model.voices.clone()).map(listing))
            .filter(|voice| seen.insert(voice.name.clone()))
            .collect())
    }

    pub async fn names(&self, models: &[Arc<ModelInfo>]) -> Result<Vec<String>> {
        Ok(self.catalogue(models).await?.into_iter().map(|voice| voice.name).collect())
    }

    /// How many names there were when the store was last listed. This never waits.
    pub fn count(&self, models: &[Arc<ModelInfo>]) -> usize {
        self.own_names(models).len() + self.cloned_count.load(Ordering::Relaxed)
    }

    fn own_names(&self, models: &[Arc<ModelInfo>]) -> IndexSet<String> {
        self.presets.keys().chain(models.iter().flat_map(|model| &model.voices)).cloned().collect()
    }

    /// The profiles, stored voices and references that these models can speak in.
    pub async fn cloned_names(&self, models: &[Arc<ModelInfo>]) -> Result<Vec<String>> {
        let cloned = self.cloned(models).await?;
        self.cloned_count.store(cloned.len(), Ordering::Relaxed);
        Ok(cloned.into_iter().map(|voice| voice.name).collect())
    }

    async fn cloned(&self, models: &[Arc<ModelInfo>]) -> Result<Vec<Listing>> {
        let listing = |name: String, width: Option<usize>, metadata| {
            let model = models
                .iter()
                .position(|model| model.clones && (width.is_none() || width == model.embedding_width))?;
            Some(Listing {
                name,
                model,
                embedding_width: models[model].embedding_width.unwrap_or(0),
                metadata,
            })
        };
        let profile = |(name, profile): (&String, &Profile)| {
            listing(name.clone(), Some(profile.embedding.len()), profile.metadata.clone())
        };
        let mut voices: Vec<_> = self.profiles.iter().filter_map(profile).collect();
        if let Some(store) = self.store.as_ref().filter(|_| models.iter().any(|model| model.clones)) {
            let stored = store.list().await?.into_iter();
            voices.extend(stored.filter_map(|voice| {
                listing(voice.name, voice.embedding.map(|values| values.len()), voice.metadata)
            }));
        }
        if models.iter().any(|model| model.clones) {
            let mut names = self.reference_names().await?;
            names.retain(|name| voices.iter().all(|voice| voice.name != *name));
            voices.extend(names.into_iter().filter_map(|name| listing(name, None, Description::new())));
        }
        Ok(voices)
    }

    /// Rewrites a request so that the engine needs to know only its models' own voices. That covers those
    /// named in its text and in its cast.
    pub async fn resolve(
        &self,
        request: &mut Request,
        mut cloning: Cloning,
        models: &[Arc<ModelInfo>],
    ) -> Result<()> {
        let inline = cloning.inline.take();
        let mut names: IndexSet<_> = request.cast.drain(..).map(|(name, _)| name).collect();
        // The engine reports a tag that is wrong.
        names.extend(voxhall_text::voices_named(&request.text).flatten());
        if names.len() > Request::MOST_VOICES {
            return Err(Error::too_many_voices().into());
        }
        let mut lease = cloning.memory.lease();
        let mut held = 0;
        for name in names {
            let mut part = Request::default();
            (part.voice, part.model) = (Some(name.clone()), request.model.clone());
            self.resolve_voice(&mut part, None, &cloning, models).await?;
            // The next may push it out of the cache.
            held += part.reference.as_ref().map_or(0, |voice| voice.source().bytes());
            lease.resize(held)?;
            request.cast.push((name, part));
        }
        self.resolve_voice(request, inline, &cloning, models).await
    }

    async fn resolve_voice(
        &self,
        request: &mut Request,
        inline: Option<Material>,
        cloning: &Cloning,
        models: &[Arc<ModelInfo>],
    ) -> Result<()> {
        request.stock_voices = STOCK_VOICES;
        let given =
            request.voice.as_deref().map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned);
        request.reference = match (inline, given) {
            (Some(_), _) if !models.iter().any(|model| model.clones) => return Err(Error::CannotClone.into()),
            (Some(material), _) => {
                let voice = self.decoded.get(Origin::Inline(material), cloning).await?;
                voice.speech?;
                Some(voice.reference)
            }
            (None, given) => {
                let mut found = match &given {
                    Some(name) => self.find(name, request, models, cloning).await?,
                    None => None,
                };
                let unknown =
                    request.voice.as_ref().filter(|name| given.is_some() && !request.is_stock_voice(name));
                if let (None, Some(name)) = (&found, unknown) {
                    if models.iter().any(|model| model.takes_any_voice || model.takes_as_blend(name)) {
                        found = Some(None);
                    } else {
                        return Err(Error::unknown_voice(
                            name,
                            self.names(models).await?.iter().map(String::as_str),
                        )
                        .into());
                    }
                }
                if found.is_none() {
                    found = Some(self.find_default(request, models, cloning).await?);
                }
                found.flatten().map(|voice| voice.reference)
            }
        };
        request.instructions.take_if(|text| text.trim().is_empty());
        Ok(())
    }

    /// What no name means, if the engine's own default would not do: a preset that dresses that default,
    /// or for a model that has no voice of its own, the first cloned one that is fit to use.
    async fn find_default(
        &self,
        request: &mut Request,
        models: &[Arc<ModelInfo>],
        cloning: &Cloning,
    ) -> Result<Option<DecodedVoice>> {
        let named = models
            .iter()
            .find(|model| request.model.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(&model.id)));
        let Some(model) = named.or(models.first()) else { return Ok(None) };
        // The engine gives each stock name a voice of its own.
        if model.voices.len() > 1 && request.voice.as_deref().is_some_and(|name| request.is_stock_voice(name))
        {
            return Ok(None);
        }
        if let Some(voice) = model.voices.get(model.default_voice) {
            let Some(name) = self.presets.keys().find(|name| name.eq_ignore_ascii_case(voice)) else {
                return Ok(None);
            };
            return Ok(self.find(name, request, models, cloning).await?.flatten());
        }
        let asked = request.voice.clone();
        for Listing { name, .. } in self.cloned(std::slice::from_ref(model)).await? {
            match self.find(&name, request, models, cloning).await {
                Ok(Some(Some(voice))) => {
                    if voice.speech.is_ok() && model.check_reference(voice.reference.source()).is_ok() {
                        return Ok(Some(voice));
                    }
                }
                // A busy server or a failing store must not change who speaks.
                Ok(_) | Err(VoiceError::BadFile(_) | VoiceError::Request(Error::Invalid { .. })) => {}
                Err(error) => return Err(error),
            }
        }
        request.voice = asked;
        Ok(None)
    }

    /// `None` if there is no such voice, and `Some(None)` if it is a model's own.
    async fn find(
        &self,
        name: &str,
        request: &mut Request,
        models: &[Arc<ModelInfo>],
        cloning: &Cloning,
    ) -> Result<Option<Option<DecodedVoice>>> {
        let own = || models.iter().flat_map(|model| model.voices.iter().chain([&model.id]));
        let is_taken = own().chain(self.profiles.keys()).any(|known| known == name);
        let preset = self
            .presets
            .get_key_value(name)
            .or_else(|| in_any_case(&self.presets, name).filter(|_| !is_taken));
        let name = &preset.map_or(name.to_owned(), |(name, preset)| preset.apply(name, request));
        request.voice = Some(name.clone());

        let is_own = own().any(|known| known.to_lowercase() == name.to_lowercase());
        // A voice that no loaded model could clone must not hide one that they can speak in.
        let is_settled = !models.iter().any(|model| model.clones) && (is_own || request.is_stock_voice(name));
        if is_settled || own().any(|known| known == name) {
            return Ok(is_own.then_some(None));
        }
        let stored = match &self.store {
            Some(store) if !self.profiles.contains_key(name) => {
                store.get(name).await?.map(|voice| (store, voice))
            }
            _ => None,
        };
        if !self.profiles.contains_key(name) && stored.as_ref().is_none_or(|(_, voice)| voice.name != *name) {
            let is_last_resort = !is_own && stored.is_none() && in_any_case(&self.profiles, name).is_none();
            if let Some(voice) =
                self.reference(name).await?.filter(|voice| voice.name == *name || is_last_resort)
            {
                return Ok(Some(Some(self.decoded.get(Origin::Folder(voice), cloning).await?)));
            }
        }
        let profile = self
            .profiles
            .get(name)
            .or_else(|| Some(in_any_case(&self.profiles, name)?.1).filter(|_| !is_own));
        Ok(match (stored, profile) {
            (Some((store, voice)), profile) if voice.name == *name || profile.is_none() && !is_own => {
                self.decode_stored(store, voice, cloning).await?.map(Some)
            }
            (_, Some(profile)) => {
                let material = Material::Embedding(profile.embedding.clone());
                Some(Some(self.decoded.get(Origin::Inline(material), cloning).await?))
            }
            _ => is_own.then_some(None),
        })
    }

    /// `None` if the voice has gone since its description was read. It may also have been replaced.
    async fn decode_stored(
        &self,
        store: &Store,
        mut voice: StoredVoice,
        cloning: &Cloning,
    ) -> Result<Option<DecodedVoice>> {
        loop {
            let outcome = self.decoded.get(Origin::Stored(store, &voice), cloning).await;
            if !matches!(outcome, Err(VoiceError::BadFile(_))) {
                return outcome.map(Some);
            }
            match store.get(&voice.name).await? {
                Some(newer) if newer.clips != voice.clips => voice = newer,
                Some(_) => return outcome.map(Some),
                None => return Ok(None),
            }
        }
    }
}

fn in_any_case<'a, T>(map: &'a IndexMap<String, T>, name: &str) -> Option<(&'a String, &'a T)> {
    let name = name.to_lowercase();
    map.iter().find(|(known, _)| known.to_lowercase() == name)
}
