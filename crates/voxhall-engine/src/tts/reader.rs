//! Reads a text out as items: who says what, and where there is silence.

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

impl ScriptItem {
    pub fn into_text(self) -> Option<String> {
        if let Self::Say { segment, .. } = self { Some(segment.text) } else { None }
    }
}

/// Where a job's items come from.
pub(crate) trait ScriptSource: Iterator<Item = Result<ScriptItem, Error>> + Send {
    /// Whether `next` is worth calling.
    fn may_be_ready(&self) -> bool;

    fn is_finished(&self) -> bool;
}

impl ScriptSource for std::vec::IntoIter<Result<ScriptItem, Error>> {
    fn may_be_ready(&self) -> bool {
        !self.is_finished()
    }

    fn is_finished(&self) -> bool {
        self.len() == 0
    }
}

pub(crate) struct ScriptReader {
    pub segmenter: Segmenter,
    pub cast: Cast,
    member: Arc<CastMember>,
}

impl ScriptReader {
    pub fn new(cast: Cast, text: String) -> Self {
        let mut reader = Self { segmenter: Segmenter::default(), member: cast.lead.clone(), cast };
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
            None if model.speaks_whole_segments && is_live => segmenter.opening_briefly(),
            None => segmenter,
        };
        self.suit_member();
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
        self.next_item().transpose()
    }
}

impl ScriptSource for ScriptReader {
    fn may_be_ready(&self) -> bool {
        self.segmenter.may_be_ready()
    }

    fn is_finished(&self) -> bool {
        self.segmenter.is_finished()
    }
}
