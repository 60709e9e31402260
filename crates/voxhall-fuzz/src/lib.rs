//! What the fuzzer calls. A target may refuse its input, but must not panic.

use std::sync::LazyLock;

use tempfile::TempDir;
use voxhall_text::{Pronunciations, Segmenter, Style, Subtitles, Tags};

const PIPER_SETTINGS: &str = r#"{
    "audio": {"sample_rate": 16000}, "phoneme_type": "text",
    "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [3], "e": [4]}
}"#;

pub fn target(name: &str) -> fn(&[u8]) {
    match name {
        "text" => text,
        "onnx" => onnx,
        #[cfg(feature = "libfuzzer-sys")]
        "wyoming" => |bytes| _ = voxhall_server::count_wyoming_events(bytes.to_vec()),
        _ => panic!("the targets are text, onnx and wyoming"),
    }
}

/// As a document, as a pronunciation list, and as speech, whole and in two pieces.
fn text(bytes: &[u8]) {
    drop(voxhall_text::Document::read(bytes, voxhall_text::UTF_8, voxhall_text::Scope::Work));
    let (text, choice) = (String::from_utf8_lossy(bytes), bytes.len());
    let mut style = Style::default();
    style.language = [Some("en"), Some("en"), Some("de"), None][choice % 4].map(Into::into);
    style.tags = [Tags::None, Tags::Angled, Tags::Bracketed][choice % 3];
    style
        .pronunciations
        .extend(Pronunciations::parse(text.lines().next().unwrap_or_default()).map(Into::into));
    voxhall_text::voices_named(&text).for_each(drop);

    let whole: Vec<_> = Segmenter::new(&*text, style.clone()).collect();
    let (first, second) = text.split_at(text.floor_char_boundary(choice / 2));
    let mut segmenter = Segmenter::open(first, style);
    let mut pieces: Vec<_> = segmenter.by_ref().collect();
    segmenter.push(second);
    segmenter.close();
    pieces.extend(segmenter);
    assert_eq!(pieces, whole);

    let words = whole.into_iter().flatten().flat_map(|piece| match piece {
        voxhall_text::Piece::Speech(segment) => segment.words(),
        _ => Vec::new(),
    });
    Subtitles::Vtt.write_spoken(&text, &words.collect::<Vec<_>>());
}

/// Loading a voice also has it speak, to measure its level.
fn onnx(bytes: &[u8]) {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("voice.onnx.json"), PIPER_SETTINGS).unwrap();
        folder
    });
    let path = FOLDER.path().join("voice.onnx");
    std::fs::write(&path, bytes).unwrap();
    drop(voxhall_models::load(path.to_str().unwrap(), &Default::default()));
}
