//! Against the settings, tensor lists and vocabularies of the official checkpoints, and the forms of their files.

use std::collections::BTreeSet;

use serde_json::Value;
use tokenizers::models::bpe::BPE;
use voxhall_nn::weights::{Listing, Manifest};

use super::*;
use crate::llm::llama::Vocabulary;
use crate::source::files::Files;
use crate::testing::{listed_tensors, official, tensor_rows};
use crate::tokenizer::{Tokenizer, Words};
use crate::tts::fish::config::Config;
use crate::tts::fish::prompt::Framing;

/// A list of tensors, under the names that the loader gives them.
fn listed(files: &Files, file: &str, rename: fn(&str) -> Option<String>) -> BTreeSet<String> {
    let spell = |row: String| {
        row.replace("weight_g", "parametrizations.weight.original0")
            .replace("weight_v", "parametrizations.weight.original1")
    };
    let rename = |row: String| {
        row.split_once('\t').and_then(|(name, rest)| Some(format!("{}\t{rest}", rename(name)?)))
    };
    listed_tensors(files, file).into_iter().filter_map(rename).map(spell).collect()
}

fn config(files: &Files) -> Config {
    Config::from_json(&files.json(files::SETTINGS).unwrap()).unwrap()
}

fn ids(value: &Value) -> Vec<u32> {
    serde_json::from_value(value["ids"].clone()).unwrap()
}

fn tokens(framing: &Framing, rows: &[u32]) -> Vec<u32> {
    rows.iter().copied().step_by(framing.width()).collect()
}

#[test]
#[ignore = "needs VOXHALL_TEST_DATA"]
fn both_have_exactly_the_tensors_that_are_expected() {
    for (name, is_s2, codec) in [("fish-speech-1.5", false, "firefly"), ("fish-s2-pro", true, "codec")] {
        let files = official(name);
        let (built_in, design) = load::official(is_s2).unwrap();
        assert_eq!(format!("{built_in:?}"), format!("{:?}", config(&files)));
        assert_eq!(tensor_rows(&built_in.manifest()), listed(&files, "model.tensors.tsv", files::model_name));
        assert_eq!(
            tensor_rows(&design.manifest()),
            listed(&files, &format!("{codec}.tensors.tsv"), files::codec_name)
        );
    }
}

#[test]
#[ignore = "needs VOXHALL_TEST_DATA"]
fn so_does_the_gguf_file() {
    let files = official("fish-s2-pro");
    let (config, design) = load::official(true).unwrap();
    let row = |(name, shape): (&str, &[usize])| {
        format!("{name}\tF16\t{}", shape.iter().rev().map(usize::to_string).collect::<Vec<_>>().join("x"))
    };
    let (model, codec) = (config.manifest(), design.manifest().with_norms_folded());
    let rename = |name: &str| {
        if name.starts_with(files::GGUF_CODEC) { files::codec_name(name) } else { Some(name.to_owned()) }
    };
    assert_eq!(
        model.iter().chain(codec.iter()).map(row).collect::<BTreeSet<_>>(),
        listed(&files, "gguf.tensors.tsv", rename)
    );
}

#[test]
#[ignore = "needs VOXHALL_TEST_DATA"]
fn the_vocabulary_of_1_5_gives_the_golden_prompts() {
    let files = official("fish-speech-1.5");
    let framing = load::framing(&files.get(files::RANKS).unwrap(), &config(&files)).unwrap();
    assert_eq!(files.json::<Value>("special_tokens.json").unwrap()["<|semantic:0|>"], framing.first_frame);
    let goldens: Value = files.json("golden_prompts.json").unwrap();
    let (system, requests) = goldens["cases"].as_array().unwrap().split_last().unwrap();
    for case in requests {
        assert_eq!(
            tokens(&framing, &framing.request(case["parts"][1].as_str().unwrap()).unwrap()),
            ids(case)
        );
    }
    assert!(tokens(&framing, &framing.preamble(&[""]).unwrap().concat()).starts_with(&ids(system)));
}

/// Its own file is not at hand, but its words are Qwen2's.
#[test]
#[ignore = "needs VOXHALL_TEST_DATA"]
fn the_vocabulary_of_s2_gives_the_golden_prompt() {
    let files = official("fish-s2-pro");
    let qwen = official("qwen3-tts");
    let [words, merges] =
        ["vocab.json", "merges.txt"].map(|file| qwen.get(file).unwrap().display().to_string());
    let text = Tokenizer::new(BPE::from_file(&words, &merges).build().unwrap(), Words::Qwen2).unwrap();
    for line in std::fs::read_to_string(files.get("tokenizer_golden.tsv").unwrap()).unwrap().lines().skip(1) {
        let (words, wanted) = line.split_once('\t').unwrap();
        let wanted: Vec<u32> = wanted.split(',').map(|id| id.parse().unwrap()).collect();
        assert_eq!(text.encode(&words.replace("\\n", "\n")).unwrap(), wanted);
    }
    let controls = [("im_start", 151_644), ("im_end", 151_645), ("voice", 151_673), ("semantic:0", 151_678)];
    let controls = controls.map(|(name, id)| (format!("<|{name}|>"), id)).into();
    let framing = Framing::new(Vocabulary { text, controls }, &config(&files)).unwrap();
    let rows = [framing.preamble(&[]).unwrap().concat(), framing.request("Hello from Fish S2 Pro.").unwrap()]
        .concat();
    assert_eq!(tokens(&framing, &rows), ids(&files.json::<Value>("golden_prompts.json").unwrap()[0]));
}

#[test]
fn a_file_from_training_is_unwrapped() {
    let rename = |name: &str| files::codec_name(&name.replace(".a.", ".head."));
    let mut manifest = Manifest::new(candle_core::DType::F32);
    manifest.weight("head", &[2, 3]);
    let checkpoint = Listing::of_files(&[testdata("wrapped.pth")], rename).unwrap().check(&manifest).unwrap();
    let tensor = checkpoint.root(Backend::fastest(), Precision::F32).tensor("head.weight").unwrap();
    assert_eq!(voxhall_nn::read_back::<f32>(&tensor).unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn the_wrong_files_are_refused_with_the_cause() {
    let ([old, s2, agent], options) =
        (["1.5", "s2", "agent"].map(small_checkpoint), settings(Backend::fastest(), Precision::Int8));
    let refusal = |folder: &TempDir, options: &LoadOptions| {
        format!("{:#}", try_load(folder.path(), options).err().unwrap())
    };
    assert!(refusal(&agent, &options).contains("--chat-model"));
    assert!(
        format!("{:#}", load_agent(old.path().to_str().unwrap(), &options).err().unwrap())
            .contains("it is a --model")
    );
    let codec = Some(s2.path().join(files::DAC).display().to_string());
    assert!(
        refusal(&old, &LoadOptions { codec, ..options.clone() })
            .contains("head.conv_pre.conv.bias is missing")
    );
    let weights = std::fs::OpenOptions::new().write(true).open(old.path().join(files::PICKLE)).unwrap();
    weights.set_len(100_000).unwrap();
    assert!(refusal(&old, &options).contains("model.pth: the file is damaged or cut short"));
}
