//! What the unwinder finds.

/// The most frames that a stack can have.
pub(crate) const MAX_DEPTH: usize = 64;

/// A function that has not returned yet.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    /// Where it goes on. For a function that a signal interrupted, that address plus one, so that
    /// "less one" is inside the right instruction for every frame.
    pub(super) return_address: usize,
    pub(super) stack_pointer: usize,
}
