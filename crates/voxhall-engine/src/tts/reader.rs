//! Reads a text out as a script: who says what, and where there is silence.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use voxhall_text::{Piece, Segment, Segmenter};

use super::cast::{Cast, CastMember};
use crate::api::{Delivery, Error};

pub(crate) enum ScriptItem {
    Say {
        member: Arc<CastMember>,
        segment: Segment,
        /// A speaker's mark from an earlier part of the text, which the model must be told again.
        turn: String,
    },
    Silence(Duration),
}

pub(crate) struct ScriptReader {
    pub segmenter: Segmenter,
    pub cast: Cast,
    member: Arc<CastMember>,
    /// What another reader has read out for this one. It comes before any text.
    pub ahead: VecDeque<ScriptItem>,
}

impl ScriptReader {
    pub fn new(cast: Cast, text: String) -> Self {
        let mut reader =
            Self { segmenter: Segmenter::default(), member: cast.lead.clone(), cast, ahead: VecDeque::new() };
        reader.turn_to(text);
        reader
    }

    /// Starts another text, in the voice that was speaking.
    pub fn turn_to(&mut self, text: String) {
        let style = self.member.style.clone();
        let segmenter =
            if self.cast.is_dictated() { Segmenter::open(text, style) } else { Segmenter::new(text, style) };
        let model = &self.cast.lead.model.info;
        let is_live = self.cast.request.delivery == Delivery::Live;
        self.segmenter = match self.cast.request.chunk_for(model) {
            Some(bytes) => segmenter.in_chunks(bytes, is_live),
            None if model.speaks_whole_segments => segmenter.starting_whole(),
            None => segmenter,
        };
        self.suit_member();
    }

    pub fn is_finished(&self) -> bool {
        self.ahead.is_empty() && self.segmenter.is_finished()
    }

    /// Whether `next` is worth calling.
    pub fn may_be_ready(&self) -> bool {
        !self.ahead.is_empty() || self.segmenter.may_be_ready()
    }

    fn suit_member(&mut self) {
        self.segmenter.restyle(self.member.style.clone());
        self.segmenter.join_tiny_sentences(self.member.model.info.samples_tokens);
    }

    fn next_item(&mut self) -> Result<Option<ScriptItem>, Error> {
        while let Some(piece) = self.segmenter.next().transpose()? {
            match piece {
                Piece::Speech(segment) => {
                    let Some(segment) = self.cast.readable(&self.member, segment)? else { continue };
                    return Ok(Some(ScriptItem::Say {
                        member: self.member.clone(),
                        segment,
                        turn: String::new(),
                    }));
                }
                Piece::Silence(length) => return Ok(Some(ScriptItem::Silence(length))),
                Piece::Voice(Some(name)) => self.member = self.cast.member(&name)?,
                Piece::Voice(None) => self.member = self.cast.lead.clone(),
                _ => {}
            }
            self.suit_member();
        }
        Ok(None)
    }
}

impl Iterator for ScriptReader {
    type Item = Result<ScriptItem, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.ahead.pop_front().map(Ok).or_else(|| self.next_item().transpose())
    }
}
