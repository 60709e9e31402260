//! Against what the makers' code computes, as recorded by `tools/goldens/fish.py`.

use std::collections::{BTreeMap, HashMap};

use candle_core::{Device, Tensor};
use fastrand::Rng;
use voxhall_audio::agreement;
use voxhall_engine::model::{Due, Worker};
use voxhall_engine::{Answer, Chat, Clip, Codes, Message, Part, Reference, Role, Source};
use voxhall_nn::read_back;
use voxhall_nn::sampling::{Draw, FilterOrder, sample};

use super::*;
use crate::autoregressive::Sequence;
use crate::codec::Codec;
use crate::codec::fish::{Encoder, RATE};
use crate::testing::{decode, encode, glide};
use crate::tts::fish::network::Pick;
use crate::tts::fish::prompt::Generation;

pub(super) const FRAMES: usize = 24;
const LOGIT_STRIDE: usize = 23;
const SAMPLE_STRIDE: usize = 61;
/// The first is longer than either of the codec's attention windows.
const CLIPS: [(&str, usize); 2] = [("It’s the first clip,, and long.", 300_001), ("And a second.", 40_000)];
const SEGMENTS_1_5: [&str; 2] = ["We’ll sail at 10:45,, I think.", "Bring the   oars!"];
const SEGMENTS_S2: [&str; 2] = ["<|speaker:0|>[laugh] We sail at 10:45.", "<|speaker:1|>Bring the oars!"];
/// In steps of a scalar code. At the real size, the makers' own results in 32 and 64 bits differ by up to 3e-5.
const TIE: f32 = 1e-4;
const EXACT_DECIBELS: f64 = 60.0;

pub(super) struct Goldens(HashMap<String, Tensor>);

/// Each the worst of its kind.
#[derive(Debug, Default)]
pub(super) struct Scores {
    pub decibels: BTreeMap<&'static str, f64>,
    /// Of the greedy choices, and of the encoder's codes.
    pub wrong_choices: usize,
    pub wrong_codes: usize,
    /// The margins of the codes that went the other way from a tie.
    ties: Vec<f32>,
}

/// Makes the makers' choices, and keeps its own logits.
struct Teacher {
    rows: Vec<u32>,
    /// What turns a token, and a code, into an index of its logits.
    first: [u32; 2],
    width: usize,
    /// The agent's were steered.
    are_tokens_greedy: bool,
    drawn: usize,
    logits: [Vec<f32>; 2],
    wrong_choices: usize,
}

impl Teacher {
    fn choose(&mut self, choice: Pick, draws: &[Draw], logits: &Tensor) -> Result<Tensor> {
        self.drawn += usize::from(choice == Pick::Token);
        let row = &self.rows[(self.drawn - 1) * self.width..];
        let (kind, value) =
            if let Pick::Code(codebook) = choice { (1, row[1 + codebook]) } else { (0, row[0]) };
        // A row of text has no codes.
        let Some(wanted) = value.checked_sub(self.first[kind]) else {
            return sample(Backend::fastest(), logits, draws, FilterOrder::TemperatureLast);
        };
        if choice != Pick::Redraw {
            self.logits[kind].extend(read_back::<f32>(logits)?);
        }
        for backend in Backend::available().into_iter().filter(|_| kind == 1 || self.are_tokens_greedy) {
            self.wrong_choices += usize::from(
                read_back::<u32>(&sample(backend, logits, draws, FilterOrder::TemperatureLast)?)? != [wanted],
            );
        }
        Ok(Tensor::new(&[wanted], &Device::Cpu)?)
    }
}

impl Scores {
    fn add(&mut self, kind: &'static str, found: &[f32], stride: usize, wanted: &[f32]) {
        let score = agreement(&found.iter().copied().step_by(stride).collect::<Vec<_>>(), wanted);
        assert!(!score.is_nan());
        self.decibels.entry(kind).and_modify(|worst| *worst = worst.min(score)).or_insert(score);
    }

    pub fn worst(&self) -> f64 {
        self.decibels.values().copied().fold(f64::INFINITY, f64::min)
    }

    fn assert_exact(self) -> Self {
        let is_exact = self.worst() >= EXACT_DECIBELS && self.wrong_choices + self.wrong_codes == 0;
        assert!(is_exact && self.decibels.len() == 3, "{self:.0?}");
        self
    }
}

impl Goldens {
    pub fn read(folder: &Path) -> Self {
        Self(candle_core::safetensors::load(folder.join("goldens.safetensors"), &Device::Cpu).unwrap())
    }

    fn whole(&self, name: &str) -> Vec<u32> {
        read_back::<i64>(&self.0[name]).unwrap().into_iter().map(|value| value as u32).collect()
    }

    fn reals(&self, name: &str) -> Vec<f32> {
        read_back(&self.0[name]).unwrap()
    }

