//! `voxhall serve`.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use voxhall_engine::model::KnownModel;
use voxhall_engine::{Delivery, Engine, Error, ModelKind, Request};
use voxhall_server::Server;
use voxhall_voices::{Cloning, Voices};

use crate::announce::Announcement;
use crate::settings::Settings;
use crate::{logging, startup};

const USUAL_QUOTA_MIB: u32 = 512;
const USUAL_DRAIN_SECONDS: u32 = 30;
const COLLECTION_INTERVAL: Duration = Duration::from_secs(1);
/// The usual limit of 1024 is less than the connections that are allowed.
const WANTED_FILES: u64 = 1 << 16;
/// Cloned voices that are encoded before the server is ready. Any others are encoded when first used.
const VOICES_ENCODED_AT_START: usize = 16;

pub fn run(settings: Settings) -> Result<()> {
    logging::set_format(settings.log_format);
    let (settings, runtime) = (settings.complete()?, startup::runtime()?);
    logging::set_format(settings.log_format);
    logging::keep_panics_short();
    drop(rlimit::increase_nofile_limit(WANTED_FILES));
    let result = runtime.block_on(serve(settings));
    // A download in progress cannot be interrupted, and must not delay the exit.
    runtime.shutdown_background();
    result
}

async fn serve(settings: Settings) -> Result<()> {
    let ((host, port), voices) = (
        settings.address(),
        Arc::new(settings.sources.open_with_quota(settings.voice_quota.unwrap_or(USUAL_QUOTA_MIB))?),
    );
    let bind = async |port: u16, flag: &str| {
        let listener = TcpListener::bind((host, port)).await;
        listener.with_context(|| format!("cannot listen on {host}:{port}; choose another {flag} or --host"))
    };
    let (options, listener) = (settings.options()?, bind(port, "--port").await?);
    let (address, has_keys) = (listener.local_addr()?, !options.api_keys.is_empty());
    if !has_keys && !address.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "there is no --api-key, so anyone who can reach {address} can use this server and its voices"
        );
    }
    let (server, (stop, stopped)) = (Server::new(voices.clone(), options), oneshot::channel::<()>());
    let serving = tokio::spawn(server.clone().run(listener, async { drop(stopped.await) }));
    let mut wyoming_address = None;
    if let Some(port) = settings.wyoming_port {
        let listener = bind(port, "--wyoming-port").await?;
        let address = wyoming_address.insert(listener.local_addr()?);
        tracing::info!("serving Wyoming on tcp://{address}");
        if has_keys {
            tracing::warn!("Wyoming has no API keys, so anyone who can reach its port can use it");
        }
        tokio::spawn(server.clone().run_wyoming(listener));
    }
    if let Some(port) = settings.metrics_port {
        let listener = bind(port, "--metrics-port").await?;
        tracing::info!("serving metrics on http://{}", listener.local_addr()?);
        tokio::spawn(server.clone().run_probes(listener));
    }
    tokio::spawn(return_freed_memory());
    tracing::info!("listening on http://{address}");

    let seconds = |seconds: u32| Duration::from_secs(seconds.into());
    let delay = seconds(settings.drain_delay.unwrap_or(0));
    let (timeout, leaving) = (seconds(settings.drain_timeout.unwrap_or(USUAL_DRAIN_SECONDS)), server.clone());
    let loading = tokio::task::spawn_blocking(move || {
        let limits = settings.limits();
        let engine = settings.loading.engine_of_named(&settings.model, limits)?;
        if let Some(name) = settings.own_chat_model() {
            engine.register(voxhall_models::load_as(
                ModelKind::Chat,
                name,
                &settings.loading.options(&limits)?,
            )?)?;
            // The agent's codec and that of Fish Speech 1.5 have the same tensors, so loading cannot tell.
            let has_codec = engine.codec(None).is_ok_and(|codec| codec.model().is_none());
            let is_shared = has_codec && settings.loading.codec.is_some() && !settings.model.is_empty();
            ensure!(
                !is_shared,
                "--codec cannot serve both {name} and a --model; put each codec in its model's folder"
            );
        }
        let runtime = tokio::runtime::Handle::current();
        let on_disk =
            settings.offers_disk().then(|| voxhall_models::models_on_disk(&settings.loading.sources()));
        runtime.block_on(check_presets(&engine, &voices, &on_disk.unwrap_or_default()))?;
        if let Some(store) = voices.store().filter(|_| engine.models().iter().any(|model| model.clones))
            && let Err(error) = runtime.block_on(store.check_writable())
        {
            tracing::warn!("voices cannot be added, and --data-dir names another place for them: {error}");
        }
        let cloned = runtime.block_on(encode_voices(&engine, &voices))?;
        let banner = banner(address, &engine, &engine.warm_up()?, cloned);
        server.set_engine(engine);
        if logging::is_json() {
            tracing::info!("ready");
        } else {
            // A closed standard output is no reason to stop serving.
            drop(std::io::stdout().write_all(banner.as_bytes()));
        }
        anyhow::Ok(())
    });
    let failure = async {
        loading.await??;
        // Only now can a client that finds the port be told what it offers.
        let _announcement = wyoming_address.map(|address| {
            Announcement::of_wyoming(address)
                .inspect_err(|error| tracing::warn!("Wyoming cannot be announced: {error:#}"))
        });
        std::future::pending::<Result<()>>().await
    };
    tokio::select! {
        failed = failure => failed?,
        signalled = stop_signal() => signalled?,
    }

    tracing::info!("stopping, once the replies in progress have ended");
    leaving.leave();
    let drain = async {
        tokio::time::sleep(delay).await;
        drop(stop);
        if tokio::time::timeout(timeout, serving).await.is_err() {
            tracing::warn!("some replies were cut off, since they outlasted --drain-timeout");
        }
    };
    tokio::select! {
        () = drain => Ok(()),
        signalled_again = stop_signal() => Ok(signalled_again?),
    }
}

