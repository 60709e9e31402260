//! Plays mono 16-bit PCM through one of the system's players, so that the build needs no sound library.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, anyhow, bail, ensure};

const PLAYERS: [(&str, &str); 7] = [
    ("pw-play", "--raw --format=s16 --channels=1 --rate=RATE -"),
    // Older versions refuse --raw, and take standard input to be raw.
    ("pw-play", "--format=s16 --channels=1 --rate=RATE -"),
    ("paplay", "--raw --format=s16le --channels=1 --rate=RATE"),
    ("aplay", "-q -t raw -f S16_LE -c 1 -r RATE"),
    // Mono is the default, and the flag for it differs between versions.
    ("ffplay", "-nodisp -autoexit -loglevel error -probesize 32 -f s16le -sample_rate RATE -i pipe:0"),
    ("play", "-q -t raw -e signed-integer -b 16 -L -c 1 -r RATE -"),
    (
        "mpv",
        "--no-video --quiet --msg-level=all=error --input-terminal=no --keep-open=no --loop-file=no --cache=no \
         --demuxer=rawaudio --demuxer-rawaudio-format=s16le --demuxer-rawaudio-channels=1 \
         --demuxer-rawaudio-rate=RATE -",
    ),
];
/// What ffplay says when it has no sound device, before it exits as if it had played.
const FFPLAY_FAILURE: &str = "Failed to open file";
/// A player that is still taking audio after this long, or this much, is taken to be heard.
const TRIAL: Duration = Duration::from_secs(2);
const MOST_TRIAL_BYTES: usize = 1 << 20;
/// Keeps a write from blocking for much of the trial.
const MOST_WRITE_BYTES: usize = 8 << 10;
const LAST_WORDS_BYTES: usize = 400;
/// A sound server that the player started may keep its output open for ever.
const LAST_WORDS_WAIT: Duration = Duration::from_secs(1);

pub struct Player {
    running: Option<Running>,
    untried: VecDeque<(PathBuf, String)>,
    /// All the audio so far, while the next player may yet need it.
    replay: Option<Vec<u8>>,
    failures: Vec<String>,
}

impl Player {
    pub fn open(sample_rate: u32) -> Result<Self> {
        Self::open_from(&env::var_os("PATH").unwrap_or_default(), sample_rate)
    }

    fn open_from(search_path: &OsStr, sample_rate: u32) -> Result<Self> {
        let installed = |(name, flags): (&str, &str)| {
            let name = format!("{name}{}", env::consts::EXE_SUFFIX);
            let folders = env::split_paths(search_path).filter(|folder| folder.is_absolute());
            let program = folders.map(|folder| folder.join(&name)).find(|program| program.is_file())?;
            Some((program, flags.replace("RATE", &sample_rate.to_string())))
        };
        let untried: VecDeque<_> = PLAYERS.into_iter().filter_map(installed).collect();
        ensure!(
            !untried.is_empty(),
            "there is no audio player; install pw-play, paplay, aplay, ffplay, sox or mpv, or write a file with -o"
        );
        let mut player = Self { running: None, untried, replay: Some(Vec::new()), failures: Vec::new() };
        player.start_next()?;
        Ok(player)
    }

    /// Waits until everything has been played.
    pub fn finish(mut self) -> Result<()> {
        loop {
            match self.running.take().map(Running::finish) {
                Some(Ok(())) => return Ok(()),
                Some(Err(error)) => self.failures.push(error.to_string()),
                None => {}
            }
            self.start_next()?;
        }
    }

    /// The error is only words, since a broken pipe among its causes would pass for success.
    fn start_next(&mut self) -> Result<()> {
        let Some(audio) = &self.replay else { bail!("playback stopped: {}", self.failures.join("; ")) };
        while let Some((program, flags)) = self.untried.pop_front() {
            match Running::start(&program, &flags).and_then(|running| running.feed(audio)) {
                Ok(running) => {
                    self.running = Some(running);
                    return Ok(());
                }
                Err(error) => self.failures.push(error.to_string()),
            }
        }
        self.failures.dedup();
        bail!("no audio player works here, so write a file with -o: {}", self.failures.join("; "))
    }
}

