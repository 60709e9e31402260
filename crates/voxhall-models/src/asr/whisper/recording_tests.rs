//! Recordings as people make them: with music, noise, pauses, faint voices and more than one language.

use std::f32::consts::TAU;

use voxhall_engine::{Transcript, TranscriptionRequest};
use voxhall_nn::{Backend, Noise, Precision};
use voxhall_text::word_errors;

use super::Whisper;
use super::tests::{goldens, load, transcribe};

const RATE: usize = TranscriptionRequest::RATE as usize;

fn whisper() -> Whisper {
    load(Precision::Int8, Backend::fastest())
}

fn request(samples: Vec<f32>) -> TranscriptionRequest {
    let mut request = TranscriptionRequest::new(samples, TranscriptionRequest::RATE);
    request.wants_words = true;
    request
}

fn hear(whisper: &Whisper, recordings: impl IntoIterator<Item = Vec<f32>>) -> Vec<Transcript> {
    transcribe(whisper, recordings.into_iter().map(request))
}

/// Eight in English, and then one in Spanish.
fn clips() -> Vec<Vec<f32>> {
    goldens().into_iter().map(|(recording, _)| recording.samples).collect()
}

/// With a `colour` of 0 it is white, and near 1 a rumble.
fn noise(seed: u64, seconds: usize, rms: f32, colour: f32) -> Vec<f32> {
    let filter = |last: &mut f32, at| {
        *last = colour * *last + (1.0 - colour * colour).sqrt() * Noise::new(seed).normal_pair(at)[0];
        Some(rms * *last)
    };
    (0..seconds * RATE).scan(0.0, filter).collect()
}

/// Plucked notes of a scale over a bass, at a tempo and with a timbre that follow from the seed.
fn tune(seed: u64, seconds: usize) -> Vec<f32> {
    let (chance, note_len) = (Noise::new(seed), RATE / (2 + seed as usize % 5));
    let voice = |at: usize, len: usize, lowest: f32, chance: Noise| {
        let semitones = [0.0, 2.0, 4.0, 7.0, 9.0, 12.0][(6.0 * chance.uniform(at / len)) as usize];
        let (hertz, age) = (lowest * (semitones / 12.0_f32).exp2(), (at % len) as f32 / RATE as f32);
        let harmonics =
            (1..=1 + seed % 6).map(|harmonic| (TAU * harmonic as f32 * hertz * age).sin() / harmonic as f32);
        0.1 * harmonics.sum::<f32>() * (-3.0 * age).exp() * (200.0 * age).min(1.0)
    };
    let sample = |at| voice(at, note_len, 262.0, chance) + voice(at, 4 * note_len, 65.5, chance.fork(1));
    (0..seconds * RATE).map(sample).collect()
}

fn assert_says(heard: &Transcript, wanted: &str) {
    assert_eq!(word_errors(wanted, &heard.text).0, 0, "{:?} is not {wanted:?}", heard.text);
}

#[test]
fn a_long_introduction_of_noise_or_music_leaves_the_speech_as_it_is_and_in_its_place() {
    let (whisper, speech) = (whisper(), clips().remove(5));
    let introductions = [Vec::new(), noise(1, 35, 0.004, 0.9), tune(2, 35), tune(3, 12)];
    let heard = hear(&whisper, introductions.iter().map(|sound| [&sound[..], &speech].concat()));
    for (transcript, introduction) in heard.iter().zip(&introductions) {
        assert_says(transcript, &heard[0].text);
        let late = transcript.words[0].time.start - introduction.len() as f64 / RATE as f64;
        assert!(late.abs() < 0.5 && transcript.language.as_ref().unwrap().code == "en", "{late}");
    }
}

#[test]
fn silence_and_twenty_kinds_of_music_and_noise_yield_no_text() {
    let hum = (0..5 * RATE).map(|at| 0.05 * (at as f32 * 0.02).sin()).collect();
    let click = (0..5 * RATE).map(|at| f32::from(at == 9000)).collect();
    let noises = (0..8).map(|seed| {
        noise(
            seed,
            1 + 3 * (seed as usize % 4),
            [0.004, 0.1][seed as usize / 4],
            [0.0, 0.7, 0.98][seed as usize % 3],
        )
    });
    let tunes = (0..10).map(|seed| tune(seed, [3, 6, 10, 20][seed as usize % 4]));
    let sounds = [Vec::new(), vec![0.0; RATE], vec![f32::NAN; RATE], hum, click]
        .into_iter()
        .chain(noises)
        .chain(tunes);
    let requests = sounds.zip([None, Some("en")].into_iter().cycle()).map(|(sound, language)| {
        let mut request = request(sound);
        request.language = language.map(str::to_owned);
        request
    });
    let texts: Vec<_> = transcribe(&whisper(), requests).into_iter().map(|heard| heard.text).collect();
    assert_eq!(texts, [""; 23]);
}

