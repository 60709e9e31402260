//! Speaks an answer while it is being written.
//!
//! Each sentence's text comes just before its codes. Fish's clients decode what they have whenever text
//! arrives, so text in the middle of a sentence would break its sound.

use futures_util::stream::{self, BoxStream, StreamExt};
use voxhall_engine::{Answer, Dictation, Error, Event, Reply, Request, SpeechStream};

use crate::Server;
use crate::error::ApiError;

struct Reading {
    server: Server,
    reply: Reply<Answer>,
    /// Until the first words. SpeechStream that took a place in the engine sooner could keep the chat from getting one.
    request: Option<Request>,
    dictation: Option<Dictation>,
    speech: Option<SpeechStream>,
    /// What has been written and not yet given out.
    unsent: String,
    /// The bytes at its start that are not spoken.
    skipped: usize,
    /// The chat's last answer, which waits for the speech to end.
    end: Option<Answer>,
    is_written: bool,
    is_cut_off: bool,
}

pub(super) fn aloud(
    server: Server,
    reply: Reply<Answer>,
    request: Request,
) -> BoxStream<'static, Result<Answer, ApiError>> {
    let (dictation, speech, unsent, end, is_written, is_cut_off) = Default::default();
    let reading = Reading {
        server,
        reply,
        request: Some(request),
        dictation,
        speech,
        unsent,
        skipped: 0,
        end,
        is_written,
        is_cut_off,
    };
    let next = async |mut reading: Reading| Ok(reading.next().await?.map(|answer| (answer, reading)));
    stream::try_unfold(reading, next).boxed()
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Answer>, ApiError> {
        loop {
            let spoken = self.speech.as_mut().map(SpeechStream::next);
            let is_speaking = spoken.is_some();
            tokio::select! {
                written = self.reply.next(), if !self.is_written => self.write(written?)?,
                Some(event) = async { Some(spoken?.await) }, if is_speaking => match event {
                    Ok(Some(Event::Codes(codes))) => return Ok(Some(Answer::Codes(codes))),
                    Ok(Some(Event::Sentence(sentence))) => return Ok(Some(self.text_through(&sentence))),
                    Ok(Some(_)) => {}
                    Ok(None) => self.speech = None,
                    Err(Error::Truncated) => (self.speech, self.is_cut_off) = (None, true),
                    Err(error) => return Err(error.into()),
                },
                else => return Ok(self.conclude()),
            }
        }
    }

    fn text_through(&mut self, sentence: &str) -> Answer {
        let skipped = std::mem::take(&mut self.skipped);
        let end = skipped + end_of(sentence, &self.unsent[skipped..]);
        Answer::Text(self.unsent.drain(..end).collect())
    }

    fn write(&mut self, answer: Option<Answer>) -> Result<(), ApiError> {
        let Some(Answer::Text(text)) = answer else {
            // It never came to an answer, so all of it is one.
            let start = self.request.take().filter(|_| !self.unsent.is_empty());
            if let Some(mut request) = start {
                request.text.clone_from(&self.unsent);
                self.speech = Some(self.server.engine()?.dictate(request)?.0);
            }
            (self.end, self.is_written, self.dictation) = (answer, true, None);
            return Ok(());
        };
        self.unsent.push_str(&text);
        let mut new = &text[..];
        if self.request.is_some() {
            let Some(start) = spoken_part(&self.unsent) else { return Ok(()) };
            new = start;
        }
        if let Some(request) = self.request.take() {
            self.skipped = self.unsent.len() - new.len();
            let (speech, dictation) = self.server.engine()?.dictate(request)?;
            (self.speech, self.dictation) = (Some(speech), Some(dictation));
        }
        Ok(self.dictation.iter_mut().try_for_each(|dictation| dictation.push(new))?)
    }

    /// Any text that had nothing to say, and then the end.
    fn conclude(&mut self) -> Option<Answer> {
        if !self.unsent.is_empty() {
            return Some(Answer::Text(std::mem::take(&mut self.unsent)));
        }
        if let Some(Answer::End { is_truncated, .. }) = &mut self.end {
            *is_truncated |= self.is_cut_off;
        }
        self.end.take()
    }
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

/// Where a sentence ends in the text that it came from, which may have other spacing, and scraps before it.
fn end_of(sentence: &str, text: &str) -> usize {
    let mut rest = text;
    for wanted in sentence.chars().filter(|&c| c != ' ') {
        rest = rest.split_once(wanted).map_or("", |(_, after)| after);
    }
    text.len() - rest.len()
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

    #[test]
    fn a_sentence_is_found_whatever_its_spacing_and_after_scraps() {
        let text = "\n...\n\nOne,\n  two é. One more.";
        assert_eq!(&text[end_of("One, two é.", text)..], " One more.");
    }
}
