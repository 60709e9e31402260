//! A chat in no dialect's terms. For a model that knows only text, the caller's speech is transcribed, and the
//! answer is spoken by the model whose codec the caller uses.

mod spoken_answer;
mod transcripts;

use futures_util::stream::{self, BoxStream, SelectAll, StreamExt, TryStreamExt};
use voxhall_engine::{Answer, Chat, CodecHandle, Remarks, Reply, Request, Role};

use crate::error::Result;
use crate::http::VoiceName;
use crate::speech::{Defaults, SharedFields};
use crate::state::Server;
pub(crate) use transcripts::TranscriptCache;

pub(crate) struct Conversation<'a> {
    /// Its codes have been checked against `codec`.
    pub chat: Chat,
    pub codec: Option<&'a CodecHandle>,
    /// How many answers are wanted.
    pub samples: usize,
    pub wants_speech: bool,
    pub voice: Option<String>,
    pub defaults: Defaults,
    pub spoken_part: spoken_answer::SpokenPart,
    pub transcripts: &'a TranscriptCache,
}

pub(crate) struct Answers {
    /// Each with its sample's number, as they come. A sample ends with [`Answer::End`] or an error.
    pub stream: BoxStream<'static, (usize, Result<Answer>)>,
    pub remarks: Remarks,
    /// The voice that stands in for an unknown one.
    pub fallback: Option<String>,
}

impl Server {
    pub(crate) async fn converse(&self, conversation: Conversation<'_>) -> Result<Answers> {
        let Conversation { mut chat, codec, samples, wants_speech, voice, spoken_part, .. } = conversation;
        let engine = self.engine()?;
        let mut remarks = Remarks::default();
        chat.owner = self.budgets.owner;
        engine.check_chat(&chat)?;
        // A codec that is the chat model's own needs no help.
        let helper = codec.filter(|codec| codec.model().is_some());
        let speech = match helper.filter(|_| wants_speech) {
            Some(codec) => {
                let model = codec.model().map(str::to_owned);
                let mut fields = SharedFields { model, voice: voice.map(VoiceName), ..Default::default() };
                fields.extras.request.as_codes = true;
                Some(self.validate(fields, conversation.defaults).await?)
            }
            None => {
                remarks.ignored.extend(voice.map(|_| "voice"));
                None
            }
        };
        if let Some(codec) = helper {
            let mut system = chat.messages.iter().filter(|message| message.role == Role::System);
            let has_sample = system.any(|message| message.codes().next().is_some());
            remarks.ignored.extend(has_sample.then_some("system.vq"));
            self.transcribe_messages(codec, &mut chat.messages, conversation.transcripts).await?;
        }

        let mut all = SelectAll::new();
        for sample in 0..samples {
            let mut chat = chat.clone();
            chat.seed = chat.seed.wrapping_add(sample as u64);
            let seed = chat.seed;
            let reply = engine.chat(chat)?;
            let answers = if let Some(speech) = &speech {
                let mut request = Request::clone(&speech.request);
                request.seed = Some(seed);
                spoken_answer::speak(self.clone(), reply, request, spoken_part)
            } else {
                as_given(reply, wants_speech)
            };
            all.push(answers.map(move |answer| (sample, answer)));
        }
        Ok(Answers { stream: all.boxed(), remarks, fallback: speech.and_then(|speech| speech.fallback) })
    }
}

fn as_given(reply: Reply<Answer>, wants_speech: bool) -> BoxStream<'static, Result<Answer>> {
    let next = async |mut reply: Reply<Answer>| Ok(reply.next().await?.map(|answer| (answer, reply)));
    stream::try_unfold(reply, next)
        .try_filter(move |answer| std::future::ready(wants_speech || !matches!(answer, Answer::Codes(_))))
        .boxed()
}