    fn teacher(&self, case: &str, Fish { framing, .. }: &Fish) -> Teacher {
        let is_agent = framing.generation == Generation::Agent;
        Teacher {
            rows: self.whole(&format!("{case}.frames")),
            first: [if is_agent { 0 } else { framing.first_frame }, framing.shift()],
            width: framing.width(),
            are_tokens_greedy: !is_agent,
            drawn: 0,
            logits: Default::default(),
            wrong_choices: 0,
        }
    }

    /// Returns whether the prompt and the rows after it are the makers'.
    fn mark(
        &self,
        case: &str,
        (fish, sequence): (&Fish, &Sequence),
        teacher: Teacher,
        scores: &mut Scores,
    ) -> bool {
        for (kind, logits) in ["slow", "fast"].into_iter().zip(&teacher.logits) {
            scores.add(kind, logits, LOGIT_STRIDE, &self.reals(&format!("{case}.{kind}")));
        }
        scores.wrong_choices += teacher.wrong_choices;
        let is_agent = fish.framing.generation == Generation::Agent;
        let makers_row = |row: &[u32]| match row {
            [NONE, codes @ ..] => {
                [&[fish.framing.first_frame + if is_agent { 0 } else { codes[0] }], codes].concat()
            }
            _ => row.iter().map(|&code| if code == NONE { 0 } else { code }).collect(),
        };
        let rows = sequence.rows().flat_map(makers_row);
        rows.eq(self.whole(&format!("{case}.prompt")).into_iter().chain(teacher.rows))
    }

    /// Both clips in one batch, and then the first decoded whole and in random chunks.
    fn score_codec(&self, codec: &Codec<Encoder>, is_tuned: bool) -> Scores {
        let mut scores = Scores::default();
        let clips = encode(&*codec.encoder.get().unwrap(), CLIPS.map(|(_, len)| glide(len)));
        for (index, found) in clips.iter().enumerate() {
            let (wanted, margins) =
                (self.whole(&format!("codes.{index}")), self.reals(&format!("margins.{index}")));
            assert_eq!(found.len(), wanted.len());
            for at in (0..wanted.len()).filter(|&at| found[at] != wanted[at]) {
                match margins.get(at).filter(|&&margin| margin < TIE) {
                    Some(&margin) => scores.ties.push(margin),
                    None => scores.wrong_codes += 1,
                }
            }
        }
        let (codes, mut rng) = (self.whole("codes.0"), Rng::with_seed(3));
        let whole = decode(&codec.decoder, &codes, || codes.len());
        let chunked = decode(&codec.decoder, &codes, || rng.usize(1..12));
        assert!(chunked == whole || !is_tuned);
        let saturated = whole.iter().filter(|sample| sample.abs() > 0.99).count();
        assert!(saturated < whole.len() / 4, "a saturated waveform would hide faults");
        scores.add("waveform", &chunked, SAMPLE_STRIDE, &self.reals("waveform"));
        scores
    }

    /// With `clones` false, it leaves out the case whose prompt needs the encoder's codes to be exact.
    pub fn score_speech(&self, model: &Model, clones: bool) -> Scores {
        let mut scores = self.score_codec(&model.codec, model.backbone.backend.name() != "portable");
        let texts = if model.backbone.network.framing.generation == Generation::S2 {
            SEGMENTS_S2
        } else {
            SEGMENTS_1_5
        };
        let clips = CLIPS.map(|(text, len)| Clip::new(glide(len), RATE, Some(text.to_owned())));
        let (mut carry, voice) = (None, Reference::new(Source::Clips(clips.into())));
        let cases =
            [("first", texts[0], None), ("second", texts[1], None), ("cloned", texts[0], Some(voice))];
        for (case, text, reference) in
            cases.into_iter().take(if clones && scores.ties.is_empty() { 3 } else { 2 })
        {
            let mut request = Request::new(text);
            (request.reference, request.sampling.temperature) = (reference, Some(0.0));
            let mut stream = open(model, &request, carry.take().filter(|_| case == "second"));
            let mut teacher = self.teacher(case, &model.backbone.network);
            while stream.end().is_none() {
                let choose = &mut |pick, draws: &_, logits: &_| {
                    teacher.choose(model.backbone.network.pick(pick), draws, logits)
                };
                model.advance_with(&mut [&mut stream], Some(choose)).unwrap();
            }
            assert!(
                self.mark(case, (&model.backbone.network, &stream.sequence), teacher, &mut scores),
                "{case}: {scores:.0?}"
            );
            carry = Some(model.close(stream).unwrap());
        }
        scores
    }

