//! Voxhall's network APIs. Each dialect is one module that translates to and from one order and one error.

mod budget;
mod dialect;
mod error;
mod http;
mod ops;
mod options;
mod session;
mod speech;
mod tasks;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri};
use axum::response::Response;
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tokio::sync::watch;
use utoipa_axum::router::OpenApiRouter;
use voxhall_engine::{Engine, ModelInfo};
use voxhall_voices::Voices;

pub use budget::spool::temporary_room;
use budget::{decoding, memory, spool};
#[doc(hidden)]
pub use dialect::wyoming::count_events as count_wyoming_events;
use error::ApiError;
use http::{auth, connection, context, hosts, keys, lifecycle};
use ops::{docs, health, metrics, playground};
pub use options::{ApiKey, Compat, Options};
use tasks::conversation;

type Routes = OpenApiRouter<Server>;

const USUAL_CONNECTIONS: usize = 4096;
/// For probes and metrics, which must be answered when the other port is full.
const PROBE_CONNECTIONS: usize = 64;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// It answers from the start, and speaks once it has been given an engine.
#[derive(Clone)]
pub struct Server {
    engine: Arc<OnceLock<Engine>>,
    voices: Arc<Voices>,
    options: Arc<Options>,
    keys: Arc<[Arc<keys::Key>]>,
    /// In a handler: the caller's, whose voices `voices` then has.
    key: Option<Arc<keys::Key>>,
    phase: Arc<watch::Sender<lifecycle::Phase>>,
    places: connection::ConnectionSlots,
    responses: Arc<metrics::Responses>,
    memory: Arc<memory::Memory>,
    spool_budget: budget::Budget,
    decoding_budget: budget::Budget,
    transcripts: Arc<conversation::Transcripts>,
    /// Gives an error the shape that the clients of a path expect.
    error_response: fn(&str, ApiError) -> Response,
    /// In seconds since 1970.
    started: u64,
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
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self {
            engine: Arc::default(),
            keys: options.api_keys.iter().map(|key| keys::Key::new(key, &voices).into()).collect(),
            key: None,
            phase: watch::Sender::new(Default::default()).into(),
            places: connection::ConnectionSlots::new(options.max_connections.unwrap_or(USUAL_CONNECTIONS)),
            responses: Arc::default(),
            memory: memory::Memory::new(options.memory_bytes).into(),
            spool_budget: spool::budget(options.temporary_bytes),
            voices,
            options: options.into(),
            decoding_budget: decoding::budget(),
            transcripts: Arc::default(),
            error_response: dialect::error_response,
            started,
        }
    }

    /// Ends the loading phase. Only the first engine given is used.
    pub fn set_engine(&self, engine: Engine) {
        self.engine.get_or_init(|| engine);
    }

    /// Serves HTTP until `shutdown` completes and the replies and sockets in progress have ended.
    pub async fn run(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let router = docs::describe(dialect::routes().merge(health::routes()).merge(playground::routes()))
            .fallback(no_such_route)
            .method_not_allowed_fallback(wrong_method)
            .layer(middleware::from_fn_with_state(self.clone(), auth::guard));
        let server = self.clone();
        let shutdown = async move {
            shutdown.await;
            server.enter(lifecycle::Phase::Closing);
        };
        self.serve(router, self.listener(listener), shutdown).await?;
        self.places.all_free().await;
        Ok(())
    }

    /// Serves only `/metrics`, `/livez` and `/readyz`, to anyone.
    pub async fn run_probes(self, listener: TcpListener) -> std::io::Result<()> {
        let places = connection::ConnectionSlots::new(PROBE_CONNECTIONS);
        let listener = connection::Listener { socket: listener, places, idle_timeout: PROBE_TIMEOUT };
        self.serve(health::probes().into(), listener, std::future::pending()).await
    }

    async fn serve(
        &self,
        router: Router<Self>,
        listener: connection::Listener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let router = router
            .layer(middleware::from_fn_with_state(self.clone(), hosts::guard))
            .layer(middleware::from_fn_with_state(self.clone(), context::attach))
            .with_state(self.clone());
        let service = router.into_make_service_with_connect_info::<connection::ConnectionState>();
        axum::serve(listener, service).with_graceful_shutdown(shutdown).await
    }

    fn listener(&self, socket: TcpListener) -> connection::Listener {
        connection::Listener {
            socket,
            places: self.places.clone(),
            idle_timeout: self.options.idle_timeout(),
        }
    }

    /// Serves Home Assistant's Wyoming protocol, which has no API keys, until [`run`](Self::run) is shut down.
    pub async fn run_wyoming(self, listener: TcpListener) {
        dialect::wyoming::serve(self, listener).await;
    }

    fn engine(&self) -> Result<&Engine, ApiError> {
        self.engine.get().ok_or_else(|| ApiError::unavailable("the model is still loading"))
    }

    fn models(&self) -> Result<Vec<Arc<ModelInfo>>, ApiError> {
        Ok(self.engine()?.models())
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
