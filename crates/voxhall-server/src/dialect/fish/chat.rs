//! Fish Speech's chat route.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;
use voxhall_engine::{Answer, Chat, CodecHandle, Delivery, Message, Part, Remarks, Role};

use crate::dialect::fish::{self, pack, packed};
use crate::dialect::reply::remark_headers;
use crate::error::{ApiError, Result, ensure};
use crate::http::{
    BoundedList, Caller, Count, EVENT_STREAM, Flag, Float, Integer, List, Routes, Syntax, Unparsed,
    VoiceName, event_line,
};
use crate::speech::{Defaults, SharedFields, check_name};
use crate::tasks::{CodeRows, Piece, Question, Speaker, TranscriptCache};

const MOST_MESSAGES: usize = 4096;
/// In all the messages. An empty one takes a byte to send, and a hundred to hold.
const MOST_PARTS: usize = 1 << 16;

#[derive(Deserialize, ToSchema)]
struct ChatRequest {
    #[serde(deserialize_with = "turns")]
    messages: Vec<Turn>,
    max_new_tokens: Option<Count>,
    temperature: Option<Float>,
    top_p: Option<Float>,
    repetition_penalty: Option<Float>,
    /// The first sample's. Each of the others has the next.
    seed: Option<Integer>,
    num_samples: Option<Integer>,
    streaming: Option<Flag>,
    /// `false` asks for text alone.
    speak: Option<Flag>,
    /// For a chat model with no codec of its own: the loaded model whose codec is used, and who speaks.
    model: Option<String>,
    voice: Option<VoiceName>,
    /// Every sample runs to its end, so a value between 0 and 1 is named in `X-Voxhall-Ignored`.
    early_stop_threshold: Option<Float>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a role and parts")]
struct Turn {
    /// `system`, `user` or `assistant`.
    role: String,
    #[schema(value_type = Vec<TurnPart>)]
    parts: List<TurnPart, MOST_PARTS>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a type, and text or codes")]
struct TurnPart {
    /// `text` or `vq`.
    r#type: Option<String>,
    text: Option<String>,
    codes: Option<CodeRows>,
}

fn turns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Turn>, D::Error> {
    deserializer.deserialize_any(BoundedList(MOST_PARTS, |turn: &Turn| turn.parts.0.len().max(1)))
}

/// The answers of all samples as they come, each with its sample's number.
type Interleaved = BoxStream<'static, (usize, Result<Answer>)>;

/// For all samples so far.
struct ChatStats {
    /// In seconds since 1970.
    start_time: f64,
    started: Instant,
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
async fn chat(
    caller: Caller,
    Extension(transcripts): Extension<Arc<TranscriptCache>>,
    body: Unparsed,
) -> Result<Response> {
    let is_json = body.syntax == Syntax::Json;
    let mut fields: ChatRequest = body.parse().await?;
    let server = caller.server.clone();
    let samples = server.check_samples("num_samples", fields.num_samples)?;
    let own_codec = server.engine()?.codec(None).ok().filter(|codec| codec.model().is_none());
    let codec = match own_codec {
        Some(codec) => Ok(codec),
        None => fish::codec(&server, fields.model.as_deref()).await,
    };
    let codec = match codec {
        Err(error) if error.status == StatusCode::NOT_IMPLEMENTED => None,
        codec => Some(codec?),
    };
    let voice = fields.voice.take().map(|VoiceName(name)| name).filter(|name| !name.is_empty());
    let voice = voice.map(|name| check_name("voice", name)).transpose()?;
    let is_streamed = fields.streaming == Some(Flag(true));
    let delivery = if is_streamed { Delivery::Live } else { Delivery::Whole };
    let stops_early = fields.early_stop_threshold.is_some_and(|Float(share)| 0.0 < share && share < 1.0);
    let wants_speech = fields.speak != Some(Flag(false));
    let mut question = Question { chat: read_chat(fields, codec.as_ref())?, ..Question::default() };
    server.check_question(&question)?;

    let (mut remarks, mut speaker) = (Remarks::default(), None);
    // A codec that is the chat model's own needs no help.
    let helper = codec.as_ref().filter(|codec| codec.model().is_some());
    if let Some(codec) = helper.filter(|_| wants_speech) {
        let mut fields = SharedFields {
            model: codec.model().map(str::to_owned),
            voice: voice.map(VoiceName),
            ..Default::default()
        };
        fields.extras.request.as_codes = true;
        let speech = server.validate(fields, Defaults { delivery, ..fish::defaults(&server) }).await?;
        speaker = Some(Speaker { spoken_part, ..Speaker::new(speech) });
    } else {
        remarks.ignored.extend(voice.map(|_| "voice"));
    }
    if let Some(codec) = helper {
        let messages = &mut question.chat.messages;
        let has_sample =
            messages.iter().any(|message| message.role == Role::System && message.codes().next().is_some());
        remarks.ignored.extend(has_sample.then_some("system.vq"));
        server.transcribe_messages(codec, messages, &transcripts).await?;
    }
    let answer = |sample: usize| {
        let answers =
            server.answer(question.for_sample(sample), speaker.clone())?.try_filter_map(move |piece| {
                let answer = if let Piece::Answer(answer) = piece { Some(answer) } else { None };
                std::future::ready(Ok(
                    answer.filter(|answer| wants_speech || !matches!(answer, Answer::Codes(_)))
                ))
            });
        Ok(answers.map(move |answer| (sample, answer)))
    };
    let answers = stream::select_all((0..samples).map(answer).collect::<Result<Vec<_>>>()?).boxed();
    let fallback = speaker.and_then(|speaker| speaker.speech.fallback);
    remarks.ignored.extend(stops_early.then_some("early_stop_threshold"));
    let stats = ChatStats::new(caller.arrived);
    let response = match is_streamed {
        true => streamed(caller, answers, samples, stats, is_json).await?,
        false => whole(answers, samples, stats, is_json).await?,
    };
    Ok((remark_headers(&remarks, fallback), response).into_response())
}

/// Fish's clients ask for the question to be repeated before the answer, and expect to hear only the answer.
/// `None` until the text shows where that starts.
fn spoken_part(text: &str) -> Option<&str> {
    const QUESTION: &str = "Question:";
    match text.trim_start() {
        start if QUESTION.starts_with(start) => None,
        start if start.starts_with(QUESTION) => {
            ["Answer:", "Response:"].iter().find_map(|label| Some(start.split_once(label)?.1))
        }
        _ => Some(text),
    }
}

async fn whole(
    mut answers: Interleaved,
    samples: usize,
    mut stats: ChatStats,
    is_json: bool,
) -> Result<Response> {
    let mut messages = vec![Message { role: Role::Assistant, parts: Vec::new() }; samples];
    while let Some((sample, answer)) = answers.next().await {
        if let Some(part) = stats.add(answer?) {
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
    let body = json!({"messages": messages, "finish_reason": "stop", "stats": stats.to_json()});
    Ok(if is_json { Json(body).into_response() } else { packed(pack(&body)) })
}

async fn streamed(
    caller: Caller,
    mut answers: Interleaved,
    samples: usize,
    mut stats: ChatStats,
    is_json: bool,
) -> Result<Response> {
    // A refusal comes before anything else, and gets its own status.
    let first =
        answers.next().await.map(|(sample, answer)| answer.map(|answer| (sample, Ok(answer)))).transpose()?;
    let delta =
        |sample, delta| json!({"sample_id": sample, "delta": delta, "finish_reason": null, "stats": null});
    let end = |sample, reason, stats| json!({"sample_id": sample, "delta": null, "finish_reason": reason, "stats": stats});
    let roles = (0..samples).map(move |sample| delta(sample, json!({"role": "assistant", "part": null})));
    let events = stream::iter(first).chain(answers).map(move |(sample, answer)| {
        match answer.map(|answer| stats.add(answer)) {
            Ok(Some(part)) => delta(sample, json!({"role": null, "part": write_part(&part)})),
            Ok(None) => end(sample, "stop", stats.to_json()),
            Err(error) => end(sample, "error", json!({"error": error.to_string()})),
        }
    });
    let encode = move |event| {
        if is_json {
            return Ok(event_line(event));
        }
        let bytes = pack(&event);
        Ok(Bytes::from([&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()))
    };
    Ok(caller.stream(EVENT_STREAM, stream::iter(roles).chain(events).map(encode)))
}

fn read_chat(fields: ChatRequest, codec: Option<&CodecHandle>) -> Result<Chat> {
    let count = format!("there must be from 1 to {MOST_MESSAGES} messages");
    ensure!((1..=MOST_MESSAGES).contains(&fields.messages.len()), ApiError::violation("messages", count));
    let message = |Turn { role, parts }: Turn| {
        let role = [Role::System, Role::User, Role::Assistant].into_iter().find(|known| known.name() == role);
        let role =
            role.ok_or_else(|| ApiError::violation("messages", "a role must be system, user or assistant"))?;
        let mut message = Message { role, parts: Vec::new() };
        for part in parts.0 {
            message.push(read_part(part, codec)?);
        }
        Ok(message)
    };
    let float = |value: Option<Float>, usual| Some(value.map_or(usual, |Float(x)| x));
    let mut chat = Chat::default();
    chat.messages = fields.messages.into_iter().map(message).collect::<Result<_>>()?;
    chat.sampling.temperature = float(fields.temperature, 0.7);
    chat.sampling.top_p = float(fields.top_p, 0.7);
    chat.sampling.repetition_penalty = float(fields.repetition_penalty, 1.2);
    chat.sampling.max_tokens = Some(fields.max_new_tokens.map_or(1024, |Count(tokens)| tokens));
    chat.seed = fields.seed.and_then(Integer::seed).unwrap_or_else(|| fastrand::u64(..));
    Ok(chat)
}

fn read_part(part: TurnPart, codec: Option<&CodecHandle>) -> Result<Part> {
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
        // It offers no tools.
        Part::Call(_) | Part::AnsweredCall(_) => Value::Null,
    }
}

impl ChatStats {
    fn new(started: Instant) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start_time = now.saturating_sub(started.elapsed()).as_secs_f64();
        Self { start_time, started, first_token_ms: None, prompt_tokens: 0, tokens: 0, is_truncated: false }
    }

    /// Returns the part, unless this is a sample's end.
    fn add(&mut self, answer: Answer) -> Option<Part> {
        self.first_token_ms = self.first_token_ms.or(Some(self.elapsed_ms()));
        match answer {
            Answer::Text(text) => return Some(Part::Text(text)),
            Answer::Codes(codes) => return Some(Part::Codes(codes)),
            Answer::End { prompt_tokens, tokens, is_truncated } => {
                self.prompt_tokens = prompt_tokens;
                self.tokens += tokens;
                self.is_truncated |= is_truncated;
            }
            _ => {}
        }
        None
    }

    fn elapsed_ms(&self) -> f64 {
        1000.0 * self.started.elapsed().as_secs_f64()
    }

    fn to_json(&self) -> Value {
        json!({
            "start_time": self.start_time, "tokens_count": self.tokens, "total_tokens": self.tokens, "prompt_tokens": self.prompt_tokens,
            "time_to_first_token": self.first_token_ms, "total_time": self.elapsed_ms(), "truncated": u8::from(self.is_truncated),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_question_is_not_spoken() {
        let texts =
            [" Quest", "Question: Why?\n\nAnsw", "Question: Why?\n\nAnswer: So", "Questions are good."];
        assert_eq!(texts.map(spoken_part), [None, None, Some(" So"), Some("Questions are good.")]);
    }
}
