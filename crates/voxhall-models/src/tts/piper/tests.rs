//! Parity with ONNX Runtime, from the files that `tools/goldens/piper.py` writes.

use std::path::PathBuf;

use rten_onnx::onnx::ModelProto;
use serde::Deserialize;
use voxhall_audio::agreement;

use super::*;

const SMALL: &[u8] = include_bytes!("../../../testdata/small.onnx");

#[derive(Deserialize)]
struct Golden {
    voice: String,
    ids: Vec<u32>,
    speaker: usize,
    scales: Inference,
    length: usize,
    stride: usize,
    samples: Vec<f32>,
}

impl Golden {
    fn of(voice: &str) -> Vec<Self> {
        let all = include_str!("../../../testdata/onnxruntime.jsonl")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap());
        let goldens: Vec<Self> = all.filter(|golden: &Self| golden.voice == voice).collect();
        assert_eq!(goldens.len(), 2);
        goldens
    }

    fn take(&self) -> Take {
        Take { speaker: self.speaker, scales: self.scales, speed: 1.0, noise: Noise::new(0) }
    }

    /// In decibels. Audio of another length does not agree at all.
    fn agreement(&self, vits: &Vits) -> f64 {
        let audio = vits.speak(&self.ids, self.take()).unwrap();
        let kept: Vec<_> = audio.iter().copied().step_by(self.stride).collect();
        if audio.len() == self.length { agreement(&kept, &self.samples) } else { 0.0 }
    }
}

fn small(backend: Backend, change: impl FnOnce(&mut ModelProto)) -> Result<Vits> {
    let mut model = ModelProto::parse_buf(SMALL).unwrap();
    change(&mut model);
    Vits::load(&Source { onnx: OnnxWeights::new(model)?, backend, precision: Precision::F32 })
}

fn published(voice: &str, backend: Backend, precision: Precision) -> Vits {
    Vits::load(&Source {
        precision,
        onnx: OnnxWeights::read(&crate::pull(voice, &Default::default()).unwrap()).unwrap(),
        backend,
    })
    .unwrap()
}

fn assert_parity(voice: &str, load: impl Fn(Backend) -> Vits) {
    for backend in Backend::available() {
        let vits = load(backend);
        for golden in Golden::of(voice) {
            let decibels = golden.agreement(&vits);
            println!("{voice}, {}, noise {}: {decibels:.0} dB", backend.name(), golden.scales.noise_scale);
            assert!(decibels > 60.0);
        }
    }
}

#[test]
fn a_medium_voice_matches_onnx_runtime() {
    assert_parity(crate::DEFAULT_MODEL, |backend| published(crate::DEFAULT_MODEL, backend, Precision::F32));
}

#[test]
fn a_high_voice_matches_onnx_runtime() {
    assert_parity("en_GB-cori-high", |backend| published("en_GB-cori-high", backend, Precision::F32));
}

#[test]
fn sixteen_bit_integers_stay_within_40_decibels() {
    for voice in [crate::DEFAULT_MODEL, "en_GB-cori-high"] {
        let vits = published(voice, Backend::fastest(), Precision::Int8);
        let decibels: Vec<_> = Golden::of(voice).iter().map(|golden| golden.agreement(&vits)).collect();
        println!("{voice}: {decibels:.0?} dB");
        assert!(decibels.iter().all(|&decibels| decibels > 40.0));
    }
}

#[test]
fn a_multi_speaker_voice_matches_onnx_runtime() {
    assert_parity("small", |backend| small(backend, |_| ()).unwrap());
}

#[test]
fn parity_fails_if_any_part_of_the_model_is_wrong() {
    let golden = Golden::of("small").remove(1);
    for name in [
        "enc_p.encoder.attn_layers.1.emb_rel_v",
        "dp.cond.bias",
        "dp.flows.5.proj.weight",
        "flow.flows.2.enc.cond_layer.bias",
        "flow.flows.6.post.bias",
        "dec.cond.weight",
        "dec.resblocks.4.convs.1.weight",
    ] {
        let vits = small(Backend::fastest(), |model| {
            let tensors = &mut model.graph.as_mut().unwrap().initializer;
            let tensor = tensors.iter_mut().find(|tensor| tensor.name.as_deref() == Some(name)).unwrap();
            tensor.raw_data.as_mut().unwrap().get_mut().fill(0);
        });
        assert!(golden.agreement(&vits.unwrap()) < 50.0, "{name}");
    }
}

