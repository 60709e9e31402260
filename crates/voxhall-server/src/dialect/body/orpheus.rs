//! The Orpheus server's own speech fields.

use crate::error::Result;
use crate::http::{Count, fields};
use crate::speech::{SharedFields, Translate};

pub(crate) const TOKENS_PER_FRAME: usize = 7;

fields! {
    pub(crate) struct OrpheusFields {
        /// Means the same as `max_new_tokens`. On this server's routes, both count seven tokens to a frame.
        max_tokens: Option<Count>,
    }
}

impl Translate for OrpheusFields {
    fn translate(self, shared: &mut SharedFields) -> Result<()> {
        shared.max_new_tokens = shared.max_new_tokens.or(self.max_tokens);
        Ok(())
    }
}
