//! The APIs that Voxhall answers. Each only translates.

mod archive;
mod body;
mod elevenlabs;
mod fish;
mod kokoro;
mod omni;
mod openai;
mod orpheus;
mod qwen3;
mod reply;
pub(crate) mod wyoming;

use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::middleware::from_fn;
pub(crate) use fish::error::shape_errors;

use crate::http::Routes;
use crate::options::Compat;
use crate::tasks::TranscriptCache;

pub(crate) fn routes() -> Routes {
    let dialects = [
        openai::routes(),
        omni::routes(),
        orpheus::routes(),
        qwen3::routes(),
        fish::routes(),
        elevenlabs::routes(),
        kokoro::routes(),
    ];
    let all = dialects.into_iter().fold(Routes::new(), Routes::merge);
    all.layer(from_fn(elevenlabs::answer_listings)).layer(Extension(Arc::<TranscriptCache>::default()))
}

/// Whether a request needs no API key.
pub(crate) fn is_open(request: &Request, compat: Compat) -> bool {
    openai::listings::is_open(request) || fish::is_open(request, compat)
}
