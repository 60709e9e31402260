//! Readiness and counters, with the keys of every replaced server. They answer at once in every state.

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_engine::model::{Device, Placement};
use voxhall_engine::{Engine, ModelKind, Stats};

use crate::error::Result;
use crate::http::Routes;
use crate::options::Compat;
use crate::state::Server;

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(short_health)).routes(routes!(stats)).merge(probes())
}

pub(crate) fn probes() -> Routes {
    Routes::new().routes(routes!(live)).routes(routes!(ready)).merge(crate::ops::metrics::routes())
}

/// Liveness: whether the process should be kept
#[utoipa::path(get, path = "/livez", tag = "Health", responses((status = OK, body = String), (status = SERVICE_UNAVAILABLE)))]
async fn live(server: Server) -> (StatusCode, &'static str) {
    failure(&server).map_or((StatusCode::OK, "ok"), |failure| (StatusCode::SERVICE_UNAVAILABLE, failure))
}

/// What a restart may cure.
fn failure(server: &Server) -> Option<&'static str> {
    let engine = server.engine().ok()?;
    let has_lost = |is_lost: fn(&str) -> bool| {
        engine.placements().iter().any(|(.., placement)| is_lost(placement.device.name()))
    };
    if server.options.is_device_lost.is_some_and(has_lost) {
        return Some("device lost");
    }
    engine.is_stuck().then_some("stuck")
}

/// Readiness: whether requests should be sent here
#[utoipa::path(get, path = "/readyz", tag = "Health", responses((status = OK, body = String), (status = SERVICE_UNAVAILABLE)))]
async fn ready(server: Server) -> (StatusCode, &'static str) {
    readiness(&server)
}

/// Readiness and counters
#[utoipa::path(get, path = "/health", tag = "Health", responses((status = OK), (status = SERVICE_UNAVAILABLE)))]
async fn health(server: Server) -> (StatusCode, Json<Value>) {
    let engine = server.engine().ok();
    let models = server.models().unwrap_or_default();
    let placements = engine.map(Engine::placements).unwrap_or_default();
    let (code, status) = readiness(&server);
    let body = json!({
        "status": if code.is_success() && server.compat() == Compat::Orpheus { "healthy" } else { status },
        "model": models.first().map(|model| &model.id),
        "model_loaded": engine.is_some(),
        "gpu_available": placements.iter().any(|(.., placement)| placement.device != Device::CPU),
        "devices": placements.iter().map(placement).collect::<Vec<_>>(),
        "speakers_loaded": server.voices.count(&models),
        "engine_stats": engine.map_or(json!({}), engine_stats),
        "cache_stats": engine.map_or(json!({}), request_stats),
    });
    (code, Json(body))
}

/// Readiness alone
#[utoipa::path(method(get, post), path = "/v1/health", tag = "Health", responses((status = OK), (status = SERVICE_UNAVAILABLE)))]
async fn short_health(server: Server) -> (StatusCode, Json<Value>) {
    let models = server.models().unwrap_or_default();
    let (code, status) = readiness(&server);
    (code, Json(json!({"status": status, "model": models.first().map(|model| &model.id)})))
}

/// The scheduler's counters
#[utoipa::path(get, path = "/v1/stats", tag = "Health", responses((status = OK)))]
async fn stats(server: Server) -> Result<Json<Value>> {
    Ok(Json(engine_stats(server.engine()?)))
}

pub(crate) fn readiness(server: &Server) -> (StatusCode, &'static str) {
    if let Some(failure) = failure(server) {
        return (StatusCode::SERVICE_UNAVAILABLE, failure);
    }
    match server.engine() {
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "starting"),
        Ok(_) if server.leaving.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        Ok(_) => (StatusCode::OK, "ok"),
    }
}

fn placement((kind, id, placement): &(ModelKind, String, Placement)) -> Value {
    json!({"model": id, "kind": kind.name(), "device": placement.device.name(), "kernels": placement.kernels, "fallback": placement.fallback})
}

fn engine_stats(engine: &Engine) -> Value {
    let stats = engine.stats();
    let now = engine.occupancy();
    let limits = engine.limits();
    let mut scheduler = json!({
        "active_sessions": now.active,
        "max_sessions": limits.max_streams,
        "max_batch_size": limits.max_batch,
        "ttfb_priority_tokens": limits.priority_steps,
        "queued": now.queued,
        "parked": now.parked,
        "load": now.load,
    });
    outcomes(&stats).into_iter().for_each(|(outcome, count)| scheduler[outcome] = count.into());
    let mut all = scheduler.clone();
    all["scheduler"] = scheduler;
    all["kv_cache"] = json!({"used_bytes": stats.kv.used, "total_bytes": stats.kv.total});
    all["total_batches"] = stats.batches.into();
    all["total_tokens"] = stats.advances.into();
    all["total_audio_chunks"] = stats.audio_chunks.into();
    all
}

pub(super) fn outcomes(stats: &Stats) -> [(&'static str, u64); 4] {
    let Stats { completed, cancelled, refused, failed, .. } = *stats;
    [("completed", completed), ("cancelled", cancelled), ("refused", refused), ("failed", failed)]
}

fn request_stats(engine: &Engine) -> Value {
    let stats = engine.stats();
    let now = engine.occupancy();
    json!({
        "active_requests": now.active + now.queued + now.parked,
        "total_requests": stats.completed + stats.cancelled + stats.refused + stats.failed,
        "avg_latency_s": stats.latency_seconds / stats.completed.max(1) as f64,
        "total_audio_seconds": stats.audio_seconds,
    })
}
