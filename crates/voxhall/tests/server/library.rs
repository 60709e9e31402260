//! The Rust API, as a program that embeds it would use it.

use voxhall::{
    Audio, Error, Format, ModelKind, Request, TranscriptionEvent, TranscriptionRequest, Voxhall,
    voice_from_clip,
};

use crate::support::{path, small_qwen3, wav_header};

const TEXT: &str = "The children walked home from school, and then they had dinner.";

#[test]
fn speech_is_streamed_saved_and_transcribed() {
    let voxhall = Voxhall::load("piper").unwrap();
    let mut request = Request::new(TEXT);
    request.seed = Some(1);
    let audio = voxhall.speak(request.clone()).unwrap();
    let chunks: Vec<_> = voxhall.stream(request.clone()).unwrap().map(Result::unwrap).collect();
    assert!(chunks.len() > 1 && chunks.concat() == audio.samples);

    let wav = audio.encode(Format::Wav).unwrap();
    assert_eq!(wav_header(&wav), [wav.len() - 8, 2 * audio.samples.len(), 22_050]);
    let heard = voxhall.transcribe(&Audio::decode(wav).unwrap()).unwrap();
    assert_eq!((voxhall_text::word_errors(TEXT, &heard.text).0, heard.words.len()), (0, 11));

    request.duration = Some(4.0);
    assert!(voxhall.speak(request).unwrap().samples.len().abs_diff(4 * 22_050) < 2000);
    assert!(matches!(voxhall.speak("").unwrap_err().downcast(), Ok(Error::Invalid { field: "input", .. })));
}

#[test]
fn a_voice_is_cloned_from_a_clip() {
    let model = small_qwen3("base");
    let voxhall = Voxhall::load(path(&model)).unwrap();
    let opening = |reference| {
        let mut request = Request::new("abcdefghij".repeat(25));
        (request.reference, request.seed) = (reference, Some(1));
        voxhall.stream(request).unwrap().next().unwrap().unwrap()[..500].to_vec()
    };
    let clip = include_bytes!("../../../voxhall-models/testdata/whisper/0.mp3");
    let voice = voice_from_clip(clip.to_vec(), None).unwrap();
    assert!(
        opening(Some(voice.clone())) == opening(Some(voice.clone())) && opening(Some(voice)) != opening(None)
    );
}

#[tokio::test]
async fn async_code_can_make_a_voice_from_a_clip() {
    let clip = include_bytes!("../../../voxhall-models/testdata/whisper/0.mp3");
    assert!(voice_from_clip(clip.to_vec(), None).unwrap().source().seconds() > 1.0);
}

#[test]
fn a_clip_has_its_transcript_tidied_and_must_hold_speech() {
    let clip = include_bytes!("../../../voxhall-models/testdata/whisper/0.mp3");
    let id = |transcript| voice_from_clip(clip.to_vec(), transcript).unwrap().id();
    assert!(id(Some(" One two\r\nthree.\n")) == id(Some("One two three.")) && id(Some("\n")) == id(None));

    let samples = (0..48_000).map(|at| 0.3 * (at as f32 * 0.1).sin()).collect();
    let tone = Audio { samples, sample_rate: 16_000 }.encode(Format::Wav).unwrap();
    let refusal: Error = voice_from_clip(tone, None).unwrap_err().downcast().unwrap();
    assert!(refusal.to_string().contains("no speech"), "{refusal}");
}

#[test]
fn models_of_each_kind_are_added_and_removed_while_it_runs() {
    let voxhall = Voxhall::load("piper").unwrap();
    let engine = voxhall.engine();
    let model = small_qwen3("base");
    assert!(engine.codec(None).is_err());
    let codec = voxhall.add(ModelKind::Codec, path(&model)).unwrap();
    assert_eq!((engine.codec(Some(&codec)).unwrap().info().codebooks.len(), engine.models().len()), (16, 1));
    assert!(voxhall.add(ModelKind::Codec, "piper").is_err());

    let mut request = Request::new(TEXT);
    request.voice = Some("alloy".to_owned());
    let audio = voxhall.speak(request).unwrap();
    assert!(engine.remove(ModelKind::Recogniser, "whisper-base") && voxhall.transcribe(&audio).is_err());
    voxhall.add(ModelKind::Aligner, "whisper-base").unwrap();
    let mut known = TranscriptionRequest::new(audio.samples, audio.sample_rate);
    known.known_text = Some(TEXT.to_owned());
    assert_eq!(engine.transcribe(known).unwrap().blocking_transcript().unwrap().words.len(), 11);
}

#[test]
fn a_recording_is_transcribed_piece_by_piece() {
    let voxhall = Voxhall::load("piper").unwrap();
    let texts = [TEXT, "When the rain stopped, we walked down to the boats."];
    let [first, second] = texts.map(|text| {
        let mut request = Request::new(text);
        request.seed = Some(1);
        voxhall.speak(request).unwrap()
    });
    let mut request = TranscriptionRequest::new(first.samples, first.sample_rate);
    request.deadline = Some(std::time::Duration::from_millis(300));
    let (input, mut reply) = voxhall.engine().transcribe_pieces(request).unwrap();
    let mut errors = |text| loop {
        if let TranscriptionEvent::All(heard) = reply.blocking_next().unwrap().unwrap() {
            break voxhall_text::word_errors(text, &heard.text).0;
        }
    };
    assert_eq!(errors(texts[0]), 0);
    input.push(second.samples).unwrap();
    assert_eq!(errors(texts[1]), 0);
    drop(input);
    assert!(reply.blocking_next().unwrap().is_none());
}
