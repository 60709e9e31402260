//! A checkpoint's settings.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use voxhall_nn::sampling::Sampler;
use voxhall_nn::transformer::{Features, TransformerConfig};

use super::files::{CODEC_SETTINGS, SAMPLING, SETTINGS};
use crate::source::files::Files;

/// Codes in a frame.
pub(super) const CODEBOOKS: usize = 16;
/// The talker's vocabulary is the first codebook, and then this many control tokens.
const CONTROL_TOKENS: usize = 1024;
/// No real model comes near this, and with it no size overflows.
const MAX_SIZE: usize = 1 << 20;

pub(super) struct Config {
    pub model: ModelConfig,
    pub codec: CodecConfig,
    pub sampling: SamplingConfig,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Variant {
    Base,
    CustomVoice,
    VoiceDesign,
}

#[derive(Deserialize)]
pub(super) struct ModelConfig {
    #[serde(rename = "tts_model_type")]
    pub variant: Variant,
    pub tts_model_size: String,
    pub im_start_token_id: u32,
    pub im_end_token_id: u32,
    pub tts_pad_token_id: u32,
    pub tts_bos_token_id: u32,
    pub tts_eos_token_id: u32,
    #[serde(rename = "talker_config")]
    pub talker: TalkerConfig,
    #[serde(default, rename = "speaker_encoder_config")]
    pub speaker: SpeakerConfig,
}

#[derive(Deserialize)]
pub(super) struct TalkerConfig {
    #[serde(flatten)]
    pub shape: TransformerConfig,
    pub text_vocab_size: usize,
    pub text_hidden_size: usize,
    pub vocab_size: usize,
    num_code_groups: usize,
    pub codec_pad_id: u32,
    pub codec_bos_id: u32,
    pub codec_eos_token_id: u32,
    pub codec_think_id: u32,
    pub codec_nothink_id: u32,
    pub codec_think_bos_id: u32,
    pub codec_think_eos_id: u32,
    pub codec_language_id: IndexMap<String, u32>,
    spk_id: Option<IndexMap<String, u32>>,
    /// Each is `false`, or a key of `codec_language_id`.
    spk_is_dialect: Option<IndexMap<String, Value>>,
    #[serde(rename = "code_predictor_config")]
    pub predictor: PredictorConfig,
}

#[derive(Deserialize)]
pub(super) struct PredictorConfig {
    #[serde(flatten)]
    pub shape: TransformerConfig,
    pub vocab_size: usize,
}

/// The official files leave most of this to the defaults.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct SpeakerConfig {
    pub enc_dim: usize,
    pub enc_channels: [usize; 5],
    pub enc_kernel_sizes: [usize; 5],
    pub enc_dilations: [usize; 5],
    pub enc_attention_channels: usize,
    pub enc_res2net_scale: usize,
    pub enc_se_channels: usize,
}

#[derive(Deserialize)]
pub(super) struct CodecConfig {
    pub output_sample_rate: u32,
    #[serde(rename = "decoder_config")]
    pub decoder: DecoderConfig,
    #[serde(rename = "encoder_config")]
    pub encoder: EncoderConfig,
}

#[derive(Deserialize)]
pub(super) struct DecoderConfig {
    #[serde(flatten)]
    pub shape: TransformerConfig,
    pub sliding_window: usize,
    pub codebook_size: usize,
    /// Twice the width of a codebook.
    pub codebook_dim: usize,
    pub latent_dim: usize,
    pub upsampling_ratios: Vec<usize>,
    pub decoder_dim: usize,
    pub upsample_rates: Vec<usize>,
}

#[derive(Deserialize)]
pub(super) struct EncoderConfig {
    #[serde(flatten)]
    pub shape: TransformerConfig,
    pub num_quantizers: usize,
    pub codebook_size: usize,
    pub codebook_dim: usize,
    pub num_filters: usize,
    /// The strides, last first.
    pub upsampling_ratios: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(default)]
pub(super) struct SamplingConfig {
    do_sample: bool,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    repetition_penalty: f32,
    subtalker_dosample: bool,
    subtalker_temperature: f32,
    subtalker_top_k: usize,
    subtalker_top_p: f32,
}

impl Config {
    pub fn read(files: &Files) -> Result<Self> {
        let (model, codec, sampling) =
            (files.json(SETTINGS)?, files.json(CODEC_SETTINGS)?, files.json(SAMPLING)?);
        Self::new(model, codec, sampling).with_context(|| format!("{SETTINGS} or {CODEC_SETTINGS} is wrong"))
    }

