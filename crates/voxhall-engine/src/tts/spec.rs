//! What a job is given: its request's wishes, and what its voices have kept from earlier segments.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use voxhall_audio::Loudness;

use super::cast::{Cast, CastMember};
use crate::api::{Delivery, Owner};
use crate::model::erased::Opaque;

/// What a voice's next segment inherits.
#[derive(Clone, Default)]
pub(crate) struct VoiceState {
    pub(super) carry: Option<Opaque>,
    pub(super) loudness: Loudness,
}

/// By the numbers of their members.
pub(crate) type VoiceStates = HashMap<usize, VoiceState>;

/// What a checked request wants of its job.
pub(crate) struct JobSpec {
    /// Who is expected to speak first.
    pub member: Arc<CastMember>,
    pub seed: u64,
    pub voice_states: Arc<Mutex<VoiceStates>>,
    pub is_dictated: bool,
    /// Its place in a long-form job. A text chunk goes on after a segment that stopped early, and reports that at its end.
    pub text_chunk: Option<usize>,
    pub timestamps: bool,
    /// The samples in a frame of codes, if those are wanted in place of audio.
    pub code_frame: Option<usize>,
    /// The part of the speed that the model leaves to the reader.
    pub stretch: f64,
    /// In seconds.
    pub lead_in: f64,
    pub delivery: Delivery,
    pub owner: Option<Owner>,
    pub is_short: bool,
}

impl JobSpec {
    pub fn of(cast: &Cast) -> Self {
        Self {
            member: cast.lead.clone(),
            seed: cast.request.seed_or_any(),
            voice_states: Arc::default(),
            is_dictated: cast.is_dictated(),
            text_chunk: None,
            timestamps: cast.request.timestamps,
            code_frame: cast.code_frame,
            stretch: cast.stretch().into(),
            lead_in: cast.request.lead_in.as_secs_f64(),
            delivery: cast.request.delivery,
            owner: cast.request.owner,
            is_short: false,
        }
    }
}
