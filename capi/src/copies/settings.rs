//! `check_copies`, in the form that each call reads.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use allocator::{CheckCopies, raw};

use super::SHORT;
use crate::wrapped::{Id, TABLE, is_wrapped};

/// Linux starts the main stack with 128 KiB below the arguments, and never unmaps it. This leaves
/// room for the random gap between those and the auxiliary values.
const FIRST_STACK: usize = 96 << 10;

/// Each checks what those before it do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Level {
    Off = 1,
    Writes,
    Most,
    All,
}

/// They are zero until the library's constructor has run, and calls then take the longer way.
#[repr(C)]
pub(crate) struct Settings {
    /// A copy of fewer bytes needs no check of its source, and may skip libc.
    quick_below: AtomicUsize,
    /// Where the [`FIRST_STACK`] bytes start.
    first_stack: AtomicUsize,
    level: AtomicU8,
}

impl Settings {
    pub(crate) const fn new() -> Self {
        let (quick_below, first_stack) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self { quick_below, first_stack, level: AtomicU8::new(0) }
    }

    pub(crate) fn settle(&self) {
        let level = from_options();
        let has_wrapper = [Id::memcpy, Id::memmove, Id::memset].map(|id| is_wrapped(id as usize));
        if matches!(level, Level::Writes | Level::Most) && has_wrapper == [false; 3] {
            self.quick_below.store(SHORT + 1, Relaxed);
        }
        // SAFETY: it has no preconditions.
        let stack_top = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
        self.first_stack.store(stack_top.saturating_sub(FIRST_STACK), Relaxed);
        self.level.store(level as u8, Relaxed);
    }
}

/// Until the heap has started, there is no block to check.
#[cold]
fn from_options() -> Level {
    match raw::copy_checks() {
        None | Some(CheckCopies::Off) => Level::Off,
        Some(CheckCopies::Writes) => Level::Writes,
        Some(CheckCopies::All) => Level::All,
        Some(_) => Level::Most,
    }
}

#[inline(always)]
pub(super) fn level() -> Level {
    match TABLE.copies.level.load(Relaxed) {
        1 => Level::Off,
        2 => Level::Writes,
        3 => Level::Most,
        4 => Level::All,
        _ => from_options(),
    }
}

/// Whether the checks are known to be off.
#[inline(always)]
pub(super) fn is_surely_off() -> bool {
    TABLE.copies.level.load(Relaxed) == Level::Off as u8
}

#[inline(always)]
pub(super) fn is_quick(len: usize) -> bool {
    len < TABLE.copies.quick_below.load(Relaxed)
}

/// Whether a range is known to pass, by a lookup that calls nothing. Most local variables need none.
#[inline(always)]
pub(super) fn surely_fits(start: *const u8, len: usize) -> bool {
    start.addr().wrapping_sub(TABLE.copies.first_stack.load(Relaxed)) < FIRST_STACK
        || raw::surely_fits(start.addr(), len)
}
