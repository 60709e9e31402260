//! Prompts in Llama 3's real vocabulary.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::llm::llama::{SETTINGS, VOCABULARY};
use crate::source::files::read_json;
use crate::testing::official;
use crate::tokenizer::{Tokenizer, Words};

#[derive(Deserialize)]
struct Prompt {
    voice: String,
    text: String,
    ids: Vec<u32>,
}

/// The small model, with a `tokenizer.json` of Meta's words and Orpheus's markers.
fn model() -> Model {
    let usual = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/llama3-vocabulary");
    let ranks = fs::read_to_string(std::env::var_os("LLAMA3_VOCABULARY").map_or_else(usual, PathBuf::from));
    let ranks = ranks.expect("the test needs Llama 3's vocabulary: run `make test`");
    let (Tokenizer::Bpe(words), 128_000) = Tokenizer::from_ranks(&ranks, Words::Llama3).unwrap() else {
        panic!("it is not Llama 3's vocabulary")
    };
    let mut vocabulary = serde_json::to_value(&*words).unwrap();
    let controls = load::official_controls().controls.into_iter();
    vocabulary["added_tokens"] =
        controls.map(|(content, id)| json!({"id": id, "content": content})).collect();
    let mut config: Value = read_json(&testdata().join(SETTINGS)).unwrap();
    config["vocab_size"] = 156_940.into();

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(VOCABULARY), vocabulary.to_string()).unwrap();
    fs::write(folder.path().join(SETTINGS), config.to_string()).unwrap();
    load(folder.path(), &LoadOptions { random_weights: true, max_streams: 1, ..LoadOptions::default() })
}

#[test]
#[ignore = "needs VOXHALL_TEST_DATA"]
fn prompts_have_the_golden_tokens_and_those_of_metas_tokenizer() {
    let golden: Value = official("orpheus-3b").json("golden_tokens.json").unwrap();
    let golden = Prompt::deserialize(&golden["prompt"]).unwrap();
    let model = model();
    let turn = |prompt: &Prompt| {
        let mut options = Request::new(prompt.text.clone()).options(0, None);
        options.unlisted_voice = Some(prompt.voice.clone());
        model.prepare(&prompt.text, &options).unwrap().remove(0).script.turn
    };
    assert_eq!(turn(&golden), golden.ids);

    let start = &golden.ids[..2];
    let end = &golden.ids[golden.ids.len() - 4..];
    for line in fs::read_to_string(testdata().join("llama3.jsonl")).unwrap().lines() {
        let prompt: Prompt = serde_json::from_str(line).unwrap();
        assert_eq!(turn(&prompt), [start, &prompt.ids, end].concat(), "{}", prompt.text);
    }
}
