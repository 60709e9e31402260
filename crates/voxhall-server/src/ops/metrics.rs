//! `/metrics`: a snapshot of the engine's counters, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use utoipa_axum::routes;
use voxhall_engine::{Engine, Histogram};

use crate::{Routes, Server};

/// By status.
#[derive(Default)]
pub(crate) struct Responses(Mutex<BTreeMap<u16, u64>>);

impl Responses {
    pub fn count(&self, status: StatusCode) {
        *self.0.lock().entry(status.as_u16()).or_default() += 1;
    }
}

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(metrics))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "Health", responses((status = OK, body = String)))]
pub(crate) async fn metrics(server: Server) -> impl IntoResponse {
    let (engine, mut page) = (server.engine().ok(), Page::default());
    let (stats, slots) = (
        engine.map(Engine::stats).unwrap_or_default(),
        engine.map_or(0, |engine| engine.limits().max_streams),
    );
    let occupancy = engine.map(Engine::occupancy).unwrap_or_default();
    page.histogram(
        "first_audio_seconds",
        "From a live request's arrival to its first audio.",
        &stats.first_audio,
    );
    page.histogram("gap_seconds", "How long listeners were left with nothing to play.", &stats.gaps);
    page.histogram(
        "queue_wait_seconds",
        "From a request's arrival until a model took it up.",
        &stats.queue_wait,
    );
    page.histogram("batch_size", "Streams in each step of a speech model.", &stats.batch_sizes);
    for (name, help, value) in [
        (
            "ready",
            "1 if requests should be sent here.",
            f64::from(crate::ops::health::readiness(&server).0.is_success()),
        ),
        ("slots", "The most requests worked on at once.", slots as f64),
        ("slots_used", "Requests being worked on.", occupancy.active as f64),
        ("queued", "Requests waiting for room.", occupancy.queued as f64),
        ("parked", "Requests waiting for their caller to send text or to read.", occupancy.parked as f64),
        ("load_ratio", "The share of the device that listeners need.", occupancy.load),
        (
            "slot_use_ratio",
            "Active and queued requests, as a share of what can be carried.",
            occupancy.fullness,
        ),
        ("kv_bytes", "The size of the KV pools.", stats.kv.total as f64),
        ("kv_used_bytes", "How much of the KV pools is leased.", stats.kv.used as f64),
        ("connections", "Open connections.", server.places.taken() as f64),
    ] {
        page.family(name, "gauge", help, [(String::new(), value)]);
    }
    page.family("audio_seconds_total", "counter", "Audio made.", [(String::new(), stats.audio_seconds)]);
    let outcomes = [
        ("completed", stats.completed),
        ("cancelled", stats.cancelled),
        ("refused", stats.refused),
        ("failed", stats.failed),
    ];
    let outcomes = outcomes.map(|(outcome, count)| (format!("{{outcome=\"{outcome}\"}}"), count));
    page.family("requests_total", "counter", "Speech requests that reached the engine.", outcomes);
    let codes: Vec<_> = server
        .responses
        .0
        .lock()
        .iter()
        .map(|(code, &count)| (format!("{{code=\"{code}\"}}"), count))
        .collect();
    page.family("http_responses_total", "counter", "HTTP replies, apart from those to probes.", codes);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0)
}

#[derive(Default)]
struct Page(String);

impl Page {
    /// Each sample is what follows the name, and a value.
    fn family(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, impl Display)>,
    ) {
        self.0 += &format!("# HELP voxhall_{name} {help}\n# TYPE voxhall_{name} {kind}\n");
        self.0.extend(samples.into_iter().map(|(rest, value)| format!("voxhall_{name}{rest} {value}\n")));
    }

    fn histogram<const KIND: bool>(&mut self, name: &str, help: &str, histogram: &Histogram<KIND>) {
        let bucket = |(bound, count): (f64, u64)| {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
            (format!("_bucket{{le=\"{bound}\"}}"), count as f64)
        };
        let totals = [("_sum".to_owned(), histogram.sum), ("_count".to_owned(), histogram.count() as f64)];
        self.family(name, "histogram", help, histogram.buckets().map(bucket).chain(totals));
    }
}
