//! Turns a caller's text into what a model reads: segments, words and phonemes.

mod child;
mod clean;
mod compare;
mod document;
mod duration;
mod encoding;
mod keys;
mod phonemes;
mod segment;
mod spoken;
mod subtitles;
mod traced;
mod turn;
mod words;
mod writing;

pub use clean::{PronunciationError, Pronunciations, Style, TagError, Tags, voices_named};
pub use compare::{Verdict, common_items, compression_ratio, plain_words, word_errors};
pub use document::{
    Chapter, Document, DocumentError, LeftOut, PdfError, Scope, TimedText, TitlePage, isolate_pdf_reader,
};
pub use duration::SpeakingTime;
pub use encoding::{NotText, decode, read_text};
pub use encoding_rs::{Encoding, UTF_8};
pub use keys::{RepeatedKey, snake_case_keys};
pub use phonemes::{
    Lexicons, MisakiPhonemizer, PhonemeError, Phonemizer, Phonetic, isolate_espeak, start_espeak,
    use_own_espeak,
};
pub use segment::{Boundary, Piece, Segment, Segmenter, words_to_read};
pub use subtitles::{Cue, Subtitles, cues};
pub use turn::sounds_unfinished;
pub use words::{Word, append_words, word_ranges, words};
pub use writing::{Literacy, Unreadable};
