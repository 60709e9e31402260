//! A chat in no dialect's terms. A model that knows only text is given ears and a voice: Whisper, and the
//! speech model whose codec the caller uses.

mod transcripts;
mod voice;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use voxhall_audio::{Encoding, Format};
use voxhall_engine::{Answer, Chat, CodecHandle, Delivery, Remarks, Reply, Request, Role};
use voxhall_voices::Cloning;

use crate::Server;
use crate::error::ApiError;
use crate::speech::fields::USUAL_RATE;
use crate::speech::model_names::ModelRule;
use crate::speech::order::Order;
pub(crate) use transcripts::Transcripts;

pub(crate) struct Conversation<'a> {
    /// Its codes have been checked against `codec`.
    pub chat: Chat,
    pub codec: Option<&'a CodecHandle>,
    /// How many answers are wanted.
    pub samples: usize,
    pub wants_speech: bool,
    pub voice: Option<String>,
    pub delivery: Delivery,
}

pub(crate) struct Answers {
    /// One for each sample. Each ends with [`Answer::End`] or an error.
    pub streams: Vec<BoxStream<'static, Result<Answer, ApiError>>>,
    pub remarks: Remarks,
    /// The voice that stands in for an unknown one.
    pub fallback: Option<String>,
}

impl Server {
    pub(crate) async fn converse(&self, conversation: Conversation<'_>) -> Result<Answers, ApiError> {
        let Conversation { mut chat, codec, samples, wants_speech, voice, delivery } = conversation;
        let (engine, mut remarks) = (self.engine()?, Remarks::default());
        chat.owner = self.engine_owner();
        engine.check_chat(&chat)?;
        // A codec that is the chat model's own needs no help.
        let helper = codec.filter(|codec| codec.model().is_some());
        let plan = match helper.filter(|_| wants_speech) {
            Some(codec) => Some(self.plan(self.order_for(codec, voice, delivery)).await?),
            None => {
                remarks.ignored.extend(voice.map(|_| "voice"));
                None
            }
        };
        if let Some(codec) = helper {
            let mut system = chat.messages.iter().filter(|message| message.role == Role::System);
            remarks
                .ignored
                .extend(system.any(|message| message.codes().next().is_some()).then_some("system.vq"));
            self.put_into_words(codec, &mut chat.messages).await?;
        }

        let start = |sample: u64| {
            let mut chat = chat.clone();
            chat.seed = chat.seed.wrapping_add(sample);
            let (seed, reply) = (chat.seed, engine.chat(chat)?);
            let Some(mut request) = plan.as_ref().map(|plan| Request::clone(&plan.request)) else {
                return Ok(as_given(reply, wants_speech));
            };
            request.seed = Some(seed);
            Ok(voice::aloud(self.clone(), reply, request))
        };
        let streams = (0..samples as u64).map(start).collect::<Result<_, ApiError>>()?;
        Ok(Answers { streams, remarks, fallback: plan.and_then(|plan| plan.fallback) })
    }

    fn order_for(&self, codec: &CodecHandle, voice: Option<String>, delivery: Delivery) -> Order {
        let mut request = Request::default();
        (request.model, request.voice) = (codec.model().map(str::to_owned), voice);
        (request.as_codes, request.delivery) = (true, delivery);
        Order {
            request,
            encoding: Encoding::new(Format::Pcm, USUAL_RATE),
            is_zip: false,
            cloning: Cloning::default(),
            task: None,
            model_rule: ModelRule::default(),
            usual_voice: "Ryan",
            may_fall_back: self.compat().is_fish(),
        }
    }
}

fn as_given(reply: Reply<Answer>, wants_speech: bool) -> BoxStream<'static, Result<Answer, ApiError>> {
    let next = async |mut reply: Reply<Answer>| Ok(reply.next().await?.map(|answer| (answer, reply)));
    stream::try_unfold(reply, next)
        .try_filter(move |answer| std::future::ready(wants_speech || !matches!(answer, Answer::Codes(_))))
        .boxed()
}
