//! The same stand-ins in a real engine, for what its threads and its registry add.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};

use super::Hardware;
use super::models::{FRAME, FRAMES_PER_WORD, Profile, TokenModel};
use super::tests::BY_FRAME;
use crate::api::{
    CodecInfo, Codes, Error, Limits, ModelKind, Reference, Request, Source, Spoken, Transcript,
    TranscriptionEvent, TranscriptionRequest, Word,
};
use crate::engine::Engine;
use crate::executor::Terms;
use crate::executor::worker_job::WAITING_PIECES;
use crate::model::{Codec, Coded, Coding, Cost, Device, Due, Fault, Model, Placement, Worker, WorkerLoader};

const WORD: usize = FRAMES_PER_WORD * FRAME;

/// Hears its own name and the number of samples, and a word that lasts them all, in one step.
struct Listener {
    name: &'static str,
    /// If there is one, a step says that it has begun, and then lasts until this is closed.
    gate: Option<(SyncSender<()>, Mutex<Receiver<()>>)>,
}

impl Worker for Listener {
    type Input = TranscriptionRequest;
    type Output = TranscriptionEvent;
    type Task = (Option<Transcript>, bool);

    fn prepare(&self, request: TranscriptionRequest) -> Result<Self::Task, Fault> {
        let seconds = request.samples.len() as f64 / f64::from(request.sample_rate);
        let words = vec![Word { text: String::new(), span: 0..0, time: 0.0..seconds }];
        let text = format!("{} {}", self.name, request.samples.len());
        Ok((Some(Transcript { text, words, ..Transcript::default() }), false))
    }

    fn poll(&self, (transcript, has_stepped): &mut Self::Task) -> Result<Due<TranscriptionEvent>, Fault> {
        Ok(match has_stepped {
            false => Due::Step { kind: 0, cost: Cost { shared: 0.0, own: 0.001 } },
            true => transcript.take().map(TranscriptionEvent::All).map_or(Due::Done, Due::Output),
        })
    }

    fn step(&self, _: u8, tasks: &mut [&mut Self::Task]) -> Result<(), Fault> {
        if let Some((begun, ended)) = &self.gate {
            _ = begun.try_send(());
            _ = ended.lock().unwrap().recv();
        }
        tasks.iter_mut().for_each(|task| task.1 = true);
        Ok(())
    }
}

fn listener(name: &'static str) -> Listener {
    Listener { name, gate: None }
}

fn speaker(index: usize, is_on_gpu: bool, hardware: &Arc<Hardware>) -> Model {
    Model::new(TokenModel::new(
        index,
        Profile { is_on_gpu, encoding_steps: 3, ..BY_FRAME },
        hardware,
        hardware,
    ))
}

fn say(engine: &Engine, request: Request) -> Result<Spoken, Error> {
    engine.speak(engine.validate(request)?)?.blocking_collect()
}

fn silence(samples: usize) -> TranscriptionRequest {
    TranscriptionRequest::new(vec![0.0; samples], TranscriptionRequest::RATE)
}

fn transcribe(engine: &Engine, request: TranscriptionRequest) -> Result<String, Error> {
    Ok(engine.transcribe(request)?.blocking_transcript()?.text)
}

#[test]
fn a_gpu_speaks_while_the_cpu_is_inside_a_step_and_waiting_input_is_bounded() {
    let (begun, has_begun) = mpsc::sync_channel(1);
    let (end, ended) = mpsc::sync_channel(0);
    let held = Listener { name: "held", gate: Some((begun, Mutex::new(ended))) };
    let models = vec![speaker(0, true, &Arc::default()), Model::recogniser("held", Device::CPU, held)];
    let engine = Engine::start(models, Limits::default()).unwrap();
    let (input, mut reply) = engine.transcribe_pieces(silence(0)).unwrap();
    has_begun.recv().unwrap();
    assert_eq!(say(&engine, "Go on".into()).unwrap().samples.len(), 2 * WORD);

    (1..=WAITING_PIECES).for_each(|samples| input.push(vec![0.0; samples]).unwrap());
    assert_eq!(input.push(Vec::new()), Err(Error::Busy));
    assert!(matches!(input.push(vec![0.0; 61 * 16_000]), Err(Error::Invalid { .. })));
    drop((input, end));
    for samples in 0..=WAITING_PIECES {
        let event = reply.blocking_next().unwrap();
        assert!(
            matches!(event, Some(TranscriptionEvent::All(heard)) if heard.text == format!("held {samples}"))
        );
    }
    assert!(reply.blocking_next().unwrap().is_none());
}

