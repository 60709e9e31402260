//! Long documents, through `say`.

use std::fs;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::commands::succeed;
use crate::support::{
    NATIVE_RATE, eventually, kokoro_voices, path, samples, small_qwen3, story, voxhall, wav_header,
};

pub fn with_book(text: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("book.md"), text).unwrap();
    folder
}

pub fn say(folder: &TempDir, flags: &[&str]) -> Command {
    let mut command = voxhall(&["say", "--file", "book.md"]);
    command.args(flags).current_dir(folder);
    command
}

/// The names and bytes of all but the book.
pub fn files(folder: &TempDir) -> Vec<(String, Vec<u8>)> {
    let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read =
        |path: std::path::PathBuf| (path.file_name().unwrap().display().to_string(), fs::read(path).unwrap());
    let mut files: Vec<_> = paths.filter(|path| !path.ends_with("book.md")).map(read).collect();
    files.sort();
    files
}

/// Leaves it running once a file has so many bytes.
fn run_until(folder: &TempDir, flags: &[&str], name: &str, bytes: u64) -> Child {
    let child = say(folder, flags).args(["--max-streams", "2"]).stderr(Stdio::null()).spawn().unwrap();
    eventually(name, || folder.path().join(name).metadata().is_ok_and(|file| file.len() > bytes));
    child
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success(), "it ended before it was killed");
}

#[test]
fn a_document_spoken_in_batches_is_the_text_spoken_in_one_stream() {
    let folder = with_book(&format!(
        "# Rain\n\n{}\n\n<break time='1s'/>{}The last word is marmalade.",
        story(15),
        story(15)
    ));
    let flags = ["--temperature", "0", "--speed", "4", "--lead-in-ms", "100", "--subtitles"];
    succeed(say(&folder, &flags).args(["a.srt", "-o", "a.wav"]));
    let streamed = succeed(say(&folder, &flags).args(["b.srt", "--format", "pcm"])).0;
    let [(_, subtitles), (_, wav), (_, streamed_subtitles)] = &files(&folder)[..] else {
        panic!("files are left over")
    };
    assert_eq!(wav_header(wav), [wav.len() - 8, wav.len() - 44, NATIVE_RATE]);
    assert!(samples(&wav[44..]) == samples(&streamed));
    assert!(subtitles == streamed_subtitles && subtitles.ends_with(b"The last word is marmalade.\n\n"));
}

#[test]
fn a_killed_book_is_taken_up_where_it_stopped_and_sounds_the_same() {
    let text = format!("# The/Mill\n\n{}\n\n# ***\n\n{}\n\n# Sea\n\nThe end.", story(3), story(70));
    let (whole, killed) = (with_book(&text), with_book(&text));
    let flags = ["--speed", "4", "--chapters", "-o", "a.mp3", "--subtitles", "a.vtt"];
    succeed(&mut say(&whole, &flags));
    let names: Vec<_> = files(&whole).into_iter().map(|(name, _)| name).collect();
    assert_eq!(
        names.join(" "),
        "a-01-the-mill.mp3 a-01-the-mill.vtt a-02.mp3 a-02.vtt a-03-sea.mp3 a-03-sea.vtt"
    );

    kill(run_until(&killed, &flags, "a-02.mp3.partial", 50_000));
    let written_at = || killed.path().join(&names[0]).metadata().unwrap().modified().unwrap();
    let (before, log) = (written_at(), succeed(&mut say(&killed, &flags)).1);
    let percent: u8 = log.split_once("resuming from ").unwrap().1.split_once('%').unwrap().0.parse().unwrap();
    assert!(percent > 10 && written_at() == before, "{log}");
    assert!(files(&killed) == files(&whole));
}

#[test]
fn work_on_another_text_is_never_taken_up() {
    let (folder, flags) = (with_book(&story(200)), ["--speed", "4", "-o", "a.wav"]);
    kill(run_until(&folder, &flags, "a.wav.resume", 500_000));
    let (text, fresh) = ("Another text. ".repeat(80), with_book(&"Another text. ".repeat(80)));
    fs::write(folder.path().join("book.md"), text).unwrap();
    assert!(succeed(&mut say(&folder, &flags)).1.contains("starts afresh"));
    succeed(&mut say(&fresh, &flags));
    assert!(files(&folder) == files(&fresh));
}

#[test]
fn a_designed_voice_is_the_same_after_an_interruption() {
    let (model, text) = (small_qwen3("design-wide"), format!("{}. ", "Abcdefghij".repeat(26)).repeat(12));
    let (whole, killed) = (with_book(&text), with_book(&text));
    let flags = ["--model", path(&model), "--instructions", "Calm.", "--temperature", "2", "-o", "a.wav"];
    let status = say(&whole, &flags).output().unwrap().status;
    let length = files(&whole)[0].1.len() as u64;
    kill(run_until(&killed, &flags, "a.wav.resume", length / 4));
    assert_eq!(say(&killed, &flags).output().unwrap().status, status);
    assert!(files(&killed) == files(&whole) && files(&whole).len() == 1);
}

#[test]
fn chapters_are_listed_and_those_that_are_picked_keep_their_numbers() {
    let folder = with_book(&format!(
        "# Dawn\n\nIt left.\n\n# Noon\n\n{}\n\n# Dusk\n\nIt came.",
        "It sailed on. ".repeat(80)
    ));
    let list = String::from_utf8(succeed(&mut say(&folder, &["--list-chapters"])).0).unwrap();
    let starts: Vec<_> = list.lines().map(|line| (&line[..10], &line[14..])).collect();
    assert_eq!(starts, [("  1  0:00:", "Dawn"), ("  2  0:01:", "Noon"), ("  3  0:00:", "Dusk")], "{list}");

    succeed(&mut say(&folder, &["--only", "3", "--chapters", "-o", "a.wav"]));
    assert_eq!(files(&folder).into_iter().map(|(name, _)| name).collect::<Vec<_>>(), ["a-03-dusk.wav"]);
}

#[test]
fn a_documents_language_picks_the_voice_unless_one_is_named() {
    let folder = with_book("<!DOCTYPE html><html lang='es-MX'><nav>Inicio</nav><p>Son 25.</p>");
    let dry_run = |flags: &[&str]| {
        let (said, log) = succeed(say(&folder, &["--dry-run"]).args(flags));
        (String::from_utf8(said).unwrap(), log)
    };
    let kokoro = ["-m", "kokoro", "--kokoro-voices", &kokoro_voices()];
    let (said, log) = dry_run(&kokoro);
    assert_eq!(said, "Son veinticinco.\n");
    assert!(log.contains("menus and margins (1)"), "{log}");
    assert_eq!(
        dry_run(&[&kokoro[..], &["-v", "af_bella", "--everything"]].concat()).0,
        "Inicio\nSon twenty-five.\n"
    );

    let (said, log) = dry_run(&["-m", voxhall_models::DEFAULT_MODEL]);
    assert!(said == "Son twenty-five.\n" && log.contains("voxhall models --language es-MX"), "{said} {log}");
}
