//! Which options a live heap may change.

use super::error::{OptionError, Problem};
use super::list::{IDS, Id, Options, Scope};

impl Options {
    /// Whether a live heap with these options may switch to `new`.
    pub(crate) fn check_change(&self, new: &Self) -> Result<(), OptionError> {
        let mut changed = IDS.iter().copied().filter(|&id| self.value(id) != new.value(id));
        // A live heap may switch between `default` and `light`, though the checks stay as they are.
        let follows_preset = new.check_copies == new.with_preset(new.preset).check_copies;
        let is_free = |id: Id| match id {
            Id::check_copies => follows_preset,
            _ => id.key().scope == Scope::Live,
        };
        let refused = changed.find(|&id| self.lock || !is_free(id));
        let problem = if self.lock { Problem::Locked } else { Problem::Fixed };
        refused.map_or(Ok(()), |id| Err(OptionError::new(problem(id), b"")))
    }
}
