//! Voxhall's network APIs. Each dialect is one module that translates to and from one order and one error.

mod body;
mod coding;
mod connection;
mod conversation;
mod dialect;
mod docs;
mod error;
mod fields;
mod gate;
mod health;
mod hearing;
mod lenient;
mod notes;
mod options;
mod order;
mod pieces;
mod reply;
mod request_id;
mod session;
mod socket;
mod spool;

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use axum::http::{Method, StatusCode, Uri};
use axum::middleware;
use tokio::net::TcpListener;
use utoipa_axum::router::OpenApiRouter;
use voxhall_engine::{Engine, ModelInfo};
use voxhall_voices::Voices;

use error::ApiError;
pub use options::{Compat, Options};

type Routes = OpenApiRouter<Server>;

/// It answers from the start, and speaks once it has been given an engine.
#[derive(Clone)]
pub struct Server {
    engine: Arc<OnceLock<Engine>>,
    voices: Arc<Voices>,
    options: Arc<Options>,
    spool_budget: spool::Budget,
    hearing_budget: hearing::Budget,
    coding_budget: coding::Budget,
    transcripts: Arc<conversation::Transcripts>,
    /// In seconds since 1970.
    started: u64,
}

/// With only the models' own voices.
impl Default for Server {
    fn default() -> Self {
        Self::new(Arc::default(), Options::default())
    }
}

impl Server {
    pub fn new(voices: Arc<Voices>, options: Options) -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self {
            engine: Arc::default(),
            voices,
            options: options.into(),
            spool_budget: spool::Budget::default(),
            hearing_budget: hearing::Budget::default(),
            coding_budget: coding::Budget::default(),
            transcripts: Arc::default(),
            started,
        }
    }

    /// Ends the loading phase. Only the first engine given is used.
    pub fn set_engine(&self, engine: Engine) {
        self.engine.get_or_init(|| engine);
    }

    /// Serves HTTP until `shutdown` completes and the replies in progress have ended.
    pub async fn run(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let router = docs::describe(dialect::routes().merge(health::routes()))
            .fallback(no_such_route)
            .method_not_allowed_fallback(wrong_method)
            .layer(middleware::from_fn_with_state(self.clone(), gate::guard))
            .layer(middleware::from_fn(request_id::tag))
            .with_state(self);
        let service = router.into_make_service_with_connect_info::<connection::Line>();
        axum::serve(connection::Listener(listener), service).with_graceful_shutdown(shutdown).await
    }

    /// Serves Home Assistant's Wyoming protocol, which has no API keys, until this future is dropped.
    pub async fn run_wyoming(self, listener: TcpListener) {
        dialect::wyoming::serve(self, listener).await;
    }

    fn engine(&self) -> Result<&Engine, ApiError> {
        self.engine.get().ok_or_else(|| ApiError::unavailable("the model is still loading"))
    }

    fn models(&self) -> Result<Vec<&ModelInfo>, ApiError> {
        Ok(self.engine()?.models().collect())
    }

    fn compat(&self) -> Compat {
        self.options.compat
    }
}

async fn no_such_route(uri: Uri) -> ApiError {
    let path: String = uri.path().chars().take(100).collect();
    ApiError::new(
        StatusCode::NOT_FOUND,
        format!("there is no route {path}; speech is at POST /v1/audio/speech"),
    )
}

async fn wrong_method(method: Method) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
}

/// Keeps codecs and files off the threads that serve the sockets.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)
}