#[test]
fn one_request_is_encoded_spoken_and_aligned_across_devices() {
    let hardware = Arc::default();
    let aligner = Model::aligner("aligner", Device::CPU, listener("aligner"));
    let models = vec![speaker(0, true, &hardware), speaker(1, false, &hardware), aligner];
    let engine = Engine::start(models, Limits::default()).unwrap();
    let mut request = Request::new("Go <voice name='model 1'>on</voice> again");
    request.reference = Some(Reference::new(Source::Embedding(vec![1.0])));
    request.timestamps = true;
    let spoken = say(&engine, request).unwrap();
    assert_eq!(spoken.samples.len(), 3 * WORD);
    let ends: Vec<_> = spoken.words.iter().map(|word| (word.time.end * 1000.0).round() as usize).collect();
    assert_eq!(ends, [WORD, 2 * WORD, 3 * WORD]);
}

#[test]
fn models_come_and_go_and_a_request_keeps_the_one_that_it_chose() {
    let engine = Engine::start(Vec::new(), Limits::default()).unwrap();
    assert!(matches!(say(&engine, "Go".into()), Err(Error::Unsupported(_))));
    let first = Arc::default();
    engine.register(speaker(0, true, &first)).unwrap();
    engine.register(speaker(1, false, &Arc::default())).unwrap();
    assert!(matches!(engine.register(speaker(1, false, &Arc::default())), Err(Error::Invalid { .. })));

    let chosen = engine.validate("Go on".into()).unwrap();
    assert_eq!(
        [ModelKind::Chat, ModelKind::Speech].map(|kind| engine.remove(kind, "model 0")),
        [false, true]
    );
    let named = Request { model: Some("model 0".into()), ..Request::new("Go") };
    assert!(matches!(say(&engine, named), Err(Error::UnknownModel(_))));
    assert_eq!(engine.speak(chosen).unwrap().blocking_collect().unwrap().samples.len(), 2 * WORD);
    assert!(!first.batches.lock().unwrap().is_empty());

    say(&engine, "Go".into()).unwrap();
    let by_model: Vec<_> =
        engine.stats_by_model().into_iter().map(|(id, stats)| (id, stats.completed)).collect();
    assert_eq!((by_model, engine.stats().completed), (vec![("model 1".to_owned(), 1)], 2));
}

#[test]
fn work_goes_to_the_replica_on_the_least_loaded_card() {
    let cards = [(); 2].map(|()| Arc::<Hardware>::default());
    let copy = |card: usize| {
        Model::new(TokenModel::new(0, BY_FRAME, &cards[card], &cards[card]).on(&format!("gpu:{card}")))
    };
    let (begun, has_begun) = mpsc::sync_channel(1);
    let (end, ended) = mpsc::sync_channel(0);
    let held = Listener { name: "first", gate: Some((begun, Mutex::new(ended))) };
    let recogniser = Model::recogniser("ears", Device::named("gpu:0"), held).with_replica(Model::recogniser(
        "ears",
        Device::named("gpu:1"),
        listener("second"),
    ));
    let engine = Engine::start(vec![recogniser], Limits::default()).unwrap();
    assert!(matches!(engine.register(copy(0).with_replica(copy(0))), Err(Error::Invalid { .. })));
    engine.register(copy(0).with_replica(copy(1))).unwrap();
    let devices: Vec<_> = engine.placements().into_iter().map(|(_, _, placement)| placement.device).collect();
    assert_eq!(devices, ["gpu:0", "gpu:1", "gpu:0", "gpu:1"].map(Device::named));

    // This stays inside a step of the first card.
    let waiting = engine.transcribe(silence(1)).unwrap();
    has_begun.recv().unwrap();
    let take_steps =
        || cards.each_ref().map(|card| !std::mem::take(&mut *card.batches.lock().unwrap()).is_empty());
    let wait_until_idle = || {
        while engine.executors.least_loaded([&devices[0], &devices[1]].into_iter()) == 0 {
            std::thread::yield_now();
        }
    };
    assert_eq!(transcribe(&engine, silence(2)).unwrap(), "second 2");
    wait_until_idle();
    assert_eq!(say(&engine, "Go <voice name='model 0'>on</voice>".into()).unwrap().samples.len(), 2 * WORD);
    assert_eq!(take_steps(), [false, true]);
    drop(end);
    assert_eq!(waiting.blocking_transcript().unwrap().text, "first 1");

    assert_eq!((engine.models().len(), engine.warm_up().unwrap().len()), (1, 1));
    assert_eq!(take_steps(), [true, true]);
}