impl Write for Player {
    fn write(&mut self, audio: &[u8]) -> io::Result<usize> {
        let audio = &audio[..audio.len().min(MOST_WRITE_BYTES)];
        let running = loop {
            match self.running.take().map(|running| running.feed(audio)) {
                Some(Ok(running)) => break self.running.insert(running),
                Some(Err(error)) => self.failures.push(error.to_string()),
                None => {}
            }
            self.start_next().map_err(|error| io::Error::other(error.to_string()))?;
        };
        if let Some(replay) = &mut self.replay {
            replay.extend(audio);
            if replay.len() > MOST_TRIAL_BYTES || running.first_fed.is_some_and(|time| time.elapsed() > TRIAL)
            {
                self.replay = None;
                self.failures.clear();
            }
        }
        Ok(audio.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A player's process, which is killed when dropped.
struct Running {
    name: String,
    child: Child,
    first_fed: Option<Instant>,
    last_words: LastWords,
}

impl Running {
    fn start(program: &Path, flags: &str) -> Result<Self> {
        let name = program.file_stem().unwrap_or_default().display().to_string();
        let spawn = || {
            // mpv complains on its standard output.
            let (reader, writer) = io::pipe()?;
            let (last_words, mut command) = (LastWords::listen(reader)?, Command::new(program));
            command.args(flags.split(' ')).stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
            io::Result::Ok((command.spawn()?, last_words))
        };
        let (child, last_words) = spawn().map_err(|error| anyhow!("{name} cannot be run: {error}"))?;
        Ok(Self { name, child, first_fed: None, last_words })
    }

    fn feed(mut self, audio: &[u8]) -> Result<Self> {
        if self.child.stdin.as_mut().is_none_or(|input| input.write_all(audio).is_err()) {
            bail!("{} stopped early{}", self.name, self.last_words.quoted());
        }
        if !audio.is_empty() {
            self.first_fed.get_or_insert_with(Instant::now);
        }
        Ok(self)
    }

    fn finish(mut self) -> Result<()> {
        // Waiting closes its input first.
        let (status, words) = (self.child.wait()?, self.last_words.quoted());
        ensure!(status.success(), "{} failed ({status}){words}", self.name);
        ensure!(!words.contains(FFPLAY_FAILURE), "{} failed{words}", self.name);
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            self.child.wait().ok();
        }
    }
}

/// The end of what a player prints. All of it is read, or a talkative player would block.
struct LastWords {
    tail: Arc<Mutex<Vec<u8>>>,
    ended: Receiver<()>,
}

impl LastWords {
    fn listen(mut output: io::PipeReader) -> io::Result<Self> {
        let (tail, (end, ended)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel());
        let shared = Arc::clone(&tail);
        thread::Builder::new().spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut buffer)
                && let Ok(mut tail) = shared.lock()
            {
                tail.extend(&buffer[..len]);
                let excess = tail.len().saturating_sub(LAST_WORDS_BYTES);
                tail.drain(..excess);
            }
            end.send(()).ok();
        })?;
        Ok(Self { tail, ended })
    }

    /// On one line and after a colon, or else empty.
    fn quoted(&self) -> String {
        self.ended.recv_timeout(LAST_WORDS_WAIT).ok();
        let tail =
            self.tail.lock().map(|tail| String::from_utf8_lossy(&tail).into_owned()).unwrap_or_default();
        let words: Vec<_> = tail.split_whitespace().collect();
        if words.is_empty() { String::new() } else { format!(": {}", words.join(" ")) }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const WORKS: &str = r#"echo "$@" > "$0.flags"; cat > "$0.part"; sleep 0.1; mv "$0.part" "$0.heard""#;

    fn install(players: &[(&str, &str)]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, script) in players {
            // Written here, the file could be open in another test's fork, and too busy to run.
            let write = r##"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""##;
            let status =
                Command::new("sh").args(["-c", write]).arg(folder.path().join(name)).arg(script).status();
            assert!(status.unwrap().success());
        }
        folder
    }

    fn audio(len: usize) -> Vec<u8> {
        (0..len).map(|at| (at % 251) as u8).collect()
    }

    fn play(folder: &TempDir, audio: &[u8]) -> Result<()> {
        let mut player = Player::open_from(folder.path().as_os_str(), 22_050)?;
        player.write_all(audio)?;
        player.finish()
    }

    #[test]
    fn players_that_fail_give_way_and_no_audio_is_lost() {
        for len in [100, 300_000] {
            let folder = install(&[
                ("pw-play", "echo no server >&2; exit 1"),
                ("paplay", "head -c 50 > /dev/null; sleep 0.1; exit 1"),
                ("ffplay", "echo Failed to open file pipe:0 >&2"),
                ("play", WORKS),
                ("mpv", WORKS),
            ]);
            play(&folder, &audio(len)).unwrap();
            assert!(std::fs::read(folder.path().join("play.heard")).unwrap() == audio(len));
            assert!(std::fs::read_to_string(folder.path().join("play.flags")).unwrap().contains("-r 22050"));
            assert!(!folder.path().join("mpv.flags").exists());
        }
    }

    #[test]
    fn a_failure_carries_the_last_words_and_is_no_broken_pipe() {
        let folder = install(&[("aplay", "seq 100000; echo no such device >&2; exit 1")]);
        for len in [100, 300_000] {
            let error = play(&folder, &audio(len)).unwrap_err();
            let message = error.to_string();
            assert!(message.contains("aplay") && message.ends_with("no such device") && message.len() < 600);
            assert_ne!(error.downcast_ref().map(io::Error::kind), Some(io::ErrorKind::BrokenPipe));
        }
    }

    #[test]
    fn a_player_that_was_heard_is_not_replaced() {
        let folder = install(&[("aplay", "head -c 1500000 > /dev/null; echo unplugged"), ("mpv", WORKS)]);
        let error = play(&folder, &audio(2_000_000)).unwrap_err();
        assert_eq!(error.to_string(), "playback stopped: aplay stopped early: unplugged");
    }

    #[test]
    fn without_a_player_the_error_says_what_to_do() {
        let message = play(&install(&[]), &[]).unwrap_err().to_string();
        assert!(message.contains("install") && message.contains("-o"));
    }

    #[test]
    fn dropping_ends_the_player() {
        let folder = install(&[("aplay", "exec sleep 600")]);
        let player = Player::open_from(folder.path().as_os_str(), 8000).unwrap();
        let probe = format!("kill -0 {} 2> /dev/null", player.running.as_ref().unwrap().child.id());
        let is_alive = || Command::new("sh").args(["-c", &probe]).status().unwrap().success();
        assert!(is_alive());
        drop(player);
        assert!(!is_alive());
    }
}
