//! Text files as people save them. What could be misread is refused.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub(crate) const MOST_TEXT_BYTES: u64 = 64 << 20;
/// How much of a file an encoding is judged by.
const SAMPLE_BYTES: usize = 64 << 10;
/// The detector takes a lone `£` for Polish, so it is believed only about this many different characters.
const TELLING_CHARS: usize = 3;
/// Ctrl-Z ends files from DOS, and joined files have marks within them.
const STRAYS: [char; 3] = ['\0', '\x1a', '\u{feff}'];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotText {
    #[error("it is {0}, not plain text; save its words as UTF-8 text")]
    Format(&'static str),
    #[error("it seems to be in the encoding {0}; save it as UTF-8")]
    Encoding(&'static str),
    #[error("it is UTF-16 that is cut short or damaged; copy it again, or save it as UTF-8")]
    BrokenUtf16,
    #[error("it is UTF-8 with a broken character on line {line}; mend that, and save it as UTF-8")]
    BrokenUtf8 { line: usize },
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

/// UTF-8, UTF-16 or Windows-1252, with `\n` for every line ending.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    check_signature(bytes)?;
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or_else(|| (unmarked_unicode(bytes), 0));
    let text = match encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]) {
        Some(text) => text,
        None if encoding != UTF_8 => return Err(NotText::BrokenUtf16),
        None if mark > 0 => return Err(broken_utf8(bytes)),
        None => {
            check_controls(bytes)?;
            check_western(bytes)?;
            WINDOWS_1252.decode_without_bom_handling(bytes).0
        }
    };
    check_controls(text.as_bytes())?;
    // A file that was converted for Windows twice has \r\r\n.
    let text = text.replace(STRAYS, "").replace("\r\r\n", "\n").replace("\r\n", "\n");
    Ok(text.replace(['\r', '\u{85}', '\u{2028}', '\u{2029}'], "\n"))
}

fn check_signature(bytes: &[u8]) -> Result<(), NotText> {
    Err(match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => NotText::Encoding("UTF-32"),
        [1..=255, 0, 0, 0, 1..=255, 0, 0, 0, ..] | [0, 0, 0, 1..=255, 0, 0, 0, 1..=255, ..] => {
            NotText::Encoding("UTF-32")
        }
        [b'%', b'P', b'D', b'F', b'-', ..] => NotText::Format("a PDF"),
        [b'{', b'\\', b'r', b't', b'f', ..] => NotText::Format("an RTF document"),
        [b'P', b'K', 3, 4, ..] => NotText::Format("a zip archive, such as a Word document"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => NotText::Format("an Office document"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..]
        | [b'O', b'g', b'g', b'S', 0, ..]
        | [b'f', b'L', b'a', b'C', ..]
        | [b'I', b'D', b'3', 2..=4, ..] => NotText::Format("audio"),
        _ => return Ok(()),
    })
}

/// UTF-16 is evident where many characters have a zero byte, nearly always on the same side.
fn unmarked_unicode(bytes: &[u8]) -> &'static Encoding {
    let pairs = bytes.as_chunks::<2>().0.iter().take(SAMPLE_BYTES / 2);
    let [first, second] =
        [0, 1].map(|side| pairs.clone().filter(|pair| pair[side] == 0 && pair[1 - side] != 0).count());
    let is_evident = |zeros: usize, others: usize| zeros > (pairs.len() / 3).max(8 * others).max(1);
    match (is_evident(first, second), is_evident(second, first)) {
        (true, _) => UTF_16BE,
        (_, true) => UTF_16LE,
        _ => UTF_8,
    }
}

/// A tenth of random bytes are control codes. A text has a few at most, apart from padding at its end.
fn check_controls(bytes: &[u8]) -> Result<(), NotText> {
    let unpadded =
        bytes.iter().rposition(|byte| !matches!(byte, 0 | 0x1a)).map_or(bytes.len(), |last| last + 1);
    let controls = bytes[..unpadded].iter().filter(|byte| matches!(byte, 0..=8 | 0x0e..=0x1a | 0x1c..=0x1f));
    if controls.count() > 2 + unpadded / 50 { Err(NotText::Format("binary data")) } else { Ok(()) }
}

/// Any bytes can be read as Windows-1252, so other explanations must be ruled out first.
fn check_western(bytes: &[u8]) -> Result<(), NotText> {
    let (whole, broken) = bytes.utf8_chunks().fold((0, 0), |(whole, broken), chunk| {
        let beyond_ascii = chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        (whole + beyond_ascii, broken + usize::from(!chunk.invalid().is_empty()))
    });
    if whole > 2 * broken {
        return Err(broken_utf8(bytes));
    }

    let rest = &bytes[Encoding::ascii_valid_up_to(bytes).saturating_sub(SAMPLE_BYTES / 2)..];
    let sample = &rest[..rest.len().min(SAMPLE_BYTES)];
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, sample.len() == rest.len());
    let guess = detector.guess(None, Utf8Detection::Deny);
    // UTF-8's accents and quotation marks would be read as "Ã©" and "â€œ".
    let has_utf8 = bytes.windows(2).any(|pair| matches!(pair, [0xc3, 0xa0..=0xbf] | [0xe2, 0x80]));
    let [guessed, western] = [guess, WINDOWS_1252]
        .map(|encoding| encoding.decode_without_bom_handling(sample).0.chars().collect::<HashSet<_>>());
    if guessed.difference(&western).count() >= TELLING_CHARS {
        Err(NotText::Encoding(guess.name()))
    } else if has_utf8 {
        Err(broken_utf8(bytes))
    } else {
        Ok(())
    }
}