#[test]
fn any_chunking_in_a_batch_equals_one_pass_alone() {
    let (vits, golden) = (
        published(crate::DEFAULT_MODEL, Backend::fastest(), Precision::Int8),
        Golden::of(crate::DEFAULT_MODEL).remove(1),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let readings = [(1, 1), (2, 7), (3, 60)].map(|(seed, longest_chunk)| {
        (&golden.ids[seed as usize..], Take { noise: Noise::new(seed), ..golden.take() }, longest_chunk)
    });
    let mut utterances = readings.map(|(ids, take, _)| vits.open(ids, take).unwrap());
    for utterance in &mut utterances {
        while vits.remaining(utterance).is_none() {
            vits.advance(utterance).unwrap();
        }
    }
    let mut audio = [(); 3].map(|()| Vec::new());
    while utterances.iter().any(|utterance| vits.remaining(utterance) > Some(0)) {
        let batch = utterances.iter_mut().zip(&readings).map(|(utterance, (_, _, longest))| {
            let samples =
                vits.remaining(utterance).unwrap().min(rng.usize(1..=*longest) * vits.decoder.hop());
            (utterance, samples)
        });
        let chunks = vits.render(batch.collect()).unwrap();
        audio.iter_mut().zip(chunks).for_each(|(audio, chunk)| audio.extend(chunk));
    }
    assert!(audio == readings.map(|(ids, take, _)| vits.speak(ids, take).unwrap()));
}

#[test]
fn length_follows_speed() {
    let (vits, golden) = (small(Backend::fastest(), |_| ()).unwrap(), Golden::of("small").remove(0));
    for speed in [0.25, 0.7, 1.5, 4.0] {
        let length = vits.speak(&golden.ids, Take { speed, ..golden.take() }).unwrap().len();
        assert!((length as f32 - golden.length as f32 / speed).abs() <= vits.decoder.hop() as f32);
    }
}

fn write_voice(folder: &Path, model: &[u8], config: &str) -> PathBuf {
    let path = folder.join("trio.onnx");
    std::fs::write(&path, model).unwrap();
    std::fs::write(folder.join("trio.onnx.json"), config).unwrap();
    path
}

const CONFIG: &str = r#"{"audio": {"sample_rate": 16000}, "phoneme_type": "text",
    "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [3]},
    "speaker_id_map": {"Ada": 2, "Bo": 0}, "default_speaker_id": 2}"#;

#[test]
fn a_folder_loads_with_its_speakers_as_voices() {
    let folder = tempfile::tempdir().unwrap();
    write_voice(folder.path(), SMALL, &format!("\u{feff}{CONFIG}"));
    let model = crate::load(folder.path().to_str().unwrap(), &Default::default()).unwrap();
    let info = voxhall_engine::Engine::start(vec![model], Default::default()).unwrap().models().remove(0);
    assert_eq!((info.id.as_str(), info.sample_rate, info.frame), ("trio", 16_000, 32));
    assert_eq!((info.voices.join(" ").as_str(), info.default_voice), ("Bo 1 Ada", 2));
}

#[test]
fn damaged_files_are_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    for (model, config, cause) in [
        (&SMALL[..SMALL.len() / 2], CONFIG, "not a whole ONNX file"),
        (&b"version https://git-lfs.github.com/spec/v1\n"[..], CONFIG, "ONNX"),
        (&[][..], CONFIG, "not an ONNX model"),
        // A name that claims to be 2^62 bytes long.
        (b"\x12\x80\x80\x80\x80\x80\x80\x80\x80\x40a", CONFIG, "not a whole ONNX file"),
        (SMALL, "{}", "missing field `audio`"),
        (SMALL, &CONFIG.replace("[3]", "[12]"), "beyond the model's 12 symbols"),
    ] {
        let error =
            Piper::load(&write_voice(folder.path(), model, config), Backend::fastest(), Precision::F32)
                .err()
                .unwrap();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}