    fn score_chat(&self, folder: &Path, options: &LoadOptions) -> Scores {
        let load::Loaded { backbone, codec, .. } =
            load::load(folder.to_str().unwrap(), options, true).unwrap();
        let (agent, mut scores) = (ChatDriver(backbone), self.score_codec(&codec, false));
        let (mut chat, codebooks) = (Chat::default(), codec.info.codebooks.len());
        chat.messages = vec![Message::new(Role::System, "Be brief."), Message::new(Role::User, "Listen: ")];
        chat.messages[1].push(Part::Codes(Codes { codebooks, values: self.whole("codes.1") }));
        (chat.sampling.temperature, chat.sampling.max_tokens) = (Some(0.0), Some(FRAMES));
        for case in ["answer", "resumed"] {
            let (mut task, mut teacher) =
                (agent.prepare(chat.clone()).unwrap(), self.teacher(case, &agent.0.network));
            let mut answer = Message { role: Role::Assistant, parts: Vec::new() };
            loop {
                match agent.poll(&mut task).unwrap() {
                    Due::Output(Answer::Text(text)) => answer.push(Part::Text(text)),
                    Due::Output(Answer::Codes(codes)) => answer.push(Part::Codes(codes)),
                    Due::Step { .. } => {
                        let choose = &mut |pick, draws: &_, logits: &_| {
                            teacher.choose(agent.0.network.pick(pick), draws, logits)
                        };
                        agent.step_with(&mut [&mut task], Some(choose)).unwrap();
                    }
                    _ => break,
                }
            }
            let rows: Vec<_> = teacher.rows.chunks(1 + codebooks).collect();
            let part = |rows: &[&[u32]]| match rows[0][1] {
                0 => Part::Text(
                    agent
                        .0
                        .network
                        .framing
                        .tokenizer
                        .decode(
                            &rows
                                .iter()
                                .map(|row| row[0])
                                .filter(|token| !agent.0.network.framing.controls.contains(token))
                                .collect::<Vec<_>>(),
                        )
                        .unwrap(),
                ),
                _ => Part::Codes(Codes {
                    codebooks,
                    values: rows.iter().flat_map(|row| &row[1..]).map(|code| code - 1).collect(),
                }),
            };
            assert_eq!(
                answer.parts,
                rows.chunk_by(|a, b| (a[1] == 0) == (b[1] == 0)).map(part).collect::<Vec<_>>()
            );
            assert!(self.mark(case, (&agent.0.network, &task.sequence), teacher, &mut scores), "{case}");
            chat.messages.push(Message::new(Role::Assistant, "Well,"));
        }
        scores
    }

    fn score(&self, folder: &Path, options: &LoadOptions) -> Scores {
        match self.0.contains_key("answer.prompt") {
            true => self.score_chat(folder, options),
            false => self.score_speech(&load(folder, options), true),
        }
    }
}

pub(super) fn forced(backend: Backend, precision: Precision) -> LoadOptions {
    LoadOptions { frames: Some(FRAMES), ..settings(backend, precision) }
}

#[test]
fn every_generation_matches_the_makers_on_tuned_and_portable_kernels() {
    for variant in ["1.5", "s2", "agent"] {
        let (folder, goldens) = (small_checkpoint(variant), Goldens::read(&testdata(variant)));
        for backend in [Backend::fastest(), Backend::named("portable").unwrap()] {
            let scores = goldens.score(folder.path(), &forced(backend, Precision::F32)).assert_exact();
            assert!(scores.ties.is_empty());
            println!("{variant} on {}: {scores:.0?}", backend.name());
        }
        let scores = goldens.score(folder.path(), &forced(Backend::fastest(), Precision::Int8));
        assert!(scores.worst() > 25.0 && scores.wrong_codes == 0, "{variant} in int8: {scores:.0?}");
    }
}

#[test]
fn a_wrong_setting_breaks_the_match() {
    for (variant, right, wrong) in
        [("1.5", "1000000", "900000"), ("s2", "1e-06", "0.01"), ("agent", "1000000", "10000")]
    {
        let folder = small_checkpoint(variant);
        let path = folder.path().join(files::SETTINGS);
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(right, wrong)).unwrap();
        let scores = Goldens::read(&testdata(variant))
            .score(folder.path(), &forced(Backend::fastest(), Precision::F32));
        assert!(scores.worst() < EXACT_DECIBELS, "{variant}: {scores:.0?}");
    }
}

#[test]
#[ignore = "make parity runs it, on checkpoints that the makers' code has saved"]
fn saved_checkpoints_match_the_makers() {
    let root = PathBuf::from(std::env::var("VOXHALL_PARITY").unwrap());
    for variant in ["1.5", "s2", "agent", "1.5-wide", "s2-wide"] {
        let (folder, goldens) = (root.join(variant), Goldens::read(&root.join(variant)));
        let score = |precision| {
            goldens.score(&folder, &LoadOptions { kv_memory: None, ..forced(Backend::fastest(), precision) })
        };
        println!("{variant}, F32: {:.7?}", score(Precision::F32).assert_exact());
        println!("{variant}, Int8: {:.0?}", score(Precision::Int8));
    }
    super::gguf::assert_both_agree(&root.join("s2"), &Goldens::read(&root.join("s2")));
}

#[test]
#[ignore = "run by `make parity` and `make gpu-simulate`"]
fn the_real_size_codec_loses_little_in_16_bits() {
    for (_, design) in [false, true].map(|is_s2| load::official(is_s2).unwrap()) {
        crate::testing::assert_rounding_is_slight(
            &design.manifest(),
            (20 * design.codebooks().len(), 1000),
            |weights| design.decoder(weights, 1).unwrap(),
        );
    }
}
