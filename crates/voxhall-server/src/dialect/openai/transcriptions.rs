//! OpenAI's routes for transcription and translation.

use async_stream::try_stream;
use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use voxhall_engine::{ModelHandle, ModelKind, Reply, Transcript, TranscriptionEvent, TranscriptionRequest};
use voxhall_text::{Cue, Subtitles, compression_ratio, cues};

use crate::blocking::blocking;
use crate::dialect::body::openai::is_one_of;
use crate::error::{ApiError, Result, ensure};
use crate::http::{
    Audio, Caller, EVENT_STREAM, Flag, Float, HasRecording, IGNORED, WithRecording, event_line,
};
use crate::speech::{rounded, timed};
use crate::state::Server;
use crate::tasks::Transcribing;

const MODELS: [&str; 5] = [
    "whisper-1",
    "gpt-transcribe",
    "gpt-4o-transcribe",
    "gpt-4o-mini-transcribe",
    "gpt-4o-transcribe-diarize",
];

#[derive(Deserialize, ToSchema)]
pub(super) struct Transcription {
    /// A recording of up to an hour.
    #[schema(value_type = String, format = Binary)]
    file: Audio,
    /// A recogniser that is loaded or on disk. OpenAI's names mean the usual one.
    model: Option<String>,
    /// An English name or ISO code. Without one, it is detected.
    language: Option<String>,
    /// Text that might come before the speech, which guides its spelling.
    prompt: Option<String>,
    /// `json`, `text`, `srt`, `vtt` or `verbose_json`.
    response_format: Option<String>,
    /// `word` adds `words` to `verbose_json`.
    #[serde(rename = "timestamp_granularities[]")]
    granularities: Option<String>,
    /// Sends the text as server-sent events.
    stream: Option<Flag>,
    /// It rises from 0 by itself where a reading is doubtful, so any other than 0 is named in `X-Voxhall-Ignored`.
    temperature: Option<Float>,
}

impl HasRecording for Transcription {
    const FIELD: &str = "file";
}

#[derive(Clone, Copy, PartialEq)]
enum TranscriptFormat {
    Json,
    Text,
    Subtitles(Subtitles),
    Verbose { has_words: bool },
}

/// Transcribe a recording
#[utoipa::path(
    post, path = "/v1/audio/transcriptions", tag = "OpenAI",
    request_body(content = Transcription, content_type = "multipart/form-data"), responses((status = OK))
)]
pub(super) async fn transcriptions(caller: Caller, body: WithRecording<Transcription>) -> Result<Response> {
    respond(caller, body, false).await
}

/// Write a recording in English, whatever is spoken
#[utoipa::path(
    post, path = "/v1/audio/translations", tag = "OpenAI",
    request_body(content = Transcription, content_type = "multipart/form-data"), responses((status = OK))
)]
pub(super) async fn translations(caller: Caller, body: WithRecording<Transcription>) -> Result<Response> {
    respond(caller, body, true).await
}

async fn respond(
    caller: Caller,
    WithRecording(fields, spool): WithRecording<Transcription>,
    translates: bool,
) -> Result<Response> {
    let format = read_format(&fields)?;
    let is_streamed = fields.stream == Some(Flag(true));
    let mut settings = TranscriptionRequest::default();
    settings.model = named_model(&caller.server, fields.model.as_deref().unwrap_or_default().trim()).await?;
    settings.language = fields.language;
    settings.translates = translates;
    settings.prompt = fields.prompt;
    settings.wants_words = !matches!(format, TranscriptFormat::Json | TranscriptFormat::Text);
    let message = "stream needs the response_format json or text";
    ensure!(!(is_streamed && settings.wants_words), ApiError::invalid("stream", message));
    let (reply, held) =
        caller.server.transcribe_file(Transcription::FIELD, (fields.file, spool), settings).await?;
    let response = if is_streamed {
        in_events(caller, reply, held).await?
    } else {
        let transcript = reply.transcript().await?;
        blocking(move || answer(&transcript, format, translates)).await?
    };
    let is_sampled = fields.temperature.is_some_and(|Float(temperature)| temperature != 0.0);
    Ok((is_sampled.then_some([(IGNORED, "temperature")]), response).into_response())
}

