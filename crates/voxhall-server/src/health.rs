//! `/health`, in one object that has the keys of every replaced server.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use voxhall_engine::Engine;

use crate::Server;

pub(crate) fn routes() -> Router<Server> {
    Router::new().route("/health", get(health))
}

/// Reads counters only, so it answers at once however busy or stuck the engine is.
async fn health(State(server): State<Server>) -> (StatusCode, Json<Value>) {
    let engine = server.engine().ok();
    let (code, status) = match engine {
        None => (StatusCode::SERVICE_UNAVAILABLE, "starting"),
        Some(engine) if engine.is_stuck() => (StatusCode::SERVICE_UNAVAILABLE, "stuck"),
        Some(_) => (StatusCode::OK, "ok"),
    };
    let models = server.models().unwrap_or_default();
    let (engine_stats, cache_stats) = engine.map_or((json!({}), json!({})), statistics);
    let body = json!({
        "status": status,
        "model": models.first().map(|model| &model.id),
        "model_loaded": engine.is_some(),
        "gpu_available": false,
        "speakers_loaded": server.voices.count(&models),
        "engine_stats": engine_stats,
        "cache_stats": cache_stats,
    });
    (code, Json(body))
}

fn statistics(engine: &Engine) -> (Value, Value) {
    let stats = engine.stats();
    let engine_stats = json!({
        "active_sessions": stats.active,
        "max_sessions": engine.limits().max_streams,
        "queued": stats.queued,
        "load": stats.load,
        "completed": stats.completed,
        "cancelled": stats.cancelled,
        "refused": stats.refused,
        "failed": stats.failed,
    });
    let cache_stats = json!({
        "active_requests": stats.active + stats.queued,
        "total_requests": stats.completed + stats.cancelled + stats.refused + stats.failed,
        "avg_latency_s": stats.latency_seconds / stats.completed.max(1) as f64,
        "total_audio_seconds": stats.audio_seconds,
    });
    (engine_stats, cache_stats)
}
