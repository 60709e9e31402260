//! Speaks an answer while it is being written.
//!
//! Each sentence's text comes just before its codes. Clients decode what they have whenever text
//! arrives, so text in the middle of a sentence would break its sound.

use async_stream::try_stream;
use futures_util::future::Either;
use futures_util::stream::{BoxStream, StreamExt};
use voxhall_engine::{Answer, Error, Event, Reply, Request};

use crate::error::Result;
use crate::state::Server;

/// The end of an answer's text that is to be spoken, or `None` until the text shows where that starts.
pub(crate) type SpokenPart = fn(&str) -> Option<&str>;

pub(super) fn speak(
    server: Server,
    mut reply: Reply<Answer>,
    mut request: Request,
    spoken_part: SpokenPart,
) -> BoxStream<'static, Result<Answer>> {
    let answers = try_stream! {
        // What has been written and not yet given out.
        let mut unsent = String::new();
        // The chat's last answer, which waits for the speech to end.
        let mut end = None;
        // Speech that took a slot in the engine before its first words could keep the chat from getting one.
        let start = loop {
            match reply.next().await? {
                Some(Answer::Text(text)) => unsent.push_str(&text),
                last => {
                    // It never came to an answer, so all of it is one.
                    request.text.clone_from(&unsent);
                    end = last;
                    break None;
                }
            }
            if let Some(spoken) = spoken_part(&unsent) {
                break Some(unsent.len() - spoken.len());
            }
        };
        let mut is_cut_off = false;
        if !unsent.is_empty() {
            let (mut speech, dictation) = server.engine()?.dictate(request)?;
            let mut dictation = start.map(|_| dictation);
            let mut skipped = start.unwrap_or(0);
            dictation.iter_mut().try_for_each(|dictation| dictation.push(&unsent[skipped..]))?;
            let mut is_speaking = true;
            while is_speaking || dictation.is_some() {
                let next = tokio::select! {
                    written = reply.next(), if dictation.is_some() => Either::Left(written),
                    spoken = speech.next(), if is_speaking => Either::Right(spoken),
                };
                match next {
                    Either::Left(Ok(Some(Answer::Text(text)))) => {
                        unsent.push_str(&text);
                        dictation.iter_mut().try_for_each(|dictation| dictation.push(&text))?;
                    }
                    Either::Left(last) => {
                        end = last?;
                        dictation = None;
                    }
                    Either::Right(Ok(Some(Event::Codes(codes)))) => yield Answer::Codes(codes),
                    Either::Right(Ok(Some(Event::Sentence(sentence)))) => {
                        let length = skipped + end_of(&sentence, &unsent[skipped..]);
                        skipped = 0;
                        yield Answer::Text(unsent.drain(..length).collect());
                    }
                    Either::Right(Err(Error::Truncated)) => {
                        is_cut_off = true;
                        is_speaking = false;
                    }
                    Either::Right(other) => is_speaking = other?.is_some(),
                }
            }
        }
        // Any text that had nothing to say.
        if !unsent.is_empty() {
            yield Answer::Text(unsent);
        }
        if let Some(Answer::End { prompt_tokens, tokens, is_truncated }) = end {
            yield Answer::End { prompt_tokens, tokens, is_truncated: is_truncated || is_cut_off };
        }
    };
    answers.boxed()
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
    fn a_sentence_is_found_whatever_its_spacing_and_after_scraps() {
        let text = "\n...\n\nOne,\n  two é. One more.";
        assert_eq!(&text[end_of("One, two é.", text)..], " One more.");
    }
}
