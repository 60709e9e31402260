//! Tags, chapters and dubbing, as ffmpeg finds them, and the limits on a PDF.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::process::Command;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::Value;
use tempfile::TempDir;

use crate::books::{files, say, with_book};
use crate::commands::succeed;
use crate::support::samples;

const BOOK: &str = "---\ntitle: Zoë’s Ferry\nauthor: Ann Vale\n---\n# Dawn\n\nIt left.\n\n# Noon = 12\n\nIt sailed.\n\n# Dusk\n\nIt came.";

fn ffmpeg(folder: &TempDir, line: &str) -> Vec<u8> {
    let (program, flags) = line.split_once(' ').unwrap();
    let (output, log) =
        succeed(Command::new(program).args(["-v", "error"]).args(flags.split(' ')).current_dir(folder));
    assert_eq!(log, "", "{line}");
    output
}

/// With the tags in lower case, whether they are the file's or its audio's.
fn probe(folder: &TempDir, name: &str) -> (Value, Value) {
    let found = ffmpeg(folder, &format!("ffprobe -show_format -show_streams -show_chapters -of json {name}"));
    let found: Value = serde_json::from_slice(&found).unwrap();
    let tags =
        [&found["streams"][0], &found["format"]].into_iter().filter_map(|part| part["tags"].as_object());
    (tags.flatten().map(|(key, value)| (key.to_lowercase(), value.clone())).collect(), found)
}

/// The seconds of each stretch of sound, between silences of a second or more.
fn sounds(folder: &TempDir, name: &str) -> Vec<Range<f64>> {
    let heard = samples(&ffmpeg(folder, &format!("ffmpeg -i {name} -ar 8000 -f s16le -")));
    let loud: Vec<_> =
        (0..heard.len()).filter(|&at| heard[at].abs() > 300).map(|at| at as f64 / 8000.0).collect();
    loud.chunk_by(|last, next| next - last < 1.0).map(|run| run[0]..run[run.len() - 1]).collect()
}

#[test]
fn a_book_has_its_tags_its_cover_and_chapters_that_start_just_before_their_speech() {
    let folder = with_book(BOOK);
    ffmpeg(&folder, "ffmpeg -f lavfi -i testsrc=size=900x900 -frames 1 -q 1 cover.jpg");
    let books = ["a.mp3", "a.opus", "a.flac"].into_iter().chain(cfg!(feature = "aac").then_some("a.m4b"));
    for name in books {
        succeed(&mut say(&folder, &["--cover", "cover.jpg", "--speed", "2", "-o", name]));
        let (tags, found) = probe(&folder, name);
        assert_eq!(
            [&tags["title"], &tags["album"], &tags["artist"]],
            ["Zoë’s Ferry", "Zoë’s Ferry", "Ann Vale"]
        );
        let cover = ffmpeg(&folder, &format!("ffmpeg -i {name} -map 0:v -c copy -f image2pipe -"));
        assert!(cover == fs::read(folder.path().join("cover.jpg")).unwrap(), "{name}");

        let (chapters, sounds) = (found["chapters"].as_array().unwrap(), sounds(&folder, name));
        let titles: Vec<_> = chapters.iter().map(|chapter| &chapter["tags"]["title"]).collect();
        assert!(
            titles == ["Dawn", "Noon = 12", "Dusk"] && sounds.len() == 3,
            "{name}: {titles:?} {sounds:?}"
        );
        for (chapter, sound) in chapters.iter().zip(sounds) {
            let [start, end] =
                ["start_time", "end_time"].map(|key| chapter[key].as_str().unwrap().parse::<f64>().unwrap());
            assert!(
                (0.0..0.4).contains(&(sound.start - start)) && sound.end < end + 0.1,
                "{name}: {sound:?} {chapter}"
            );
        }
    }
}

#[test]
fn a_chapters_file_is_a_numbered_track_of_the_book() {
    let folder = with_book(BOOK);
    for format in ["mp3", "opus", "flac"].into_iter().chain(cfg!(feature = "aac").then_some("m4a")) {
        succeed(&mut say(
            &folder,
            &["--chapters", "--only", "3", "--author", "Bo", "-o", ".", "--format", format],
        ));
        let (tags, _) = probe(&folder, &format!("03-dusk.{format}"));
        assert_eq!([&tags["title"], &tags["album"], &tags["artist"]], ["Dusk", "Zoë’s Ferry", "Bo"]);
        assert!(tags["track"] == "3/3" || [&tags["track"], &tags["tracktotal"]] == ["3", "3"], "{tags}");
    }
}

#[test]
fn subtitles_are_spoken_at_their_times_and_fitted_to_them() {
    let long = "The ferry came back very late in the evening.";
    let folder = with_book(&format!(
        "1\n00:00:01,000 --> 00:00:03,000\nIt left.\n\n2\n00:00:05,000 --> 00:00:06,700\n<i>{long}</i>\n\n\
         3\n00:00:09,000 --> 00:00:09,300\n{long}\n"
    ));
    let log = succeed(&mut say(&folder, &["--temperature", "0", "-o", "a.wav", "--subtitles", "a.srt"])).1;
    assert!(log.contains("1 of the subtitles run over") && log.contains("00:00:09"), "{log}");
    let [short, fitted, overlong] = &sounds(&folder, "a.wav")[..] else { panic!("there are three") };
    for (sound, start) in [(short, 1.0), (fitted, 5.0), (overlong, 9.0)] {
        assert!((0.0..0.1).contains(&(sound.start - start)), "{sound:?}");
    }
    assert!(
        short.end < 2.2 && (6.5..6.7).contains(&fitted.end) && overlong.end > 10.0,
        "{short:?} {fitted:?}"
    );
    let [(_, subtitles), (_, wav)] = &files(&folder)[..] else { panic!("files are left over") };
    assert!(String::from_utf8_lossy(subtitles).contains("2\n00:00:05,"));
    assert_eq!(succeed(&mut say(&folder, &["--temperature", "0"])).0.len(), wav.len());
}

fn pdf(filters: &str, drawing: &[u8]) -> Vec<u8> {
    let start = format!(
        "%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n\
         3 0 obj <</Type/Page/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Courier>>>>>>>> endobj\n\
         4 0 obj <</Filter[{filters}]/Length {}>> stream\n",
        drawing.len()
    );
    [start.as_bytes(), drawing, b"\nendstream endobj\ntrailer <</Root 1 0 R>>\n%%EOF"].concat()
}

#[test]
fn a_pdf_is_read_unless_it_expands_past_the_limit() {
    let folder = with_book("");
    let dry_run = |file: Vec<u8>| {
        fs::write(folder.path().join("book.md"), file).unwrap();
        let output = say(&folder, &["--dry-run"]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(dry_run(pdf("", b"BT /F 10 Tf 50 300 Td (It is 5 km.) Tj ET")), "It is five kilometers.\n");

    // The second megabyte of spaces is packed as every later one would be.
    let mut packer = ZlibEncoder::new(Vec::new(), Compression::best());
    let [first, _] = [0, 1].map(|_| {
        packer.write_all(&vec![b' '; 1 << 20]).and_then(|()| packer.flush()).unwrap();
        packer.get_ref().len()
    });
    let packed = [&packer.get_ref()[..first], &packer.get_ref()[first..].repeat(900)].concat();
    let refusal = dry_run(pdf("/FlateDecode", &packed));
    assert!(refusal.contains("expands to more than 500 MB"), "{refusal}");
}
