//! The APIs that Voxhall answers. Each only translates.

mod archive;
mod body;
mod fish;
mod omni;
mod openai;
mod orpheus;
mod qwen3;
mod reply;
pub(crate) mod wyoming;

use axum::extract::Request;
pub(crate) use fish::error::shape_errors;

use crate::http::Routes;
use crate::options::Compat;

pub(crate) fn routes() -> Routes {
    let dialects = [openai::routes(), omni::routes(), orpheus::routes(), qwen3::routes(), fish::routes()];
    dialects.into_iter().fold(Routes::new(), Routes::merge)
}

/// Whether a request needs no API key.
pub(crate) fn is_open(request: &Request, compat: Compat) -> bool {
    openai::listings::is_open(request) || fish::is_open(request, compat)
}