#[test]
fn a_removed_model_is_freed() {
    let hardware = Arc::default();
    let engine = Engine::start(
        vec![speaker(0, false, &hardware), speaker(1, false, &Arc::default())],
        Limits::default(),
    )
    .unwrap();
    let _other = engine.validate(Request { model: Some("model 1".into()), ..Request::new("Go") }).unwrap();
    assert!(Arc::strong_count(&hardware) > 1 && engine.remove(ModelKind::Speech, "model 0"));
    assert_eq!(Arc::strong_count(&hardware), 1);
}

#[test]
fn the_latest_recogniser_is_used_and_one_that_failed_to_load_is_tried_again() {
    let attempts = Mutex::new(0..);
    let load = move || match attempts.lock().unwrap().next() {
        Some(1) => Ok(listener("lazy")),
        _ => Err("no disk".into()),
    };
    let lazy = Model::recogniser("lazy", Device::CPU, WorkerLoader::on_demand(load));
    let engine = Engine::start(vec![lazy], Limits::default()).unwrap();
    assert_eq!(transcribe(&engine, silence(1)), Err(Error::Model("no disk".into())));
    assert_eq!(transcribe(&engine, silence(1)).unwrap(), "lazy 1");

    engine.register(Model::recogniser("later", Device::named("gpu"), listener("later"))).unwrap();
    engine.register(Model::aligner("aligner", Device::CPU, listener("aligner"))).unwrap();
    let known = TranscriptionRequest { known_text: Some("Go".into()), ..silence(1) };
    assert_eq!(
        [silence(1), known].map(|request| transcribe(&engine, request).unwrap()),
        ["later 1", "aligner 1"]
    );
    engine.remove(ModelKind::Recogniser, "later");
    assert_eq!(transcribe(&engine, silence(1)).unwrap(), "lazy 1");
}

/// Has found no room on its GPU.
struct Displaced<W>(W);

impl<W: Worker> Worker for Displaced<W> {
    type Input = W::Input;
    type Output = W::Output;
    type Task = W::Task;

    fn placement(&self) -> Option<Placement> {
        Some(Placement::default())
    }

    fn prepare(&self, input: W::Input) -> Result<Self::Task, Fault> {
        self.0.prepare(input)
    }

    fn poll(&self, task: &mut Self::Task) -> Result<Due<W::Output>, Fault> {
        self.0.poll(task)
    }

    fn step(&self, kind: u8, tasks: &mut [&mut Self::Task]) -> Result<(), Fault> {
        self.0.step(kind, tasks)
    }
}

