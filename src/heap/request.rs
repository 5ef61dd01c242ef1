//! What a call asks for, and what it gives back.

use crate::block::Expected;
use crate::call::Function;
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::Untrusted;
use crate::sys::region::{self, MaybeRegion};

/// Set once some `operator new` or `delete` that isn't ours is known to be in use.
pub(crate) static FAMILIES_ARE_MIXED: AtomicBool = AtomicBool::new(false);

/// The block that a caller wants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) size: usize,
    /// A power of two, or the request fails.
    pub(crate) align: usize,
}

/// A block that the program gives back.
pub(crate) struct PointerArgument {
    pub(super) pointer: Untrusted,
    /// The size that the program claims, if it gives one.
    pub(super) size: Option<usize>,
    /// What the page map has for the pointer.
    pub(super) near: MaybeRegion,
}

impl PointerArgument {
    pub(super) const NOTHING: Self = Self { pointer: Untrusted::NULL, size: None, near: None };

    #[inline(always)]
    pub(crate) fn new(pointer: Untrusted, size: Option<usize>) -> Self {
        Self { near: region::near(pointer.address()), pointer, size }
    }

    /// The size and family that the caller must get right.
    #[inline(always)]
    pub(super) fn expected(&self, function: Function, checks_delete: bool) -> Expected {
        let is_strict = checks_delete && !FAMILIES_ARE_MIXED.load(Relaxed);
        let size = self.size.filter(|_| is_strict || function.has_layout());
        Expected { size, family: is_strict.then(|| function.family()), is_plain: false }
    }
}
