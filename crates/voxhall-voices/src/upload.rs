//! Checks a voice before it is stored, where it may replace a good one.

use std::sync::Arc;

use voxhall_audio::Decoder;
use voxhall_engine::{Clip, Engine, Error, ModelHandle, ModelInfo, Reference, Source, TranscriptionRequest};

use crate::material::checked_reference;
use crate::{Lease, Material, Memory, Result};

/// The recogniser's own mistakes stay well below this share of the words.
const PLAIN_MISMATCH: f64 = 0.4;

/// A voice that decodes, and has speech in each of its clips.
pub struct Upload {
    pub(crate) material: Material,
    source: Source,
    /// Whether the recogniser listened to a clip and heard no words.
    pub(crate) lacks_words: bool,
    _lease: Box<dyn Lease>,
}

impl Upload {
    pub async fn new(material: Material, memory: &Memory) -> Result<Self> {
        let mut lease = memory.lease();
        let decoded = material.decode(Decoder::clip, false, &mut *lease).await?;
        decoded.speech?;
        // The recogniser is given a copy of the samples.
        lease.resize(material.bytes() + 2 * decoded.reference.source().bytes())?;
        Ok(Self { material, source: decoded.reference.source().clone(), lacks_words: false, _lease: lease })
    }

    pub fn into_reference(self) -> Reference {
        Reference::new(self.source)
    }

    /// How long its clips last together.
    pub fn seconds(&self) -> f64 {
        self.source.seconds()
    }

    /// Gives a transcript to each clip that lacks one, and refuses a voice that none of the cloning models could
    /// speak in. `recogniser` takes the place of the engine's own. Returns warnings for the voice's owner.
    pub async fn review(
        &mut self,
        engine: &Engine,
        mut models: Vec<Arc<ModelInfo>>,
        recogniser: Option<ModelHandle>,
    ) -> Result<Vec<String>> {
        models.retain(|model| model.clones);
        // Only a missing transcript is worth listening for.
        self.objections(&models, |fault| !matches!(fault, Error::Invalid { field: "ref_text", .. }))?;
        let mut warnings = self.add_transcripts(engine, recogniser).await;
        warnings.extend(self.objections(&models, |_| true)?.iter().map(Error::to_string));
        Ok(warnings)
    }

    /// Why some of the models cannot use it. It is an error if none can.
    fn objections(&self, models: &[Arc<ModelInfo>], counts: impl Fn(&Error) -> bool) -> Result<Vec<Error>> {
        let faults = models.iter().filter_map(|model| model.check_reference(&self.source).err());
        let faults: Vec<_> = faults.filter(counts).collect();
        match faults.first() {
            Some(first) if faults.len() == models.len() => Err(first.clone().into()),
            _ => Ok(faults),
        }
    }

    /// Warns of transcripts that do not match their clips, or of a recogniser that could not be had.
    async fn add_transcripts(&mut self, engine: &Engine, recogniser: Option<ModelHandle>) -> Vec<String> {
        let mut warnings = Vec::new();
        let (Material::Recordings(recordings), Source::Clips(clips)) = (&mut self.material, &mut self.source)
        else {
            return warnings;
        };
        for (number, (recording, clip)) in (1..).zip(recordings.iter_mut().zip(clips)) {
            let mut request = TranscriptionRequest::new(clip.samples.clone(), clip.sample_rate);
            request.model.clone_from(&recogniser);
            let listen = async { engine.transcribe(request)?.transcript().await };
            let heard = listen.await.map(|heard| heard.text);
            match (heard, &clip.transcript) {
                (Ok(heard), _) if !heard.contains(char::is_alphanumeric) => {
                    self.lacks_words = true;
                    warnings.push(format!("the recogniser hears no words in clip {number}"));
                }
                (Err(error), None) => warnings.push(format!("clip {number} has no transcript: {error}")),
                (Err(_), Some(_)) => {}
                (Ok(heard), None) => {
                    let with_words = Clip::new(clip.samples.clone(), clip.sample_rate, Some(heard.clone()));
                    let is_plausible = checked_reference(Source::Clips(vec![with_words])).await.is_ok();
                    clip.transcript = is_plausible.then_some(heard);
                    recording.transcript.clone_from(&clip.transcript);
                }
                (Ok(heard), Some(given)) => {
                    let [(errors, words), (_, heard_words)] =
                        [(given, &heard), (&heard, given)].map(|(a, b)| voxhall_text::word_errors(a, b));
                    if errors as f64 > PLAIN_MISMATCH * words.max(heard_words) as f64 {
                        warnings.push(format!(
                            "the transcript does not match clip {number}, which seems to say {heard:?}"
                        ));
                    }
                }
            }
        }
        warnings
    }
}