#[test]
fn a_worker_that_loaded_on_the_cpu_instead_steps_there() {
    let threads = Arc::new(Mutex::new(Vec::new()));
    let info = CodecInfo { sample_rate: 24_000, frame: 1, codebooks: vec![1] };
    let codec = Codec::new(info, Displaced(Witness(threads.clone())));
    let engine =
        Engine::start(vec![speaker(0, true, &Arc::default()).with_codec(codec)], Limits::default()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(engine.codec(None).unwrap().decode(Codes { codebooks: 1, values: vec![0] })).unwrap();
    assert!(threads.lock().unwrap()[0].starts_with("voxhall-cpu-"));
}

#[test]
fn a_replica_that_fell_back_to_the_cpu_is_left_out_while_a_gpu_has_one() {
    let displaced = Model::recogniser("ears", Device::named("gpu:0"), Displaced(listener("cpu")));
    let model = displaced.with_replica(Model::recogniser("ears", Device::named("gpu:1"), listener("gpu")));
    let engine = Engine::start(vec![model], Limits::default()).unwrap();
    // Only its first use shows where it is.
    assert_eq!(transcribe(&engine, silence(1)).unwrap(), "cpu 1");
    let replies: Vec<_> = (0..8).map(|_| engine.transcribe(silence(1)).unwrap()).collect();
    for reply in replies {
        assert_eq!(reply.blocking_transcript().unwrap().text, "gpu 1");
    }
}

#[test]
fn jobs_that_await_their_input_weigh_on_a_card_but_leave_it_room() {
    let (begun, has_begun) = mpsc::sync_channel(1);
    let (end, ended) = mpsc::sync_channel(0);
    let held = Listener { name: "held", gate: Some((begun, Mutex::new(ended))) };
    let cards = ["gpu:0", "gpu:1"].map(Device::named);
    let models = vec![
        Model::recogniser("held", cards[0].clone(), held),
        Model::aligner("idle", cards[1].clone(), listener("idle")),
    ];
    let engine = Engine::start(models, Limits { max_streams: 2, ..Limits::default() }).unwrap();
    let _active = engine.transcribe(silence(1)).unwrap();
    has_begun.recv().unwrap();
    let _behind_it = engine.transcribe(silence(1)).unwrap();

    let aligner = engine.registry.transcriber(true, &[]).unwrap();
    let _parked = [(); 4].map(|()| aligner.open(Terms::default()));
    // Until its executor has counted them, they might want slots.
    while !engine.executors.has_room(&cards[1]) {
        std::thread::yield_now();
    }
    assert_eq!(engine.executors.least_loaded(cards.iter()), 0);
    drop(end);
}

#[test]
fn dropping_the_engine_fails_the_work_that_waits() {
    let engine = Engine::start(vec![speaker(0, true, &Arc::default())], Limits::default()).unwrap();
    let (mut speech, _dictation) = engine.dictate(Request::default()).unwrap();
    drop(engine);
    assert_eq!(speech.blocking_next(), Err(Error::Unavailable));
}

/// A codec that notes the thread of each step.
struct Witness(Arc<Mutex<Vec<String>>>);

impl Worker for Witness {
    type Input = Coding;
    type Output = Coded;
    type Task = (Option<Coded>, bool);

    fn prepare(&self, coding: Coding) -> Result<Self::Task, Fault> {
        let output = match coding {
            Coding::Encode(_) => Coded::Codes(Codes { codebooks: 1, values: vec![0] }),
            Coding::Decode(_) => Coded::Samples(vec![0.0]),
        };
        Ok((Some(output), false))
    }

    fn poll(&self, (output, has_stepped): &mut Self::Task) -> Result<Due<Coded>, Fault> {
        Ok(match has_stepped {
            false => Due::Step { kind: 0, cost: Cost { shared: 0.0, own: 0.001 } },
            true => output.take().map_or(Due::Done, Due::Output),
        })
    }

    fn step(&self, _: u8, tasks: &mut [&mut Self::Task]) -> Result<(), Fault> {
        self.0.lock().unwrap().push(std::thread::current().name().unwrap().to_owned());
        tasks.iter_mut().for_each(|task| task.1 = true);
        Ok(())
    }
}

#[test]
fn a_gpus_codec_encodes_on_the_cpu_and_decodes_on_the_gpu() {
    let threads = Arc::new(Mutex::new(Vec::new()));
    let info = CodecInfo { sample_rate: 24_000, frame: 1, codebooks: vec![1] };
    let model = speaker(0, true, &Arc::default()).with_codec(Codec::new(info, Witness(threads.clone())));
    let engine = Engine::start(vec![model], Limits::default()).unwrap();
    let codec = engine.codec(None).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let codes = runtime.block_on(codec.encode(vec![0.0])).unwrap();
    runtime.block_on(codec.decode(codes)).unwrap();
    let on_cpu: Vec<_> =
        threads.lock().unwrap().iter().map(|name| name.starts_with("voxhall-cpu-")).collect();
    assert_eq!(on_cpu, [true, false]);
}
