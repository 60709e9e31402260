//! Finds the models that a request needs beside the engine's own. Its names are matched against a list, and never
//! opened.

use std::sync::Arc;

use axum::http::StatusCode;
use voxhall_engine::model::{KnownModel, LoadError};
use voxhall_engine::{Error, ModelHandle, ModelInfo, ModelKind, Request};
use voxhall_voices::Listing;

use crate::error::{ApiError, Result, ensure};
use crate::state::Server;

impl Server {
    /// What a request may have loaded, as the disk is now.
    pub(crate) async fn on_demand_models(&self) -> Result<Vec<KnownModel>> {
        if let Some(loader) = self.loader.as_ref().filter(|loader| loader.settings.offers_disk) {
            loader.scan().await?;
        }
        self.last_offered()
    }

    fn last_offered(&self) -> Result<Vec<KnownModel>> {
        let (speakers, recognisers) = (self.models()?, &self.options.recogniser_names);
        let is_new = |known: &KnownModel| match known.kind {
            ModelKind::Speech => speakers.iter().all(|model| model.id != known.id()),
            ModelKind::Recogniser => recognisers.first().is_some_and(|own| !known.is_named(own)),
            _ => false,
        };
        Ok(self.loader.iter().flat_map(|loader| loader.offered()).filter(is_new).collect())
    }

    /// The engine's own models that speak, and then those that a request may have loaded.
    pub(crate) async fn offered_models(&self) -> Result<Vec<Arc<ModelInfo>>> {
        let others = self.on_demand_models().await?.into_iter().filter_map(|known| known.info);
        Ok(self.models()?.into_iter().chain(others).collect())
    }

    /// Those models, and their voices. As in a request, a voice of the user's own hides one of a model on demand.
    pub(crate) async fn offered_voices(&self) -> Result<(Vec<Arc<ModelInfo>>, Vec<Listing>)> {
        let models = self.offered_models().await?;
        let voices = self.voices.catalogue_of(&models, self.models()?.len()).await?;
        Ok((models, voices))
    }

    /// Those that speak, of the engine's own and of those that a request has loaded.
    pub(crate) fn models_of(&self, request: &Request) -> Result<Vec<Arc<ModelInfo>>> {
        Ok(self.models()?.into_iter().chain(request.models.iter().filter_map(ModelHandle::info)).collect())
    }

    /// Loads the first that fits, if any does.
    async fn demand(&self, fits: impl Fn(&KnownModel) -> bool) -> Result<Option<ModelHandle>> {
        let Some(loader) = &self.loader else { return Ok(None) };
        let seen = self.last_offered()?.into_iter().find(&fits);
        if let Some(model) = seen.and_then(|known| loader.lend(&known)) {
            return Ok(Some(model));
        }
        let Some(known) = self.on_demand_models().await?.into_iter().find(fits) else { return Ok(None) };
        let name = known.name.clone();
        loader.acquire(known).await.map(Some).map_err(|error| refusal(&name, error))
    }

    /// For a name that none of the engine's own models has. If it is not on disk, the error says how to get it.
    pub(crate) async fn demand_named(&self, kind: ModelKind, name: &str) -> Result<ModelHandle> {
        if let Some(model) = self.demand(|known| known.kind == kind && known.is_named(name)).await? {
            return Ok(model);
        }
        if let Some(name) = self.to_pull(kind, name) {
            return Err(refusal(&name, LoadError::NotOnDisk));
        }
        let (flag, mut ids) = match kind {
            ModelKind::Speech => ("--model", self.models()?.iter().map(|model| model.id.clone()).collect()),
            _ => ("--asr-model", Vec::from_iter(self.options.recogniser_names.first().cloned())),
        };
        ids.extend(
            self.last_offered()?.iter().filter(|known| known.kind == kind).map(|known| known.id().to_owned()),
        );
        Err(Error::unknown_model(name, flag, ids.iter().map(String::as_str)).into())
    }

