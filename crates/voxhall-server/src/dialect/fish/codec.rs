//! Fish Speech's codec routes, which answer in MessagePack however they are asked.

use axum::response::Response;
use half::f16;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use utoipa::ToSchema;
use voxhall_engine::Codes;

use crate::blocking::blocking;
use crate::dialect::fish::{self, pack, packed};
use crate::error::{ApiError, Result};
use crate::http::{Audio, Integer, List, Parsed};
use crate::state::Server;
use crate::tasks::CodeRows;

/// The last half float under 1. Fish's clients multiply by 32768, which would turn 1 into the lowest sample.
const LOUDEST: f32 = 1.0 - 1.0 / 2048.0;

#[derive(Deserialize, ToSchema)]
pub(super) struct ClipsToEncode {
    /// Audio files.
    #[schema(value_type = Option<Vec<Audio>>)]
    audios: Option<List<Audio>>,
    /// The loaded model whose codec is wanted.
    model: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct EncodedClips {
    /// By clip, then codebook, then frame.
    tokens: Vec<Vec<Vec<u32>>>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct ClipsToDecode {
    /// By clip, then codebook, then frame.
    #[schema(value_type = Option<Vec<CodeRows>>)]
    tokens: Option<List<CodeRows>>,
    /// The loaded model whose codec made them.
    model: Option<String>,
    /// 44100 unless given.
    sample_rate: Option<Integer>,
}

#[derive(Serialize, ToSchema)]
struct DecodedClips {
    /// Each is bare half floats, little-endian.
    #[schema(value_type = Vec<String>)]
    audios: Vec<ByteBuf>,
}

/// Turn recordings into a codec's codes
#[utoipa::path(
    post, path = "/v1/vqgan/encode", tag = "Fish Speech",
    request_body(content((ClipsToEncode = "application/json"), (ClipsToEncode = "application/msgpack"))),
    responses((status = OK, body = EncodedClips, content_type = "application/msgpack"))
)]
pub(super) async fn encode(server: Server, Parsed(fields): Parsed<ClipsToEncode>) -> Result<Response> {
    let codec = fish::codec(&server, fields.model.as_deref()).await?;
    let clips = server.encode_files(&codec, required("audios", fields.audios)?).await?;
    Ok(packed(pack(&EncodedClips { tokens: clips.iter().map(Codes::rows).collect() })))
}

/// Turn a codec's codes into samples
#[utoipa::path(
    post, path = "/v1/vqgan/decode", tag = "Fish Speech",
    request_body(content((ClipsToDecode = "application/json"), (ClipsToDecode = "application/msgpack"))),
    responses((status = OK, body = DecodedClips, content_type = "application/msgpack"))
)]
pub(super) async fn decode(server: Server, Parsed(fields): Parsed<ClipsToDecode>) -> Result<Response> {
    let codec = fish::codec(&server, fields.model.as_deref()).await?;
    let rate = fish::rate(fields.sample_rate)?;
    let clips = required("tokens", fields.tokens)?.into_iter().map(|rows| rows.into_codes("tokens", &codec));
    let (clips, lease) =
        server.decode_codes("tokens", &codec, clips.collect::<Result<_, _>>()?, rate).await?;
    let half = |sample: f32| f16::from_f32(sample.clamp(-1.0, LOUDEST)).to_le_bytes();
    let halves = move |clip: Vec<f32>| ByteBuf::from(clip.into_iter().flat_map(half).collect::<Vec<_>>());
    let bytes =
        blocking(move || pack(&DecodedClips { audios: clips.into_iter().map(halves).collect() })).await?;
    // A few codes make many samples, so the answer counts until its caller has read it.
    Ok(packed(lease.cover(bytes)))
}

fn required<T>(field: &str, clips: Option<List<T>>) -> Result<Vec<T>> {
    let refusal = || ApiError::violation(field, format!("{field} must hold at least one clip"));
    clips.map(|List(clips)| clips).filter(|clips| !clips.is_empty()).ok_or_else(refusal)
}
