//! The budget of guards.

pub(in crate::sys) fn splits() -> usize {
    super::SPLITS.load(crate::sync::Relaxed)
}
