//! Kokoro on its real weights, with Whisper listening.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::listening::timed_words;
use crate::support::{Process, kokoro_voices, peak, samples, with};

const TEXT: &str = "The old keeper climbed the narrow stairs every evening and lit the great lamp.";

#[test]
fn it_speaks_in_its_voices_and_their_blends() {
    let server = Process::ready(&["-m", "kokoro", "--kokoro-voices", &kokoro_voices()]);
    let ask = |voice: &str, text: &str| {
        server.api.post("/v1/audio/speech", &json!({"input": text, "voice": voice, "response_format": "pcm"}))
    };
    let [bella, only_bella, mixed] =
        ["af_bella", "af_bella(2)", "af_bella(2)+af_sky"].map(|voice| ask(voice, "Hi.").body);
    assert!(bella.len() > 10_000 && bella == only_bella && bella != mixed);
    let refusal = ask("af_bella+af_skye", "Hi.");
    assert!(refusal.status == 400 && refusal.json().to_string().contains("try af_sky"));
    // Each voice has numbers read in its own language.
    assert!(ask("ef_dora", "He a 3.").body == ask("ef_dora", "He a tres.").body);

    let request = json!({"input": TEXT, "response_format": "pcm", "verify": true});
    let reply = server.api.speak(&request);
    assert_eq!((reply.status, reply.header("x-voxhall-unverified")), (200, None));

    let (words, seconds) = timed_words(&server.api, json!({"input": TEXT, "response_format": "pcm"}));
    let times: Vec<_> =
        words.iter().flat_map(|word| ["start", "end"].map(|key| word[key].as_f64().unwrap())).collect();
    assert_eq!(words.len(), TEXT.split(' ').count());
    assert!(
        times.is_sorted() && times[0] < 0.1 && (seconds - 0.4..=seconds).contains(&times[times.len() - 1]),
        "{times:?}"
    );
}

#[test]
fn kokoro_fastapis_fields_and_captions_work() {
    let server =
        Process::ready(&["-m", "kokoro", "--kokoro-voices", &kokoro_voices(), "--asr-model", "none"]);
    let usual = json!({"model": "kokoro", "input": "I have 3.", "voice": "af_bella", "response_format": "pcm", "stream": false});
    let ask = |fields: Value| server.api.samples(&with(usual.clone(), fields));
    let plain = ask(
        json!({"lang_code": "a", "volume_multiplier": 1.0, "normalization_options": {"normalize": true}}),
    );
    assert!(plain == ask(json!({})) && ask(json!({"lang_code": "e"})) == ask(json!({"language": "es"})));
    assert!(peak(&ask(json!({"volume_multiplier": 0.5}))).abs_diff(peak(&plain) / 2) < 5);
    let less = ask(json!({"voice": "af_bella(3)-af_sky"}));
    assert!(less != plain && less != ask(json!({"voice": "af_bella(3)+af_sky"})));
    let tagged = json!({"input": "[voice:Ann] I have 3.", "voice": "am_adam", "allow_voice_tags": true, "voice_aliases": {"ann": {"voice": "af_bella"}, "bo": "am_adam"}});
    assert!(ask(tagged) == plain);
    let [theirs, ours] = ["[pause:1.5s]", "<break time='1.5s'/>"]
        .map(|pause| ask(json!({"input": format!("Hi. {pause} Ho.")})));
    assert!(theirs == ours && server.api.speak(&json!({"input": "Hi. [pause:31s] Ho."})).status == 400);

    let captioned = |fields: Value| server.api.post("/dev/captioned_speech", &with(usual.clone(), fields));
    let audio = |chunk: &Value| BASE64_STANDARD.decode(chunk["audio"].as_str().unwrap()).unwrap();
    let whole = captioned(json!({})).json();
    assert!(samples(&audio(&whole)) == plain && whole["audio_format"] == "audio/pcm");
    let words = whole["timestamps"].as_array().unwrap();
    assert_eq!(
        words.iter().map(|word| word["word"].as_str().unwrap()).collect::<Vec<_>>(),
        ["I", "have", "3"]
    );
    assert!(
        words.iter().all(|word| word["start_time"].as_f64().unwrap() < word["end_time"].as_f64().unwrap())
    );

    let body = String::from_utf8(captioned(json!({"stream": true})).audio()).unwrap();
    let chunks: Vec<Value> = body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(samples(&chunks.iter().flat_map(audio).collect::<Vec<_>>()) == plain);
    assert!(chunks.iter().flat_map(|chunk| chunk["timestamps"].as_array().unwrap()).eq(words));
    assert_eq!(captioned(json!({"return_timestamps": false})).json()["timestamps"], json!([]));
    assert_eq!(server.api.get("/v1/audio/voices?legacy=true").json()["voices"][0], "af_alloy");
}
