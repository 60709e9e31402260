//! The fields with which a request brings a voice of its own.

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use voxhall_voices::{Cloning, Material, Recording};

use crate::blocking;
use crate::body::Fields;
use crate::error::ApiError;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(crate) async fn read(fields: &mut Fields) -> Result<Cloning, ApiError> {
    // To ignore it would be to change the voice silently.
    if fields.has("references") {
        return Err(ApiError::new(
            StatusCode::NOT_IMPLEMENTED,
            "references is not supported here; use ref_audio",
        ));
    }
    let audio = fields.string("ref_audio")?.filter(|audio| !audio.is_empty());
    let embedding =
        fields.take::<Vec<f32>>("speaker_embedding", "a list of numbers")?.filter(|list| !list.is_empty());
    let transcript = fields.string("ref_text")?;

    let mut cloning = Cloning::default();
    cloning.ignores_transcripts = fields.take("x_vector_only_mode", "true or false")?.unwrap_or(false);
    cloning.inline = match (audio, embedding) {
        (Some(_), Some(_)) => {
            return Err(ApiError::invalid("ref_audio", "send ref_audio or speaker_embedding, not both"));
        }
        (Some(audio), None) => {
            let bytes = blocking(move || unwrap_audio(&audio)).await??;
            Some(Material::Recordings(vec![Recording { bytes, transcript }]))
        }
        (None, embedding) => embedding.map(Material::Embedding),
    };
    Ok(cloning)
}

/// A request never names a path or an address for the server to read.
fn unwrap_audio(text: &str) -> Result<Vec<u8>, ApiError> {
    let data = text
        .trim_start()
        .strip_prefix("data:")
        .and_then(|url| url.rsplit_once(','))
        .map_or(text, |(_, data)| data);
    let standard = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    let refusal = |_| {
        ApiError::invalid("ref_audio", "ref_audio must be an audio file in base64, bare or in a data: URL")
    };
    BASE64.decode(standard.collect::<Vec<_>>()).map_err(refusal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_wrapping_is_accepted_and_no_address_is() {
        for text in [
            "+/+/AQ==",
            "+/+/AQ",
            "-_-_AQ",
            "+/+/\r\nAQ==\n",
            "data:audio/webm;codecs=opus,vp8;base64,+/+/AQ==",
        ] {
            assert_eq!(unwrap_audio(text).unwrap(), [0xfb, 0xff, 0xbf, 1], "{text}");
        }
        for text in ["http://127.0.0.1/clip.wav", "file:///clip.wav", "clip.wav"] {
            assert!(!unwrap_audio(text).unwrap_err().to_string().contains("clip"));
        }
    }
}
