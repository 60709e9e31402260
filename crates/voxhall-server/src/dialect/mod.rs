//! The APIs that Voxhall answers. Each only translates.

mod fish;
mod fish_asr;
mod fish_chat;
mod fish_codec;
mod fish_live;
mod fish_references;
mod listings;
mod omni;
mod openai;
mod orpheus;
mod qwen3;
mod transcriptions;
mod uploads;
pub(crate) mod wyoming;

pub(crate) use fish::is_fish_route;

use crate::Routes;

pub(crate) fn routes() -> Routes {
    let dialects = [
        openai::routes(),
        transcriptions::routes(),
        listings::routes(),
        uploads::routes(),
        omni::routes(),
        orpheus::routes(),
        qwen3::routes(),
        fish::routes(),
        fish_live::routes(),
        fish_references::routes(),
    ];
    dialects.into_iter().fold(Routes::new(), Routes::merge)
}