#[test]
fn a_prompt_shapes_speech_and_is_never_written_for_music() {
    let (speech, names) = (clips().remove(5), "Voxhall, Kokoro, Piper");
    let prompted = |(sound, prompt): (Vec<f32>, &str)| {
        let mut request = request(sound);
        request.prompt = Some(prompt.to_owned());
        request
    };
    let tunes = (0..6).map(|seed| (tune(seed, 4), [names, "Turn on the kitchen lights."][seed as usize % 2]));
    let spoken =
        [(speech.clone(), names), (speech, "A table for 2 people, a room for 3 people, a car for 5 people.")];
    let heard = transcribe(&whisper(), spoken.into_iter().chain(tunes).map(prompted));
    let texts: Vec<_> = heard.iter().map(|heard| &heard.text[..]).collect();
    assert!(texts[0].contains("for four people") && texts[1].contains("for 4 people"), "{texts:?}");
    assert_eq!(texts[2..], [""; 6]);
}

#[test]
fn a_window_that_loops_is_read_again_and_keeps_what_was_really_repeated() {
    let heard = hear(&whisper(), [clips()[5].repeat(8)]).remove(0);
    assert_eq!(heard.text.matches("like to book").count(), 8, "{}", heard.text);
    assert!(heard.tokens.iter().any(|token| token.window > 0.0), "it fits one window, which was not cut");
}

#[test]
fn an_unlikely_reading_is_tried_at_higher_temperatures_and_always_ends_the_same() {
    let backwards =
        || clips().into_iter().take(4).map(|clip| clip[..2 * RATE].iter().rev().copied().collect());
    let whisper = whisper();
    let [first, second] = [(); 2].map(|()| hear(&whisper, backwards()));
    assert!(first.iter().flat_map(|heard| &heard.tokens).any(|token| token.temperature > 0.0));
    assert!(first.iter().zip(&second).all(|(first, second)| first.text == second.text));
}

#[test]
fn a_faint_voice_is_heard_as_a_loud_one_is() {
    let speech = clips().remove(5);
    let heard = hear(&whisper(), [1.0, 0.01].map(|gain| speech.iter().map(|x| gain * x).collect()));
    assert!(heard[0].text.contains("book a table"));
    assert_says(&heard[1], &heard[0].text);
    let after_loud =
        [speech.clone(), vec![0.0; 2 * RATE], speech.iter().map(|x| 0.015 * x).collect()].concat();
    assert_says(&hear(&whisper(), [after_loud])[0], &format!("{0} {0}", heard[0].text));
}

/// Joins the clips with pauses of up to 8 s. Gives the share of the words that differ from those of each clip alone,
/// as some do: Whisper takes a name or a short word differently with other sound around it.
fn errors_at_seams(clips: &[Vec<f32>], seconds: usize) -> f64 {
    let (whisper, mut rng) = (whisper(), fastrand::Rng::with_seed(1));
    let alone = hear(&whisper, clips.iter().cloned());
    let (mut samples, mut spans, mut text) = (Vec::new(), Vec::new(), String::new());
    for (clip, alone) in clips.iter().zip(&alone).cycle() {
        if samples.len() > seconds * RATE {
            break;
        }
        let start = samples.len() as f64 / RATE as f64;
        spans.push(start - 0.1..start + alone.seconds + 0.1);
        voxhall_text::append_words(&mut text, &alone.text);
        samples
            .extend(clip.iter().chain(&vec![0.0; [0, 0, 3, 6, 10, 14, 25, 80][rng.usize(..8)] * RATE / 10]));
    }
    let heard = hear(&whisper, [samples]).remove(0);
    let spans_of =
        |words: &[voxhall_text::Word]| words.iter().map(|word| word.span.clone()).collect::<Vec<_>>();
    assert_eq!(spans_of(&heard.words), spans_of(&voxhall_text::words(&heard.text, 0)));
    assert!(heard.words.windows(2).all(|pair| pair[0].time.end <= pair[1].time.start));
    for word in &heard.words {
        let is_spoken = |time| spans.iter().any(|span| span.contains(time));
        assert!(is_spoken(&word.time.start) && is_spoken(&word.time.end), "{word:?} is shown during silence");
    }
    let (errors, words) = word_errors(&text, &heard.text);
    println!("{errors} of {words} words differ, and it has {}", heard.words.len());
    assert!(heard.words.len().abs_diff(words) <= words / 300, "words were lost or doubled");
    errors as f64 / words as f64
}

#[test]
fn no_word_slips_at_the_seams_of_a_long_recording() {
    assert!(errors_at_seams(&clips()[..8], 120) < 0.01);
}

