//! The tensors in a checkpoint's two files.

use candle_core::DType;
use voxhall_nn::conv_stream::blocks::list_convnext;
use voxhall_nn::weights::Manifest;

use super::config::{CODEBOOKS, Config, DecoderConfig, EncoderConfig, SpeakerConfig, TalkerConfig, Variant};
use super::speaker::MEL;

pub(super) fn model(config: &Config) -> Manifest {
    let mut manifest = Manifest::new(DType::BF16);
    talker(&config.model.talker, &mut manifest);
    if config.model.variant == Variant::Base {
        speaker_encoder(&config.model.speaker, &mut manifest);
    } else {
        // A model that was tuned from Base may have kept it.
        manifest.unused = Some("speaker_encoder.");
    }
    manifest
}

pub(super) fn codec(config: &Config) -> Manifest {
    let mut manifest = Manifest::new(DType::F32);
    decoder(&config.codec.decoder, &mut manifest);
    encoder(&config.codec.encoder, &mut manifest);
    manifest
}

fn talker(config: &TalkerConfig, list: &mut Manifest) {
    let (width, text, predictor) = (config.shape.width, config.text_hidden_size, &config.predictor);
    config.shape.list("talker.model.", list);
    list.weight("talker.model.text_embedding", &[config.text_vocab_size, text]);
    list.biased("talker.text_projection.linear_fc1", &[text, text]);
    list.biased("talker.text_projection.linear_fc2", &[width, text]);
    list.weight("talker.model.codec_embedding", &[config.vocab_size, width]);
    list.weight("talker.codec_head", &[config.vocab_size, width]);

    predictor.shape.list("talker.code_predictor.model.", list);
    for codebook in 0..CODEBOOKS - 1 {
        list.weight(
            format!("talker.code_predictor.model.codec_embedding.{codebook}"),
            &[predictor.vocab_size, width],
        );
        list.weight(
            format!("talker.code_predictor.lm_head.{codebook}"),
            &[predictor.vocab_size, predictor.shape.width],
        );
    }
    if predictor.shape.width != width {
        list.biased("talker.code_predictor.small_to_mtp_projection", &[predictor.shape.width, width]);
    }
}

fn speaker_encoder(config: &SpeakerConfig, list: &mut Manifest) {
    let (channels, taps) = (config.enc_channels, config.enc_kernel_sizes);
    let mut layer = |name: &str, shape: [usize; 3]| list.biased(format!("speaker_encoder.{name}"), &shape);
    layer("blocks.0.conv", [channels[0], MEL.bands, taps[0]]);
    for block in 1..4 {
        let (width, part) = (channels[block], channels[block] / config.enc_res2net_scale);
        layer(&format!("blocks.{block}.tdnn1.conv"), [width, channels[block - 1], 1]);
        for index in 0..config.enc_res2net_scale - 1 {
            layer(&format!("blocks.{block}.res2net_block.blocks.{index}.conv"), [part, part, taps[block]]);
        }
        layer(&format!("blocks.{block}.tdnn2.conv"), [width, width, 1]);
        layer(&format!("blocks.{block}.se_block.conv1"), [config.enc_se_channels, width, 1]);
        layer(&format!("blocks.{block}.se_block.conv2"), [width, config.enc_se_channels, 1]);
    }
    layer("mfa.conv", [channels[4], channels[4], taps[4]]);
    layer("asp.tdnn.conv", [config.enc_attention_channels, 3 * channels[4], 1]);
    layer("asp.conv", [channels[4], config.enc_attention_channels, 1]);
    layer("fc", [config.enc_dim, 2 * channels[4], 1]);
}

