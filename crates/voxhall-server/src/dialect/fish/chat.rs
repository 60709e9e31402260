//! Fish Speech's chat route.

use std::time::{Instant, SystemTime};

use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;
use voxhall_engine::{Answer, Chat, CodecHandle, Delivery, Message, Part, Role};

use crate::Routes;
use crate::dialect::fish;
use crate::error::ApiError;
use crate::http::body::{Syntax, Unparsed};
use crate::http::lenient::{Flag, Real, VoiceName, Whole, bounded_list};
use crate::speech::fields::{check_name, count};
use crate::speech::reply::{self, Caller, event_line};
use crate::tasks::codec::Rows;
use crate::tasks::conversation::{Answers, Conversation};

const USUAL_MOST_SAMPLES: usize = 8;
const MOST_MESSAGES: usize = 4096;
/// In all the messages. An empty one takes a byte to send, and a hundred to hold.
const MOST_PARTS: usize = 1 << 16;

#[derive(Deserialize, ToSchema)]
struct ChatRequest {
    #[serde(deserialize_with = "turns")]
    messages: Vec<Turn>,
    max_new_tokens: Option<Whole>,
    temperature: Option<Real>,
    top_p: Option<Real>,
    repetition_penalty: Option<Real>,
    /// The first sample's. Each of the others has the next.
    seed: Option<Whole>,
    num_samples: Option<Whole>,
    streaming: Option<Flag>,
    /// `false` asks for text alone.
    speak: Option<Flag>,
    /// For a chat model with no codec of its own: the loaded model whose codec is used, and who speaks.
    model: Option<String>,
    voice: Option<VoiceName>,
    /// Every sample runs to its end, so a value between 0 and 1 is named in `X-Voxhall-Ignored`.
    early_stop_threshold: Option<Real>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a role and parts")]
struct Turn {
    /// `system`, `user` or `assistant`.
    role: String,
    #[serde(deserialize_with = "parts")]
    parts: Vec<TurnPart>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a type, and text or codes")]
struct TurnPart {
    /// `text` or `vq`.
    r#type: Option<String>,
    text: Option<String>,
    codes: Option<Rows>,
}

fn turns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Turn>, D::Error> {
    bounded_list(deserializer, MOST_PARTS, |turn: &Turn| turn.parts.len().max(1))
        .map(Option::unwrap_or_default)
}

fn parts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TurnPart>, D::Error> {
    bounded_list(deserializer, MOST_PARTS, |_| 1).map(Option::unwrap_or_default)
}

/// The answers of all samples as they come, each with its sample's number.
type Mixed = BoxStream<'static, (usize, Result<Answer, ApiError>)>;

/// For all samples so far.
struct Tally {
    start: (f64, Instant),
    first_token_ms: Option<f64>,
    prompt_tokens: usize,
    tokens: usize,
    is_truncated: bool,
}

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(chat))
}

