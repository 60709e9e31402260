//! Fish Speech's chat route, for text.

use std::time::{Instant, SystemTime};

use axum::Json;
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;
use voxhall_engine::{Answer, Chat, Error, Message, Reply, Role};

use super::fish;
use crate::Routes;
use crate::body::{Syntax, Unparsed};
use crate::error::ApiError;
use crate::fields::count;
use crate::lenient::{Flag, Real, Whole};
use crate::reply::{Caller, event_line};

const USUAL_MOST_SAMPLES: usize = 8;
const MOST_MESSAGES: usize = 4096;

#[derive(Deserialize, ToSchema)]
struct Conversation {
    messages: Vec<Turn>,
    max_new_tokens: Option<Whole>,
    temperature: Option<Real>,
    top_p: Option<Real>,
    repetition_penalty: Option<Real>,
    /// The first sample's. Each of the others has the next.
    seed: Option<Whole>,
    num_samples: Option<Whole>,
    streaming: Option<Flag>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a role and parts")]
struct Turn {
    /// `system`, `user` or `assistant`.
    role: String,
    parts: Vec<Part>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with a type and text")]
struct Part {
    r#type: Option<String>,
    text: Option<String>,
}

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
#[utoipa::path(post, path = "/v1/chat", tag = "Fish Speech", request_body = Conversation, responses((status = OK)))]
async fn chat(caller: Caller, body: Unparsed) -> Result<Response, ApiError> {
    let (fields, is_json, mut tally) =
        (body.parse::<Conversation>().await?, body.syntax == Syntax::Json, Tally::new());
    let (most, is_streamed) = (
        caller.server.options.max_samples.unwrap_or(USUAL_MOST_SAMPLES),
        matches!(fields.streaming, Some(Flag(true))),
    );
    let samples = fields
        .num_samples
        .map_or(Some(1), |Whole(count)| count.try_into().ok())
        .filter(|count| (1..=most).contains(count));
    let samples = samples
        .ok_or_else(|| ApiError::invalid("num_samples", format!("num_samples must be from 1 to {most}")))?;
    let first = conversation(fields)?;
    let start = |sample: usize| {
        let mut chat = first.clone();
        chat.seed = first.seed.wrapping_add(sample as u64);
        let next = async |mut reply: Reply<Answer>| {
            Ok::<_, Error>(reply.next().await?.map(|answer| (answer, reply)))
        };
        Ok(stream::try_unfold(caller.server.engine()?.chat(chat)?, next)
            .map(move |answer| (sample, answer))
            .boxed())
    };
    let mut answers = stream::select_all((0..samples).map(start).collect::<Result<Vec<_>, ApiError>>()?);

    if !is_streamed {
        let mut texts = vec![String::new(); samples];
        while let Some((sample, answer)) = answers.next().await {
            texts[sample].extend(tally.add(answer?));
        }
        let messages: Value = texts
            .iter()
            .map(|text| json!({"role": "assistant", "parts": [{"type": "text", "text": text}]}))
            .collect();
        let body = json!({"messages": messages, "finish_reason": "stop", "stats": tally.stats()});
        return Ok(if is_json { Json(body).into_response() } else { fish::packed(&body) });
    }
    // A refusal comes before anything else, and gets its own status.
    let first =
        answers.next().await.map(|(sample, answer)| answer.map(|answer| (sample, Ok(answer)))).transpose()?;
    let events = stream::iter(first).chain(answers).map(move |(sample, answer)| {
        let mut event = json!({"sample_id": sample, "delta": null, "finish_reason": null, "stats": null});
        match answer.map(|answer| tally.add(answer)).map_err(ApiError::from) {
            Ok(Some(text)) => event["delta"] = json!({"role": null, "part": {"type": "text", "text": text}}),
            Ok(None) => (event["finish_reason"], event["stats"]) = ("stop".into(), tally.stats()),
            Err(error) => {
                (event["finish_reason"], event["stats"]) =
                    ("error".into(), json!({"error": error.to_string()}))
            }
        }
        Ok(event)
    });
    let role = |sample| {
        Ok(
            json!({"sample_id": sample, "delta": {"role": "assistant", "part": null}, "finish_reason": null, "stats": null}),
        )
    };
    caller.stream_events(stream::iter((0..samples).map(role)).chain(events).and_then(
        move |event| async move {
            if is_json {
                return Ok(event_line(&event));
            }
            let bytes = rmp_serde::to_vec_named(&event).map_err(ApiError::internal)?;
            Ok(Bytes::from([&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()))
        },
    ))
}

fn conversation(fields: Conversation) -> Result<Chat, ApiError> {
    if !(1..=MOST_MESSAGES).contains(&fields.messages.len()) {
        return Err(ApiError::violation(
            "messages",
            format!("there must be from 1 to {MOST_MESSAGES} messages"),
        ));
    }
    let message = |Turn { role, parts }| {
        let role = [Role::System, Role::User, Role::Assistant].into_iter().find(|known| known.name() == role);
        let text = parts.into_iter().map(|part| match (part.r#type.as_deref(), part.text) {
            (None | Some("text"), Some(text)) => Ok(text),
            (Some("vq"), _) => Err(ApiError::unsupported("no loaded model takes vq parts")),
            _ => Err(ApiError::violation("messages", "a part must have the type text, and a text")),
        });
        let role =
            role.ok_or_else(|| ApiError::violation("messages", "a role must be system, user or assistant"))?;
        Ok(Message::new(role, text.collect::<Result<String, _>>()?))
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

impl Tally {
    fn new() -> Self {
        let start = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(), Instant::now());
        Self { start, first_token_ms: None, prompt_tokens: 0, tokens: 0, is_truncated: false }
    }

    /// Returns the text, unless this is a sample's end.
    fn add(&mut self, answer: Answer) -> Option<String> {
        self.first_token_ms = self.first_token_ms.or(Some(self.elapsed_ms()));
        match answer {
            Answer::Text(text) => return Some(text),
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