fn broken_utf8(bytes: &[u8]) -> NotText {
    let before = &bytes[..Encoding::utf8_valid_up_to(bytes)];
    NotText::BrokenUtf8 { line: before.split(|&byte| byte == b'\n').count() }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{BIG5, EUC_KR, GBK, KOI8_R, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1253};

    use super::*;

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn unicode_is_read_with_or_without_a_mark() {
        let text = "Zoë’s “café” 😀\n";
        for saved in [text.to_owned(), format!("\u{feff}{text}")] {
            for bytes in [utf16(&saved, u16::to_le_bytes), utf16(&saved, u16::to_be_bytes), saved.into()] {
                assert_eq!(decode(&bytes).as_deref(), Ok(text));
            }
        }
        assert_eq!(decode(&utf16("\u{feff}你好", u16::to_be_bytes)).unwrap(), "你好");
        assert_eq!(decode(b"").unwrap(), "");
    }

    #[test]
    fn western_texts_are_read_however_short() {
        let misread = [
            "café",
            "Zoë",
            "naïve",
            "It’s “fine” – really…",
            "I’m here.",
            "£5",
            "It costs 5 €.",
            "20 °C",
            "½ cup",
            "Où est la crème brûlée ?",
            "„Groß“",
            "Grüße aus Köln",
            "¿Qué pasó, señor?",
            "Não há ação.",
            "Blåbærsyltetøy",
            "È già così.",
            "Hyvää päivää",
            "{\"Zoë\": {\"instruct\": \"Très gai.\"}}",
            "# © 2020\nport: 1",
            "one\u{a0}two",
            "a — b",
            "wait—what",
            "voilà",
            "He paid £100 for the piñata.",
        ]
        .map(|text| (text, decode(&WINDOWS_1252.encode(text).0)));
        let misread: Vec<_> = misread.iter().filter(|(text, read)| read.as_deref() != Ok(text)).collect();
        assert!(misread.is_empty(), "{misread:?}");
    }

    #[test]
    fn line_endings_become_one_and_strays_vanish() {
        assert_eq!(decode("a\r\nb\rc\r\r\nd\u{2028}e\r\r".as_bytes()).unwrap(), "a\nb\nc\nd\ne\n\n");
        assert_eq!(decode(b"One.\0 Two.\r\n\x1a").unwrap(), "One. Two.\n");
        assert_eq!(decode(b"Hi.\0\0\0\0\0\0\0\0\0").unwrap(), "Hi.");
    }

    #[test]
    fn other_encodings_are_refused_by_name() {
        for (encoding, text) in [
            (SHIFT_JIS, "今日はいい天気ですね。"),
            (GBK, "今天天气很好，我们去公园吧。"),
            (BIG5, "今天天氣很好，我們去公園吧。"),
            (EUC_KR, "오늘은 날씨가 좋습니다."),
            (WINDOWS_1251, "Привет, как дела?"),
            (WINDOWS_1253, "Καλημέρα, τι κάνεις;"),
            (WINDOWS_1250, "Właśnie się dowiedziałem, że książka zginęła."),
        ] {
            assert_eq!(decode(&encoding.encode(text).0), Err(NotText::Encoding(encoding.name())));
        }
        assert_eq!(decode(&KOI8_R.encode("Привет, как дела?").0), Err(NotText::Encoding("KOI8-U")));
        for text in ["\u{feff}Hi", "Hi"] {
            for order in [u32::to_le_bytes, u32::to_be_bytes] {
                let bytes: Vec<_> = text.chars().flat_map(|c| order(c.into())).collect();
                assert_eq!(decode(&bytes), Err(NotText::Encoding("UTF-32")));
            }
        }
    }

    #[test]
    fn damage_is_refused() {
        for (start, end) in [
            ("Zoë’s café\nis ", &b"\xff open"[..]),
            ("\u{feff}One\n", b"caf\xe9"),
            ("The café\n", b"is \x93open\x94"),
            ("One\ntwo", b"\xe2\x80"),
            ("Привет\nмир", b"\xd0"),
        ] {
            assert_eq!(
                decode(&[start.as_bytes(), end].concat()),
                Err(NotText::BrokenUtf8 { line: 2 }),
                "{start}"
            );
        }
        for (text, lost) in [("\u{feff}Hello", 1), ("Hello", 1), ("\u{feff}Hi 😀", 2)] {
            let bytes = utf16(text, u16::to_le_bytes);
            assert_eq!(decode(&bytes[..bytes.len() - lost]), Err(NotText::BrokenUtf16));
        }
    }

    #[test]
    fn binary_files_are_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<_> = (0..500).map(|_| random.u8(..)).collect();
        for (bytes, kind) in [
            (&b"%PDF-1.4\n1 0 obj"[..], "a PDF"),
            (b"PK\x03\x04\x14\0", "zip"),
            (b"RIFF\x24\0\0\0WAVEfmt ", "audio"),
            (b"{\\rtf1 Hi}", "RTF"),
            (&[0; 100], "binary"),
            (&noise, "binary"),
            (&utf16("Привет", u16::to_le_bytes), "binary"),
        ] {
            assert!(decode(bytes).unwrap_err().to_string().contains(kind), "{kind}");
        }
        assert_eq!(read_text(Path::new("/dev/zero")).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}
