//! Puts the routes behind their guards, and serves them.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state};
use tokio::net::TcpListener;

use crate::dialect;
use crate::error::ApiError;
use crate::http::connection::{ConnectionState, Listener};
use crate::http::{auth, context, cors, hosts};
use crate::ops::{admin, docs, health, playground};
use crate::options::Compat;
use crate::state::{ConnectionSlots, Server};

/// For probes and metrics, which must be answered when the other port is full.
const PROBE_CONNECTIONS: usize = 64;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const OPEN_PAGES: [&str; 8] =
    ["/", "/health", "/livez", "/readyz", "/docs", "/redoc", "/json", "/openapi.json"];

impl Server {
    /// Serves HTTP until `shutdown` completes and the replies and sockets in progress have ended.
    pub async fn run(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let own = health::routes().merge(playground::routes()).merge(admin::routes());
        let router = docs::describe(dialect::routes().merge(own))
            .fallback(no_such_route)
            .method_not_allowed_fallback(wrong_method)
            .layer(from_fn_with_state((self.clone(), is_open as auth::IsOpen), auth::guard))
            .layer(cors::layer(&self))
            .layer(from_fn_with_state(self.clone(), cors::guard));
        if let Some(loader) = &self.loader {
            tokio::spawn(self.closing.clone().run_until_cancelled_owned(loader.clone().keep_sweeping()));
        }
        let closing = self.closing.clone();
        let shutdown = async move {
            shutdown.await;
            closing.cancel();
        };
        self.serve(router, Listener::new(listener, &self), shutdown).await?;
        self.connections.all_closed().await;
        Ok(())
    }

    /// Serves only `/metrics`, `/livez` and `/readyz`, to anyone.
    pub async fn run_probes(self, listener: TcpListener) -> std::io::Result<()> {
        let slots = ConnectionSlots::new(PROBE_CONNECTIONS);
        let listener = Listener { socket: listener, slots, idle_timeout: PROBE_TIMEOUT };
        self.serve(health::probes().into(), listener, std::future::pending()).await
    }

    async fn serve(
        &self,
        router: Router<Self>,
        listener: Listener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let router = router
            .layer(from_fn_with_state(self.clone(), hosts::guard))
            .layer(from_fn(dialect::shape_errors))
            .layer(from_fn_with_state(self.clone(), context::attach))
            .with_state(self.clone());
        let service = router.into_make_service_with_connect_info::<ConnectionState>();
        axum::serve(listener, service).with_graceful_shutdown(shutdown).await
    }
}

fn is_open(request: &Request, compat: Compat) -> bool {
    let path = request.uri().path();
    let is_page = OPEN_PAGES.contains(&path) || path.starts_with("/docs/") || playground::is_file(path);
    is_page || dialect::is_open(request, compat)
}

async fn no_such_route(uri: Uri) -> ApiError {
    let message = format!("there is no route {:.100}; speech is at POST /v1/audio/speech", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, message)
}

async fn wrong_method(method: Method) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
}
