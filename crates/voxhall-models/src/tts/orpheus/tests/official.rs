//! Against the settings, tensor lists and tokens of the official checkpoints.

use serde_json::Value;

use super::*;
use crate::llm::llama::Config;
use crate::testing::{listed_tensors, official, tensor_rows};

#[test]
#[ignore = "needs VOXHALL_TEST_DATA"]
fn both_have_exactly_the_tensors_that_are_expected() {
    let model = official("orpheus-3b");
    let codec = official("snac-24khz");
    let config = Config::from_json(model.json("config.json").unwrap()).unwrap();
    assert_eq!(format!("{:?}", config.shape), format!("{:?}", load::official_config().unwrap().shape));
    assert_eq!(tensor_rows(&config.manifest()), listed_tensors(&model, "tensors.tsv"));

    assert_eq!(snac::Config::read(&codec).unwrap(), snac::Config::official());
    assert_eq!(tensor_rows(&snac::Config::official().manifest()), listed_tensors(&codec, "tensors.tsv"));
}

#[test]
#[ignore = "needs VOXHALL_TEST_DATA"]
fn markers_and_codes_have_their_real_tokens() {
    let model = official("orpheus-3b");
    let golden: Value = model.json("golden_tokens.json").unwrap();
    let ids = |path: &str| serde_json::from_value::<Vec<u32>>(golden.pointer(path).unwrap().clone()).unwrap();
    let (framing, prompt) =
        (Framing::new(load::official_controls(), 4096, 156_940).unwrap(), ids("/prompt/ids"));
    assert_eq!(framing.turn("").unwrap(), [&prompt[..2], &prompt[prompt.len() - 4..]].concat());
    assert_eq!(framing.example(&[], &[]), [128_258, 128_262]);

    let choices: Vec<_> = ids("/generated/ids").into_iter().map(|id| framing.choice(id).unwrap()).collect();
    for (level, slots) in snac::LEVELS.iter().enumerate() {
        let codes = choices.iter().filter(|(slot, _)| slots.contains(slot)).map(|&(_, code)| code as u32);
        assert_eq!(codes.collect::<Vec<_>>(), ids(&format!("/generated/snac_codes/{level}")));
    }
}
