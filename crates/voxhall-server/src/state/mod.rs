//! What all requests share.

mod keys;
mod lifecycle;
mod models;
mod slots;

pub(crate) use keys::Key;
pub(crate) use slots::{ConnectionSlots, Slot};

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio_util::sync::CancellationToken;
use voxhall_engine::{Engine, ModelInfo};
use voxhall_voices::Voices;

use crate::budget::Budgets;
use crate::error::{ApiError, Result};
use crate::on_demand::Loader;
use crate::options::{Compat, Options};

const USUAL_CONNECTIONS: usize = 4096;
const REPLY_SECONDS: [f64; 12] = [0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0];

/// It answers from the start, and speaks once it has been given an engine.
#[derive(Clone)]
pub struct Server {
    engine: Arc<OnceLock<Engine>>,
    /// It says that it is not ready, and serves whoever has not yet noticed.
    pub(crate) leaving: CancellationToken,
    /// It is leaving, takes no new connection, and ends each of the rest once that is idle.
    pub(crate) closing: CancellationToken,
    pub(crate) options: Arc<Options>,
    pub(crate) keys: Arc<[Arc<keys::Key>]>,
    /// In a handler: the caller's. `voices` and `budgets` are then that key's too.
    pub(crate) key: Option<Arc<keys::Key>>,
    pub(crate) voices: Arc<Voices>,
    pub(crate) loader: Option<Arc<Loader>>,
    pub(crate) budgets: Budgets,
    pub(crate) connections: slots::ConnectionSlots,
    /// By status.
    pub(crate) responses: Family<[(&'static str, u16); 1], Counter>,
    /// In conversations: the seconds from the end of a person's speech to the first audio of its answer.
    pub(crate) reply_times: Histogram,
    /// In seconds since 1970.
    pub(crate) started: u64,
}

/// With only the models' own voices.
impl Default for Server {
    fn default() -> Self {
        Self::new(Arc::default(), Options::default())
    }
}

/// As the caller sees it.
impl FromRequestParts<Self> for Server {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, server: &Self) -> Result<Self, Infallible> {
        Ok(parts.extensions.get().unwrap_or(server).clone())
    }
}

impl Server {
    pub fn new(voices: Arc<Voices>, options: Options) -> Self {
        let (closing, engine) = (CancellationToken::new(), Arc::<OnceLock<_>>::default());
        Self {
            leaving: closing.child_token(),
            closing,
            keys: options.api_keys.iter().map(|key| keys::Key::new(key, &voices).into()).collect(),
            key: None,
            voices,
            loader: options.on_demand.clone().map(|settings| Loader::new(settings, engine.clone()).into()),
            engine,
            budgets: Budgets::new(&options),
            connections: slots::ConnectionSlots::new(options.max_connections.unwrap_or(USUAL_CONNECTIONS)),
            responses: Family::default(),
            reply_times: Histogram::new(REPLY_SECONDS),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            options: options.into(),
        }
    }

    /// Ends the loading phase. Only the first engine given is used.
    pub fn set_engine(&self, engine: Engine) {
        self.loader.iter().for_each(|loader| loader.fetch_recogniser());
        self.engine.get_or_init(|| engine);
    }

    pub(crate) fn engine(&self) -> Result<&Engine> {
        self.engine.get().ok_or_else(|| ApiError::unavailable("the model is still loading"))
    }

    pub(crate) fn models(&self) -> Result<Vec<Arc<ModelInfo>>> {
        Ok(self.engine()?.models())
    }

    pub(crate) fn compat(&self) -> Compat {
        self.options.compat
    }
}