fn decoder(config: &DecoderConfig, list: &mut Manifest) {
    let (wide, narrow, latent) = (config.codebook_dim, config.codebook_dim / 2, config.latent_dim);
    for (group, codebooks) in [("rvq_first", 1), ("rvq_rest", CODEBOOKS - 1)] {
        list.weight(format!("decoder.quantizer.{group}.input_proj"), &[narrow, wide, 1]);
        list.weight(format!("decoder.quantizer.{group}.output_proj"), &[wide, narrow, 1]);
        for codebook in
            (0..codebooks).map(|codebook| format!("decoder.quantizer.{group}.vq.layers.{codebook}._codebook"))
        {
            list.add(format!("{codebook}.embedding_sum"), &[config.codebook_size, narrow]);
            list.add(format!("{codebook}.cluster_usage"), &[config.codebook_size]);
        }
    }
    list.biased("decoder.pre_conv.conv", &[latent, wide, 3]);
    list.biased("decoder.pre_transformer.input_proj", &[config.shape.width, latent]);
    config.shape.list("decoder.pre_transformer.", list);
    list.biased("decoder.pre_transformer.output_proj", &[latent, config.shape.width]);

    for (index, &stride) in config.upsampling_ratios.iter().enumerate() {
        let name = |part: &str| format!("decoder.upsample.{index}.{part}");
        list.biased(name("0.conv"), &[latent, latent, stride]);
        list_convnext(list, &name("1"), latent);
    }

    let snake = |list: &mut Manifest, name: String, width| {
        ["alpha", "beta"].iter().for_each(|part| list.add(format!("{name}.{part}"), &[width]));
    };
    let (mut width, last) = (config.decoder_dim, config.upsample_rates.len() + 1);
    list.biased("decoder.decoder.0.conv", &[width, latent, 7]);
    for (index, &stride) in (1..).zip(&config.upsample_rates) {
        let name = |part: &str| format!("decoder.decoder.{index}.block.{part}");
        snake(list, name("0"), width);
        list.weight(name("1.conv"), &[width, width / 2, 2 * stride]);
        width /= 2;
        list.add(name("1.conv.bias"), &[width]);
        for (unit, (half, taps)) in (2..5).flat_map(|unit| [(unit, (1, 7)), (unit, (2, 1))]) {
            snake(list, name(&format!("{unit}.act{half}")), width);
            list.biased(name(&format!("{unit}.conv{half}.conv")), &[width, width, taps]);
        }
    }
    snake(list, format!("decoder.decoder.{last}"), width);
    list.biased(format!("decoder.decoder.{}.conv", last + 1), &[1, width, 7]);
}

pub(super) fn encoder(config: &EncoderConfig, list: &mut Manifest) {
    let (mut channels, width) = (config.num_filters, config.shape.width);
    let name = |index: usize, part: &str| format!("encoder.encoder.layers.{index}.{part}");
    list.biased(name(0, "conv"), &[channels, 1, 7]);
    for (stage, stride) in config.upsampling_ratios.iter().rev().enumerate() {
        list.biased(name(3 * stage + 1, "block.1.conv"), &[channels / 2, channels, 3]);
        list.biased(name(3 * stage + 1, "block.3.conv"), &[channels, channels / 2, 1]);
        list.biased(name(3 * stage + 3, "conv"), &[2 * channels, channels, 2 * stride]);
        channels *= 2;
    }
    list.biased(name(3 * config.upsampling_ratios.len() + 2, "conv"), &[width, channels, 3]);
    config.shape.list("encoder.encoder_transformer.", list);
    list.weight("encoder.downsample.conv", &[width, width, 4]);

    for (group, codebooks) in [("semantic", 1), ("acoustic", config.num_quantizers - 1)] {
        let group = format!("encoder.quantizer.{group}_residual_vector_quantizer");
        list.weight(format!("{group}.input_proj"), &[config.codebook_dim, width, 1]);
        list.weight(format!("{group}.output_proj"), &[width, config.codebook_dim, 1]);
        for codebook in (0..codebooks).map(|codebook| format!("{group}.layers.{codebook}.codebook")) {
            list.add(format!("{codebook}.embed_sum"), &[config.codebook_size, config.codebook_dim]);
            list.add(format!("{codebook}.cluster_usage"), &[config.codebook_size]);
            list.add(format!("{codebook}.initialized"), &[1]);
        }
    }
}