#[test]
fn each_passage_keeps_its_own_language_unless_it_is_to_be_translated() {
    let (whisper, clips) = (whisper(), clips());
    let (english, spanish, pause) = (&clips[5][..], &clips[8][..], &[0.0; RATE / 3][..]);
    for parts in [[english, pause, spanish], [spanish, pause, english]] {
        let text = hear(&whisper, [parts.concat()]).remove(0).text;
        assert!(text.contains("book a table") && text.contains("con mi familia"), "{text}");
    }
    let mut translation = request(spanish.to_vec());
    translation.translates = true;
    let text = transcribe(&whisper, [translation]).remove(0).text;
    assert!(text.contains("my family"), "{text}");
}

mod real_data {
    use std::path::PathBuf;

    use super::*;

    fn path(name: &str) -> PathBuf {
        PathBuf::from(std::env::var_os("VOXHALL_TEST_DATA").expect("VOXHALL_TEST_DATA is set")).join(name)
    }

    fn read(name: &str) -> Vec<f32> {
        voxhall_audio::decode_recording(std::fs::read(path(name)).unwrap(), TranscriptionRequest::RATE, 60)
            .unwrap()
    }

    /// A clip, with its words and their starts and ends.
    type Reading = (Vec<f32>, Vec<String>, Vec<[f64; 2]>);

    fn readings() -> Vec<Reading> {
        let table = std::fs::read_to_string(path("speech/ljspeech/words.tsv")).unwrap();
        let rows: Vec<Vec<_>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
        let reading = |rows: &[Vec<&str>]| {
            let (words, times) = rows
                .iter()
                .map(|row| (row[3].to_owned(), [1, 2].map(|at| row[at].parse::<f64>().unwrap())))
                .unzip();
            (read(&format!("speech/ljspeech/{}", rows[0][0])), words, times)
        };
        rows.chunk_by(|a, b| a[0] == b[0]).map(reading).collect()
    }

    #[test]
    #[ignore = "needs VOXHALL_TEST_DATA"]
    fn faint_digits_and_french_after_a_tune_are_heard() {
        let names = ["quiet-three.wav", "quiet-nine.wav", "tune-then-french.opus"];
        let heard = hear(&whisper(), names.map(|name| read(&format!("cases/files/{name}"))));
        for (heard, names) in heard.iter().zip([["three", "3"], ["nine", "9"]]) {
            assert!(
                names.contains(&voxhall_text::plain_words(&heard.text).concat().as_str()),
                "{}",
                heard.text
            );
        }
        let Transcript { text, language, words, .. } = &heard[2];
        assert!(
            text.starts_with("Le bateau") && text.ends_with("la côte.") && words[0].time.start > 32.0,
            "{text}"
        );
        assert_eq!(language.as_ref().unwrap().code, "fr");
    }

    #[test]
    #[ignore = "needs VOXHALL_TEST_DATA"]
    fn english_after_german_is_not_left_out() {
        let parts = [
            read("speech/qwen3/german_ryan.flac"),
            vec![0.0; RATE / 3],
            read("speech/ljspeech/LJ001-0011.flac"),
        ];
        let text = hear(&whisper(), [parts.concat()]).remove(0).text;
        assert!(text.starts_with("Guten Tag") && text.contains("of the first importance"), "{text}");
    }

    #[test]
    #[ignore = "needs VOXHALL_TEST_DATA"]
    fn ten_minutes_of_a_person_reading_have_the_words_of_each_clip() {
        let clips: Vec<_> = readings().into_iter().map(|(clip, ..)| clip).collect();
        assert!(errors_at_seams(&clips, 600) < 0.03);
    }

    #[test]
    #[ignore = "needs VOXHALL_TEST_DATA"]
    fn word_times_are_within_60_ms_of_an_aligners() {
        let readings = readings();
        let mut errors = Vec::new();
        for (heard, (_, words, times)) in
            hear(&whisper(), readings.iter().map(|reading| reading.0.clone())).iter().zip(&readings)
        {
            let own: Vec<_> = heard.words.iter().map(|word| word.text.to_lowercase()).collect();
            for (at, other) in voxhall_text::common_items(&own, words) {
                let (time, [start, end]) = (&heard.words[at].time, times[other]);
                errors.extend([time.start - start, time.end - end].map(|error| 1000.0 * error.abs()));
            }
        }
        errors.sort_by(f64::total_cmp);
        let [median, most] = [50, 95].map(|percent| errors[errors.len() * percent / 100]);
        println!("{} words: {median:.0} ms in the median, {most:.0} at p95", errors.len() / 2);
        assert!(errors.len() > 400 && median <= 60.0);
    }
}