/// `None` for the usual one.
async fn named_model(server: &Server, name: &str) -> Result<Option<ModelHandle>> {
    let own = &server.options.recogniser_names;
    let is_own = own.is_empty() || own.iter().any(|own| own.eq_ignore_ascii_case(name));
    if name.is_empty() || is_own || is_one_of(name, &MODELS) {
        return Ok(None);
    }
    server.demand_named(ModelKind::Recogniser, name).await.map(Some)
}

fn read_format(fields: &Transcription) -> Result<TranscriptFormat> {
    let has_words =
        fields.granularities.as_ref().is_some_and(|names| names.split(',').any(|name| name == "word"));
    match fields.response_format.as_deref().unwrap_or("json").to_ascii_lowercase().as_str() {
        "verbose_json" => Ok(TranscriptFormat::Verbose { has_words }),
        _ if has_words => Err(ApiError::invalid(
            "timestamp_granularities",
            "word times need the response_format verbose_json",
        )),
        "json" => Ok(TranscriptFormat::Json),
        "text" => Ok(TranscriptFormat::Text),
        "srt" => Ok(TranscriptFormat::Subtitles(Subtitles::Srt)),
        "vtt" => Ok(TranscriptFormat::Subtitles(Subtitles::Vtt)),
        "diarized_json" => {
            Err(ApiError::unsupported("no loaded model can tell speakers apart, which diarized_json needs"))
        }
        _ => Err(ApiError::must_be("response_format", "json, text, srt, vtt or verbose_json")),
    }
}

async fn in_events(
    caller: Caller,
    mut reply: Reply<TranscriptionEvent>,
    held: Transcribing,
) -> Result<Response> {
    // A refusal comes before anything else, and gets its own status.
    let mut next = reply.next().await?;
    let events = try_stream! {
        let _held = held;
        while let Some(event) = next {
            if let TranscriptionEvent::Text(text) = event {
                yield event_line(json!({"type": "transcript.text.delta", "delta": text}));
            } else if let TranscriptionEvent::All(all) = event {
                yield event_line(json!({"type": "transcript.text.done", "text": all.text}));
            }
            next = reply.next().await?;
        }
    };
    Ok(caller.stream(EVENT_STREAM, events))
}

fn answer(transcript: &Transcript, format: TranscriptFormat, translates: bool) -> Response {
    let Transcript { text, words, seconds, .. } = transcript;
    let mut body = json!({"text": text, "usage": {"type": "duration", "seconds": seconds.ceil() as u64}});
    match format {
        TranscriptFormat::Json => {}
        TranscriptFormat::Text => return format!("{text}\n").into_response(),
        TranscriptFormat::Subtitles(kind) => return kind.write(&cues(text, words)).into_response(),
        TranscriptFormat::Verbose { has_words } => {
            let language = transcript.language.as_ref().map(|language| language.name.to_lowercase());
            body["language"] =
                if translates { "english".into() } else { language.unwrap_or_default().into() };
            body["task"] = if translates { "translate" } else { "transcribe" }.into();
            body["duration"] = rounded(*seconds).into();
            body["segments"] =
                cues(text, words).iter().enumerate().map(|(id, cue)| segment(id, cue, transcript)).collect();
            if has_words {
                body["words"] = words.iter().map(timed).collect();
            }
        }
    }
    Json(body).into_response()
}

fn segment(id: usize, cue: &Cue, transcript: &Transcript) -> Value {
    let [start, end] =
        [cue.span.start, cue.span.end].map(|at| transcript.tokens.partition_point(|token| token.offset < at));
    let tokens = &transcript.tokens[start..end];
    json!({
        "id": id,
        "seek": tokens.first().map_or(0, |token| (100.0 * token.window).round() as u64),
        "start": rounded(cue.time.start),
        "end": rounded(cue.time.end),
        "text": format!(" {}", cue.text),
        "tokens": tokens.iter().map(|token| token.id).collect::<Value>(),
        "temperature": tokens.first().map_or(0.0, |token| rounded(token.temperature.into())),
        "avg_logprob": tokens.iter().map(|token| token.log_probability).sum::<f32>() / tokens.len().max(1) as f32,
        "compression_ratio": compression_ratio(&cue.text),
        "no_speech_prob": tokens.first().map_or(0.0, |token| token.no_speech),
    })
}
