//! Reads text files. No encoding is guessed, so none is misread in silence.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

pub(crate) const MOST_TEXT_BYTES: u64 = 64 << 20;
/// Ctrl-Z ends files from DOS, and joined files have marks within them.
const STRAYS: [char; 3] = ['\0', '\x1a', '\u{feff}'];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotText {
    #[error("it is {0}, not plain text; save its words as UTF-8 text")]
    Format(&'static str),
    #[error("line {line} is not {encoding} text; save the file as UTF-8")]
    Encoding { line: usize, encoding: &'static str },
}

/// Reads a file of up to 64 MB as [`decode`] does.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MOST_TEXT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_TEXT_BYTES {
        let limit = MOST_TEXT_BYTES >> 20;
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {limit} MB")));
    }
    decode(&bytes).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

/// UTF-8, or UTF-16 with a byte order mark. Every line ending becomes `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    decode_as(bytes, UTF_8)
}

/// A byte order mark overrides `encoding`.
pub(crate) fn decode_as(bytes: &[u8], encoding: &'static Encoding) -> Result<String, NotText> {
    check_signature(bytes)?;
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    // A file that was converted for Windows twice has \r\r\n.
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
    let text = text.replace(['\r', '\u{85}', '\u{2028}', '\u{2029}'], "\n");
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed).or_else(|| binary_at(&text)) {
        Some(at) => {
            Err(NotText::Encoding { line: text[..at].split('\n').count(), encoding: encoding.name() })
        }
        None => Ok(text.replace(STRAYS, "")),
    }
}

/// UTF-16 with no mark can be valid UTF-8, but is full of control codes. A text has a few at most, apart from
/// padding at its end.
fn binary_at(text: &str) -> Option<usize> {
    let unpadded = Some(text.trim_end_matches(STRAYS)).filter(|rest| !rest.is_empty()).unwrap_or(text);
    let mut controls =
        unpadded.match_indices(|c| matches!(c, '\0'..='\x08' | '\x0e'..='\x1a' | '\x1c'..='\x1f'));
    controls.nth(2 + unpadded.len() / 50).map(|(at, _)| at)
}

fn check_signature(bytes: &[u8]) -> Result<(), NotText> {
    Err(match bytes {
        [b'%', b'P', b'D', b'F', b'-', ..] => NotText::Format("a PDF"),
        [b'{', b'\\', b'r', b't', b'f', ..] => NotText::Format("an RTF document"),
        [b'P', b'K', 3, 4, ..] => NotText::Format("a zip archive, such as a Word document"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            NotText::Format("an Office document of the old kind, or one with a password")
        }
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..]
        | [b'O', b'g', b'g', b'S', 0, ..]
        | [b'f', b'L', b'a', b'C', ..]
        | [b'I', b'D', b'3', 2..=4, ..] => NotText::Format("audio"),
        _ => return Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};

    use super::*;

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn utf8_and_marked_utf16_are_read() {
        let text = "Zoë’s “café” 😀 \u{fffd}\n";
        let marked = format!("\u{feff}{text}");
        for bytes in
            [text.into(), utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into()]
        {
            assert_eq!(decode(&bytes).as_deref(), Ok(text));
        }
    }

    #[test]
    fn line_endings_become_one_and_strays_vanish() {
        assert_eq!(decode("a\r\nb\rc\r\r\nd\u{2028}e\r\r".as_bytes()).unwrap(), "a\nb\nc\nd\ne\n\n");
        assert_eq!(decode("One.\0\u{feff} Two.\r\n\x1a\0\0\0\0".as_bytes()).unwrap(), "One. Two.\n");
    }

    #[test]
    fn a_legacy_encoding_is_refused_by_its_line_and_read_on_request() {
        for (encoding, words) in [
            (WINDOWS_1252, "It’s £5."),
            (WINDOWS_1250, "książka"),
            (WINDOWS_1251, "Привет"),
            (SHIFT_JIS, "今日はいい天気ですね。"),
            (GBK, "今天天气很好。"),
        ] {
            let text = format!("One\r\n{words}");
            let bytes = encoding.encode(&text).0;
            assert_eq!(decode(&bytes), Err(NotText::Encoding { line: 2, encoding: "UTF-8" }));
            assert_eq!(decode_as(&bytes, encoding).unwrap(), format!("One\n{words}"));
        }
    }

    #[test]
    fn broken_utf8_is_refused_by_its_line() {
        for (start, end) in [
            ("Zoë’s café\nis ", &b"\xff open"[..]),
            ("\u{feff}One\n", b"caf\xe9"),
            ("The café\n", b"is \x93open\x94"),
            ("One\ntwo", b"\xe2\x80"),
            ("Привет\nмир", b"\xd0"),
        ] {
            let refusal = NotText::Encoding { line: 2, encoding: "UTF-8" };
            assert_eq!(decode(&[start.as_bytes(), end].concat()), Err(refusal), "{start}");
        }
    }

    #[test]
    fn damaged_and_binary_files_are_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<_> = (0..500).map(|_| random.u8(..)).collect();
        for (bytes, cause) in [
            (&utf16("\u{feff}One\nTwo", u16::to_le_bytes)[..13], "line 2 is not UTF-16LE"),
            (&utf16("No mark", u16::to_le_bytes), "line 1 is not UTF-8"),
            (&utf16("Привет", u16::to_le_bytes), "line 1 is not UTF-8"),
            (b"\xff\xfe\0\0H\0\0\0e\0\0\0y\0\0\0!\0\0\0", "line 1 is not"),
            (&[0; 100], "line 1 is not"),
            (&noise, "is not UTF-8"),
            (b"%PDF-1.4\n1 0 obj", "a PDF"),
            (b"PK\x03\x04\x14\0", "zip"),
            (b"RIFF\x24\0\0\0WAVEfmt ", "audio"),
            (b"{\\rtf1 Hi}", "RTF"),
        ] {
            assert!(decode(bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
        assert_eq!(read_text(Path::new("/dev/zero")).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}
