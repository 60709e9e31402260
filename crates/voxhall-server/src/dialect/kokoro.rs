//! Kokoro-FastAPI's route for speech with the times of its words. Its plain speech route is OpenAI's.

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_audio::Format;
use voxhall_engine::{Delivery, Error, Event, Word};

use crate::dialect::body::kokoro::KokoroFields;
use crate::dialect::body::openai::OpenAiFields;
use crate::dialect::body::{Body, DEFAULTS};
use crate::error::Result;
use crate::http::{Caller, Flag, Parsed, Routes, fields};
use crate::speech::{Defaults, Output, SharedFields, Translate, gather_audio, rounded};

fields! {
    #[schema(example = json!({"input": "Hello from Voxhall.", "voice": "af_heart", "stream": false}))]
    struct Captioned {
        /// Whether to time the words, as is the default.
        return_timestamps: Option<Flag>,
        #[serde(flatten)]
        openai: OpenAiFields,
        #[serde(flatten)]
        kokoro: KokoroFields,
    }
}

impl Translate for Captioned {
    fn translate(self, shared: &mut SharedFields) -> Result<()> {
        shared.timestamps = self.return_timestamps.or(Some(Flag(true)));
        self.openai.translate(shared)?;
        self.kokoro.translate(shared)
    }
}

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(captioned_speech))
}

/// Speak a text, with the time of each word
///
/// It gives a line of JSON for each chunk, or one object if `stream` is false.
#[utoipa::path(post, path = "/dev/captioned_speech", tag = "Kokoro-FastAPI", request_body = Body<Captioned>, responses((status = OK)))]
async fn captioned_speech(caller: Caller, Parsed(body): Parsed<Body<Captioned>>) -> Result<Response> {
    let defaults = Defaults { format: Format::Mp3, delivery: Delivery::Live, ..DEFAULTS };
    let speech = caller.server.validate(body.translate()?.requiring_text("input")?, defaults).await?;
    speech.refuse_zip()?;
    let (format, delivery) = (speech.encoding.format, speech.request.delivery);
    let (headers, outputs) = caller.start(speech).await?;
    let mut words = Vec::new();
    if delivery == Delivery::Whole {
        let audio = gather_audio(&caller.server, outputs, |output| note_words(&mut words, output)).await?;
        return Ok((headers, Json(chunk(audio.as_ref(), format, &words))).into_response());
    }
    // Words go with the next audio, since clients skip a line that has none.
    let mut line = move |output| {
        let audio = match output {
            Output::Audio(bytes) => bytes,
            Output::End { is_truncated: false, .. } if !words.is_empty() => Default::default(),
            other => return note_words(&mut words, other).map(|()| None),
        };
        Ok(Some(format!("{}\n", chunk(&audio, format, &std::mem::take(&mut words))).into()))
    };
    let lines = outputs.try_filter_map(move |output| std::future::ready(line(output)));
    Ok((headers, caller.stream("application/json", lines)).into_response())
}

fn note_words(words: &mut Vec<Word>, output: Output) -> Result<()> {
    match output {
        Output::Annotation(Event::Words(more)) => words.extend(more),
        Output::End { is_truncated: true, .. } => return Err(Error::Truncated.into()),
        _ => {}
    }
    Ok(())
}

fn chunk(audio: &[u8], format: Format, words: &[Word]) -> Value {
    let word = |Word { text, time, .. }: &Word| json!({"word": text, "start_time": rounded(time.start), "end_time": rounded(time.end)});
    json!({"audio": BASE64_STANDARD.encode(audio), "audio_format": format.media_type(), "timestamps": words.iter().map(word).collect::<Value>()})
}