/// A preset's speaker may be stored later, or belong to a key. Any other fault would fail every request for it.
async fn check_presets(engine: &Engine, voices: &Voices, on_disk: &[KnownModel]) -> Result<()> {
    let models = engine.models();
    for name in voices.preset_names().filter(|_| !models.is_empty()) {
        let mut request = Request::default();
        request.voice = Some(name.to_owned());
        if let Err(error) = voices.resolve(&mut request, Cloning::default(), &models).await {
            if !on_disk.iter().any(|model| model.has_voice(voices.speaker_of(name))) {
                tracing::warn!("the preset {name:?} cannot be used yet: {error}");
            }
            continue;
        }
        match engine.validate(request) {
            Err(error @ Error::Invalid { field: "language" | "instructions", .. }) => {
                return Err(error).with_context(|| format!("the preset {name:?} in --voices is wrong"));
            }
            Err(error) => tracing::warn!("the preset {name:?} cannot be used yet: {error}"),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Says a word in each of the first cloned voices, and returns how many there are in all.
async fn encode_voices(engine: &Engine, voices: &Voices) -> Result<usize> {
    let models = engine.models();
    let names = voices.cloned_names(&models).await?;
    for name in names.iter().take(VOICES_ENCODED_AT_START) {
        let mut request = Request::new("A");
        (request.voice, request.delivery, request.sampling.max_tokens) =
            (Some(name.clone()), Delivery::Whole, Some(1));
        let encode = async {
            voices.resolve(&mut request, Cloning::default(), &models).await?;
            match engine.speak(engine.validate(request)?)?.next().await {
                Ok(_) | Err(Error::Truncated) => anyhow::Ok(()),
                Err(error) => Err(error.into()),
            }
        };
        encode.await.unwrap_or_else(|error| tracing::warn!("the voice {name:?} cannot be used: {error:#}"));
    }
    Ok(names.len())
}

/// The allocator gives memory back only while it is being called, so an idle server would keep its peak.
async fn return_freed_memory() {
    loop {
        tokio::time::sleep(COLLECTION_INTERVAL).await;
        drop(tokio::task::spawn_blocking(|| mimalloc::collect(false)).await);
    }
}

async fn stop_signal() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            interrupted = tokio::signal::ctrl_c() => interrupted,
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}

fn banner(mut address: SocketAddr, engine: &Engine, speeds: &[f64], cloned: usize) -> String {
    let mut lines = vec![
        format!("Voxhall {} is ready", env!("CARGO_PKG_VERSION")),
        format!("  address  http://{address}"),
    ];
    for (model, &speed) in engine.models().iter().zip(speeds) {
        let voices = match model.voices.len() + if model.clones { cloned } else { 0 } {
            1 => "1 voice".to_owned(),
            count => format!("{count} voices"),
        };
        lines.push(format!("  model    {} ({voices}, {speed:.1}x real time)", model.id));
        let places = engine
            .placements()
            .into_iter()
            .filter(|(kind, id, _)| *kind == ModelKind::Speech && *id == model.id);
        lines.extend(places.map(|(.., placement)| format!("  runs on  {placement}")));
        if model.voices.is_empty() && cloned == 0 {
            tracing::warn!(
                "{} has no voice of its own, so it will make one up for each request; see `voxhall voices add`",
                model.id
            );
        }
        if speed < 1.0 {
            tracing::warn!(
                "{} is slower than real time here, so its streams will have gaps; callers are batched for throughput instead",
                model.id
            );
        }
    }
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    lines.push("\nTry it:".to_owned());
    lines.push(format!(
        "  curl http://{address}/v1/audio/speech -d '{{\"input\": \"Hello from Voxhall.\"}}' -o hello.mp3\n"
    ));
    lines.join("\n")
}
