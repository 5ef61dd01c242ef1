//! `check_copies`, in the form that each call reads.

use core::sync::atomic::Ordering::Relaxed;

use allocator::{CheckCopies, raw};

use crate::wrapped::list::Id;
use crate::wrapped::next::{CopySettings, TABLE, is_wrapped};

/// `check_copies=most` checks the source of a longer copy. Up to this length, the jump to libc would cost
/// about as much as the work.
pub(super) const SHORT: usize = 32;

/// Linux starts the main stack with 128 KiB below the arguments, and never unmaps it. This leaves
/// room for the random gap between those and the auxiliary values.
const FIRST_STACK: usize = 96 << 10;

/// Each checks what those before it do.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Level {
    Off = 1,
    Writes,
    Most,
    All,
}

/// Fills the settings in, once the heap has its options.
pub(crate) fn apply_options(settings: &CopySettings) {
    let level = from_options();
    let has_wrapper = [Id::memcpy, Id::memmove, Id::memset].map(|id| is_wrapped(id as usize));
    if matches!(level, Level::Writes | Level::Most) && has_wrapper == [false; 3] {
        settings.quick_below.store(SHORT + 1, Relaxed);
    }
    // SAFETY: it has no preconditions.
    let stack_top = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
    settings.first_stack.store(stack_top.saturating_sub(FIRST_STACK), Relaxed);
    settings.level.store(level as u8, Relaxed);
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
pub(crate) fn level() -> Level {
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
