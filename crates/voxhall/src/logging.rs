//! The log, on standard error, as text or as JSON.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// The settings file may choose the format, and reading it can give warnings.
static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(clap::ValueEnum, Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

pub fn start() {
    let filter = EnvFilter::try_from_env("VOXHALL_LOG").unwrap_or_else(|_| "warn,voxhall=info".into());
    // These would log what callers send.
    let silenced = ["symphonia=off", "tungstenite=off"].into_iter().flat_map(str::parse);
    let filter = silenced.fold(filter, EnvFilter::add_directive);
    let text = fmt::layer().with_target(false).with_ansi(io::stderr().is_terminal()).with_writer(io::stderr);
    let json = fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_target(false)
        .with_writer(io::stderr);
    let (text, json) = (
        text.with_filter(dynamic_filter_fn(|_, _| !is_json())),
        json.with_filter(dynamic_filter_fn(|_, _| is_json())),
    );
    tracing_subscriber::registry().with(filter).with(text).with(json).init();
}

pub fn set_format(format: Option<Format>) {
    IS_JSON.store(format == Some(Format::Json), Ordering::Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// A panic's own message may quote a caller's text.
pub fn keep_panics_short() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            place = panic.location().map(tracing::field::display),
            "a bug was met; please report it"
        );
    }));
}