    fn to_pull(&self, kind: ModelKind, name: &str) -> Option<String> {
        let loader = self.loader.as_ref().filter(|loader| loader.settings.offers_disk)?;
        let name = loader.settings.source.to_pull(kind, name)?;
        let is_here = loader.offered().iter().any(|known| known.name == name);
        (!is_here && self.engine().ok()?.model_named(&name).is_err()).then_some(name)
    }

    /// The usual recogniser, unless it is the engine's own.
    pub(crate) async fn recogniser(&self) -> Result<Option<ModelHandle>> {
        let Some(loader) = &self.loader else { return Ok(None) };
        let Some(name) = &loader.settings.recogniser else { return Ok(None) };
        self.engine()?;
        loader.await_recogniser().await;
        let mut known = KnownModel::named(name, ModelKind::Recogniser);
        known.aliases.clone_from(&self.options.recogniser_names);
        loader.acquire(known).await.map(Some).map_err(|error| match error {
            LoadError::NoRoom(_) => refusal(name, error),
            // The caller did not name it, so it is not they who are wrong.
            _ => ApiError::unsupported(&refusal(name, error).to_string()),
        })
    }

    /// Adds the models that have a request's voices or can clone them, and says whether there were any.
    pub(crate) async fn demand_voices(&self, request: &mut Request, has_clip: bool) -> Result<bool> {
        let mut names: Vec<_> = voxhall_text::voices_named(&request.text).flatten().collect();
        names.extend(request.cast.iter().map(|(name, _)| name.clone()));
        // A request that names its model has its own voice from no other.
        names.extend(request.voice.clone().filter(|_| request.model.is_none() && !has_clip));
        names.retain(|name| !name.trim().is_empty());
        names.sort();
        names.dedup();
        ensure!(names.len() <= Request::MOST_VOICES + 1, Error::too_many_voices().into());

        let (before, mut needs_cloner) = (request.models.len(), has_clip && request.model.is_none());
        for name in &names {
            let speaker = self.voices.speaker_of(name);
            if request.is_stock_voice(speaker)
                || self.models_of(request)?.iter().any(|model| model.has_voice(speaker))
            {
                continue;
            }
            if self.voices.is_cloned(speaker).await? {
                needs_cloner = true;
            } else if let Some(model) = self.demand(|known| known.has_voice(speaker)).await? {
                request.models.push(model);
            } else if let Some(model) = self.to_pull(ModelKind::Speech, speaker) {
                return Err(ApiError::invalid("voice", not_on_disk(&model)));
            } else if !self
                .models_of(request)?
                .iter()
                .any(|model| model.takes_any_voice || model.takes_as_blend(speaker))
            {
                let (_, voices) = self.offered_voices().await?;
                return Err(
                    Error::unknown_voice(speaker, voices.iter().map(|voice| voice.name.as_str())).into()
                );
            }
        }
        if needs_cloner && !self.models_of(request)?.iter().any(|model| model.clones) {
            request
                .models
                .extend(self.demand(|known| known.info.as_ref().is_some_and(|info| info.clones)).await?);
        }
        Ok(request.models.len() > before)
    }

    /// Names a model on demand that could clone, for a request that has named one that cannot.
    pub(crate) fn suggest_cloner(&self, error: ApiError, named: Option<&str>) -> ApiError {
        let models = self.last_offered().unwrap_or_default().into_iter().filter_map(|known| known.info);
        let cloner = models.into_iter().find(|info| info.clones).filter(|_| error.is_about_cloning());
        match named.zip(cloner) {
            Some((named, cloner)) => {
                ApiError::invalid("model", format!("{named} cannot clone a voice; {} can", cloner.id))
            }
            None => error,
        }
    }
}

fn not_on_disk(name: &str) -> String {
    format!("{name} is not on the server; run `voxhall pull {name}` there")
}

/// The cause of a failure may name files, so only the log has it.
fn refusal(name: &str, error: LoadError) -> ApiError {
    match error {
        LoadError::NotOnDisk => Error::UnknownModel(not_on_disk(name)).into(),
        LoadError::NoRoom(shortage) => {
            ApiError::unavailable(&format!("there is no room for {name}: {shortage}"))
        }
        LoadError::Failed(_) => {
            let message = format!("{name} could not be loaded; the server's log has the cause");
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
        }
    }
}