/// Answer a conversation
#[utoipa::path(post, path = "/v1/chat", tag = "Fish Speech", request_body = ChatRequest, responses((status = OK)))]
async fn chat(caller: Caller, body: Unparsed) -> Result<Response, ApiError> {
    let is_json = body.syntax == Syntax::Json;
    let mut fields: ChatRequest = body.parse().await?;
    let tally = Tally::new();
    let server = caller.server.clone();
    let most = server.options.max_samples.unwrap_or(USUAL_MOST_SAMPLES);
    let samples = fields
        .num_samples
        .map_or(Some(1), |Whole(count)| count.try_into().ok())
        .filter(|count| (1..=most).contains(count));
    let samples = samples
        .ok_or_else(|| ApiError::invalid("num_samples", format!("num_samples must be from 1 to {most}")))?;
    let own_codec = server.engine()?.codec(None).ok().filter(|codec| codec.model().is_none());
    let codec = match own_codec.map_or(fish::codec(&server, fields.model.as_deref()), Ok) {
        Err(error) if error.status == StatusCode::NOT_IMPLEMENTED => None,
        codec => Some(codec?),
    };
    let voice = fields.voice.take().map(|VoiceName(name)| name).filter(|name| !name.is_empty());
    check_name("voice", &voice)?;
    let is_streamed = matches!(fields.streaming, Some(Flag(true)));
    let stops_early = fields.early_stop_threshold.is_some_and(|Real(share)| 0.0 < share && share < 1.0);
    let conversation = Conversation {
        codec: codec.as_ref(),
        samples,
        voice,
        wants_speech: !matches!(fields.speak, Some(Flag(false))),
        delivery: if is_streamed { Delivery::Live } else { Delivery::Whole },
        chat: read_chat(fields, codec.as_ref())?,
    };
    let Answers { streams, mut remarks, fallback } = server.converse(conversation).await?;
    remarks.ignored.extend(stops_early.then_some("early_stop_threshold"));
    let numbered =
        |(sample, answers): (usize, BoxStream<'static, _>)| answers.map(move |answer| (sample, answer));
    let answers = stream::select_all(streams.into_iter().enumerate().map(numbered)).boxed();
    let mut response = match is_streamed {
        true => streamed(caller, answers, samples, tally, is_json).await?,
        false => whole(answers, samples, tally, is_json).await?,
    };
    response.headers_mut().extend(reply::remarks(&remarks, fallback)?);
    Ok(response)
}

async fn whole(
    mut answers: Mixed,
    samples: usize,
    mut tally: Tally,
    is_json: bool,
) -> Result<Response, ApiError> {
    let mut messages = vec![Message { role: Role::Assistant, parts: Vec::new() }; samples];
    while let Some((sample, answer)) = answers.next().await {
        if let Some(part) = tally.add(answer?) {
            messages[sample].push(part);
        }
    }
    let message = |Message { mut parts, .. }| {
        // Clients read the first part without looking.
        if parts.is_empty() {
            parts.push(Part::Text(String::new()));
        }
        json!({"role": "assistant", "parts": parts.iter().map(write_part).collect::<Value>()})
    };
    let messages: Value = messages.into_iter().map(message).collect();
    let body = json!({"messages": messages, "finish_reason": "stop", "stats": tally.stats()});
    Ok(if is_json { Json(body).into_response() } else { fish::packed(&body) })
}

async fn streamed(
    caller: Caller,
    mut answers: Mixed,
    samples: usize,
    mut tally: Tally,
    is_json: bool,
) -> Result<Response, ApiError> {
    // A refusal comes before anything else, and gets its own status.
    let first =
        answers.next().await.map(|(sample, answer)| answer.map(|answer| (sample, Ok(answer)))).transpose()?;
    let delta =
        |sample, delta| json!({"sample_id": sample, "delta": delta, "finish_reason": null, "stats": null});
    let end = |sample, reason, stats| json!({"sample_id": sample, "delta": null, "finish_reason": reason, "stats": stats});
    let roles = (0..samples).map(move |sample| delta(sample, json!({"role": "assistant", "part": null})));
    let events = stream::iter(first).chain(answers).map(move |(sample, answer)| {
        match answer.map(|answer| tally.add(answer)) {
            Ok(Some(part)) => delta(sample, json!({"role": null, "part": write_part(&part)})),
            Ok(None) => end(sample, "stop", tally.stats()),
            Err(error) => end(sample, "error", json!({"error": error.to_string()})),
        }
    });
    caller.stream_events(stream::iter(roles).chain(events).map(move |event| {
        if is_json {
            return Ok(event_line(&event));
        }
        let bytes = rmp_serde::to_vec_named(&event).map_err(ApiError::internal)?;
        Ok(Bytes::from([&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()))
    }))
}

fn read_chat(fields: ChatRequest, codec: Option<&CodecHandle>) -> Result<Chat, ApiError> {
    if !(1..=MOST_MESSAGES).contains(&fields.messages.len()) {
        return Err(ApiError::violation(
            "messages",
            format!("there must be from 1 to {MOST_MESSAGES} messages"),
        ));
    }
    let message = |Turn { role, parts }| {
        let role = [Role::System, Role::User, Role::Assistant].into_iter().find(|known| known.name() == role);
        let role =
            role.ok_or_else(|| ApiError::violation("messages", "a role must be system, user or assistant"))?;
        let mut message = Message { role, parts: Vec::new() };
        for part in parts {
            message.push(read_part(part, codec)?);
        }
        Ok(message)
    };
    let (mut chat, real) =
        (Chat::default(), |value: Option<Real>, usual| Some(value.map_or(usual, |Real(x)| x)));
    chat.messages = fields.messages.into_iter().map(message).collect::<Result<_, ApiError>>()?;
    (chat.sampling.temperature, chat.sampling.top_p) =
        (real(fields.temperature, 0.7), real(fields.top_p, 0.7));
    chat.sampling.repetition_penalty = real(fields.repetition_penalty, 1.2);
    chat.sampling.max_tokens = count("max_new_tokens", fields.max_new_tokens)?.or(Some(1024));
    chat.seed =
        fields.seed.filter(|seed| seed.0 != -1).map_or_else(|| fastrand::u64(..), |Whole(seed)| seed as u64);
    Ok(chat)
}

fn read_part(part: TurnPart, codec: Option<&CodecHandle>) -> Result<Part, ApiError> {
    match (part.r#type.as_deref(), part.text, part.codes) {
        (None | Some("text"), Some(text), _) => Ok(Part::Text(text)),
        (None | Some("vq"), _, Some(rows)) => {
            let codec = codec.ok_or_else(|| ApiError::unsupported("no loaded model takes vq parts"))?;
            Ok(Part::Codes(rows.into_codes("messages", codec)?))
        }
        _ => {
            Err(ApiError::violation("messages", "a part must have the type text and a text, or vq and codes"))
        }
    }
}

fn write_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Codes(codes) => json!({"type": "vq", "codes": codes.rows()}),
    }
}

impl Tally {
    fn new() -> Self {
        let start = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(), Instant::now());
        Self { start, first_token_ms: None, prompt_tokens: 0, tokens: 0, is_truncated: false }
    }

    /// Returns the part, unless this is a sample's end.
    fn add(&mut self, answer: Answer) -> Option<Part> {
        self.first_token_ms = self.first_token_ms.or(Some(self.elapsed_ms()));
        match answer {
            Answer::Text(text) => return Some(Part::Text(text)),
            Answer::Codes(codes) => return Some(Part::Codes(codes)),
            Answer::End { prompt_tokens, tokens, is_truncated } => {
                (self.prompt_tokens, self.tokens) = (prompt_tokens, self.tokens + tokens);
                self.is_truncated |= is_truncated;
            }
            _ => {}
        }
        None
    }

    fn elapsed_ms(&self) -> f64 {
        1000.0 * self.start.1.elapsed().as_secs_f64()
    }

    fn stats(&self) -> Value {
        json!({
            "start_time": self.start.0, "tokens_count": self.tokens, "total_tokens": self.tokens, "prompt_tokens": self.prompt_tokens,
            "time_to_first_token": self.first_token_ms, "total_time": self.elapsed_ms(), "truncated": u8::from(self.is_truncated),
        })
    }
}