    pub fn new(mut model: ModelConfig, mut codec: CodecConfig, sampling: SamplingConfig) -> Result<Self> {
        let qwen = Features { has_head_norms: true, ..Features::default() };
        let scaled = Features { has_layer_scales: true, ..Features::default() };
        model.talker.shape.features = qwen;
        // Other ports report that one channel of the 0.6B predictor passes 100,000.
        model.talker.predictor.shape.features = Features { has_spikes: true, ..qwen };
        codec.decoder.shape.features = Features { window: Some(codec.decoder.sliding_window), ..scaled };
        // The makers' encoder applies its window only under flash attention.
        codec.encoder.shape.features = Features { is_classic: true, ..scaled };
        let config = Self { model, codec, sampling };
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<()> {
        let (model, talker, speaker) = (&self.model, &self.model.talker, &self.model.speaker);
        let CodecConfig { decoder, encoder, output_sample_rate } = &self.codec;
        for shape in [&talker.shape, &talker.predictor.shape, &decoder.shape, &encoder.shape] {
            shape.check()?;
        }
        let strides = [&decoder.upsampling_ratios, &decoder.upsample_rates, &encoder.upsampling_ratios];
        ensure!(
            strides.iter().all(|list| list.len() <= 4 && list.iter().all(|stride| (1..=16).contains(stride))),
            "the codec's strides are out of range"
        );
        let sizes = [
            &[
                talker.text_vocab_size,
                talker.text_hidden_size,
                talker.vocab_size,
                *output_sample_rate as usize,
            ][..],
            &[decoder.sliding_window, decoder.codebook_size, decoder.codebook_dim / 2, decoder.latent_dim],
            &[
                decoder.decoder_dim >> decoder.upsample_rates.len(),
                encoder.codebook_dim,
                encoder.num_filters / 2,
            ],
            &[speaker.enc_attention_channels, speaker.enc_res2net_scale, speaker.enc_se_channels],
            &speaker.enc_channels,
            &speaker.enc_kernel_sizes,
            &speaker.enc_dilations,
        ];
        ensure!(sizes.concat().iter().all(|size| (1..=MAX_SIZE).contains(size)), "a size is out of range");

        let codes = [
            talker.vocab_size.saturating_sub(CONTROL_TOKENS),
            talker.predictor.vocab_size,
            encoder.codebook_size,
        ];
        ensure!(
            codes == [decoder.codebook_size; 3],
            "the model and the codec have codebooks of different sizes"
        );
        let has_books = talker.num_code_groups == CODEBOOKS
            && (CODEBOOKS..=4 * CODEBOOKS).contains(&encoder.num_quantizers);
        ensure!(has_books, "a frame must have {CODEBOOKS} codes");
        let hop = 2 * encoder.upsampling_ratios.iter().product::<usize>();
        ensure!(hop == self.frame(), "the codec's encoder and decoder have different frames");
        let is_base = model.variant == Variant::Base;
        ensure!(
            !is_base || speaker.enc_dim == talker.shape.width,
            "enc_dim differs from the talker's hidden_size"
        );

        let text_ids = [model.im_start_token_id, model.im_end_token_id, model.tts_pad_token_id];
        let mut text_ids = text_ids.into_iter().chain([model.tts_bos_token_id, model.tts_eos_token_id]);
        ensure!(
            text_ids.all(|id| (id as usize) < talker.text_vocab_size),
            "a text token's id is out of range"
        );
        let framing = [talker.codec_pad_id, talker.codec_bos_id, talker.codec_eos_token_id];
        let thinking = [
            talker.codec_think_id,
            talker.codec_nothink_id,
            talker.codec_think_bos_id,
            talker.codec_think_eos_id,
        ];
        let named = talker.codec_language_id.values().chain(talker.spk_id.iter().flat_map(IndexMap::values));
        let mut ids = framing.iter().chain(&thinking).chain(named);
        ensure!(ids.all(|&id| (id as usize) < talker.vocab_size), "a control token's id is out of range");
        Ok(())
    }

    /// Samples in a frame.
    pub fn frame(&self) -> usize {
        self.codec.decoder.upsampling_ratios.iter().chain(&self.codec.decoder.upsample_rates).product()
    }
}

impl TalkerConfig {
    /// Each built-in speaker's name, token, and dialect's token.
    pub fn speakers(&self) -> impl Iterator<Item = (&str, u32, Option<u32>)> {
        let dialect =
            |name| self.codec_language_id.get(self.spk_is_dialect.as_ref()?.get(name)?.as_str()?).copied();
        self.spk_id.iter().flatten().map(move |(name, &token)| (name.as_str(), token, dialect(name)))
    }
}

impl SamplingConfig {
    /// For a frame's first code, and for the rest.
    pub fn samplers(&self) -> [Sampler; 2] {
        let sampler = |is_random, temperature, top_k, top_p| Sampler {
            temperature: if is_random { temperature } else { 0.0 },
            top_k,
            top_p,
            repetition_penalty: self.repetition_penalty,
        };
        [
            sampler(self.do_sample, self.temperature, self.top_k, self.top_p),
            sampler(
                self.subtalker_dosample,
                self.subtalker_temperature,
                self.subtalker_top_k,
                self.subtalker_top_p,
            ),
        ]
    }
}

impl Default for SamplingConfig {
    fn default() -> Self {
        Self {
            do_sample: true,
            temperature: 0.9,
            top_k: 50,
            top_p: 1.0,
            repetition_penalty: 1.05,
            subtalker_dosample: true,
            subtalker_temperature: 0.9,
            subtalker_top_k: 50,
            subtalker_top_p: 1.0,
        }
    }
}

impl Default for SpeakerConfig {
    fn default() -> Self {
        Self {
            enc_dim: 1024,
            enc_channels: [512, 512, 512, 512, 1536],
            enc_kernel_sizes: [5, 3, 3, 3, 1],
            enc_dilations: [1, 2, 3, 4, 1],
            enc_attention_channels: 128,
            enc_res2net_scale: 8,
            enc_se_channels: 128,
        }
    }
}
