//! The models that have been loaded since the start, and which of them go when.

use std::time::{Duration, Instant};

use voxhall_engine::ModelHandle;
use voxhall_engine::model::{KnownModel, NoRoom};

#[derive(Default)]
pub(super) struct Residents(Vec<Resident>);

pub(super) struct Resident {
    pub known: KnownModel,
    model: ModelHandle,
    bytes: usize,
    last_used: Instant,
    pub stay: Stay,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stay {
    WhileUsed,
    /// An admin has loaded it.
    UntilUnloaded,
    /// An admin has unloaded it, and it goes when its requests have ended.
    Leaving,
}

impl Residents {
    pub fn add(&mut self, known: KnownModel, model: ModelHandle, bytes: usize) {
        self.0.push(Resident { known, model, bytes, last_used: Instant::now(), stay: Stay::WhileUsed });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Resident> {
        self.0.iter()
    }

    pub fn find(&mut self, is_it: impl Fn(&KnownModel) -> bool) -> Option<&mut Resident> {
        self.0.iter_mut().find(|resident| is_it(&resident.known))
    }

    pub fn lend(&mut self, name: &str) -> Option<ModelHandle> {
        let resident = self.find(|known| known.name == name)?;
        resident.last_used = Instant::now();
        Some(resident.model.clone())
    }

    /// Call it often, since it is also how use is noticed.
    pub fn take_expired(&mut self, patience: Duration) -> Vec<Resident> {
        let has_expired = |resident: &mut Resident| match resident.stay {
            _ if resident.model.is_shared() => {
                resident.last_used = Instant::now();
                false
            }
            Stay::WhileUsed => resident.last_used.elapsed() >= patience,
            Stay::UntilUnloaded => false,
            Stay::Leaving => true,
        };
        self.0.extract_if(.., has_expired).collect()
    }

    /// The idle one that was used least recently, unless all of them together would not make the room.
    pub fn take_for(&mut self, shortage: &NoRoom) -> Option<Resident> {
        let could_help = |(_, resident): &(usize, &Resident)| {
            let holds_that_memory = !(shortage.is_on_card && resident.model.is_on_cpu());
            holds_that_memory && resident.stay != Stay::UntilUnloaded && !resident.model.is_shared()
        };
        let idle = self.0.iter().enumerate().filter(could_help);
        let bytes: usize = idle.clone().map(|(_, resident)| resident.bytes).sum();
        let (oldest, _) = idle.min_by_key(|(_, resident)| resident.last_used)?;
        (bytes >= shortage.lacking_bytes).then(|| self.0.remove(oldest))
    }
}
