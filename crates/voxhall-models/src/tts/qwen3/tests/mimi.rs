//! The codec's encoder on the real weights of Mimi, which has the same settings, against transformers.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use voxhall_nn::read_back;
use voxhall_nn::weights::{Listing, Manifest};

use super::*;
use crate::tts::qwen3::encoder::Encoder;

const REPO: &str = "kyutai/mimi";
/// Two codes are tied if their squared distances differ by less than this part of the smaller.
const TIE: f32 = 1e-4;

#[derive(Debug, Default)]
struct Tally {
    equal: usize,
    /// The margin of each.
    ties: Vec<f32>,
    /// Codes later in a frame than a tie, which encode a different residual.
    after_ties: usize,
}

/// With Qwen3-TTS's own settings.
fn encoder() -> Encoder {
    let config = files::official_sizes("qwen3-tts").unwrap().codec.encoder;
    let mut wanted = Manifest::new(DType::F32);
    manifest::encoder(&config, &mut wanted);
    let rename = |name: &str| {
        (!name.starts_with("decoder") && !name.starts_with("upsample")).then(|| format!("encoder.{name}"))
    };
    let weights = Files::Hub(REPO.to_owned()).get(files::WEIGHTS).unwrap();
    let checkpoint = Listing::of_files(&[weights], rename).unwrap().check(&wanted).unwrap();
    Encoder::load(&checkpoint.root(Backend::fastest(), Precision::F32).at("encoder"), &config).unwrap()
}

/// Fails on any code that is neither transformers' nor tied with it.
fn compare(encoder: &Encoder, file: &Path) -> Tally {
    let golden: HashMap<String, Tensor> = candle_core::safetensors::load(file, &Device::Cpu).unwrap();
    let [samples, margins] = ["samples", "margins"]
        .map(|name| read_back::<f32>(&golden[name].to_dtype(DType::F32).unwrap()).unwrap());
    let [codes, runners_up] = ["codes", "runners_up"]
        .map(|name| read_back::<u32>(&golden[name].to_dtype(DType::U32).unwrap()).unwrap());
    let found = crate::testing::encode(encoder, [samples]).remove(0);
    assert_eq!(found.len(), codes.len());

    let mut tally = Tally::default();
    for first in (0..codes.len()).step_by(CODEBOOKS) {
        // The first codebook has a quantiser of its own.
        for chain in [first..first + 1, first + 1..first + CODEBOOKS] {
            let at = chain.clone().find(|&at| found[at] != codes[at]).unwrap_or(chain.end);
            tally.equal += at - chain.start;
            if at < chain.end {
                let is_tie = found[at] == runners_up[at] && margins[at] < TIE;
                assert!(is_tie, "{}: code {at} differs, with a margin of {}", file.display(), margins[at]);
                tally.ties.push(margins[at]);
                tally.after_ties += chain.end - at - 1;
            }
        }
    }
    tally
}

#[test]
fn a_spoken_phrase_has_the_codes_that_transformers_gives() {
    let tally = compare(&encoder(), &testdata("mimi.safetensors"));
    assert!(tally.equal > 10 * CODEBOOKS, "{tally:?}");
}

#[test]
#[ignore = "run by `make parity-mimi`"]
fn recorded_speech_has_the_codes_that_transformers_gives() {
    let folder = PathBuf::from(std::env::var_os("VOXHALL_PARITY").unwrap());
    let mut clips: Vec<_> = folder.read_dir().unwrap().flatten().map(|entry| entry.path()).collect();
    clips.sort();
    assert!(!clips.is_empty());
    let encoder = encoder();
    for clip in clips {
        println!("{}: {:?}", clip.file_stem().unwrap().display(), compare(&encoder, &clip));
    }
}
