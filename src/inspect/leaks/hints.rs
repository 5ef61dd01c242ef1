//! What a program says about its own leaks, through the interface of LeakSanitizer.

use core::ffi::{CStr, c_char, c_int};
use core::mem::transmute;
use core::ops::Range;

use crate::inspect::view;
use crate::loader::{lookup, unexported};
use crate::sync::{AtomicUsize, Relaxed};
use crate::sys::{LockFreeTable, map_metadata};

/// The start and the length of each root region. An unused entry starts at zero.
static ROOTS: LockFreeTable<[AtomicUsize; 2], 250> = LockFreeTable::new();

/// Makes the block that has `address`, and all that it leads to, count as reachable.
pub fn keep(address: usize) {
    view::keep(address);
}

/// Starts or stops [keeping](keep) each block that this thread allocates. The calls nest.
pub fn keep_new_blocks(starts: bool) {
    view::keep_new_blocks(if starts { 1 } else { -1 });
}

/// Has the search look for pointers in a range, as far as it is readable then.
pub fn add_root(start: usize, len: usize) {
    let claim = |[first, _]: &[AtomicUsize; 2]| {
        first.compare_exchange(0, start.max(1), Relaxed, Relaxed).is_ok()
    };
    // SAFETY: `map_metadata` gives zeroed pages, which only the table knows of.
    unsafe { ROOTS.find(claim, map_metadata) }.inspect(|[_, length]| length.store(len, Relaxed));
}

/// Undoes one [`add_root`] with the same arguments.
pub fn remove_root(start: usize, len: usize) {
    let is_taken = |[first, length]: &&[AtomicUsize; 2]| {
        first.load(Relaxed) == start.max(1)
            && length.compare_exchange(len, 0, Relaxed, Relaxed).is_ok()
    };
    ROOTS.iter().find(is_taken).inspect(|[first, _]| first.store(0, Relaxed));
}

pub(super) fn roots() -> impl Iterator<Item = Range<usize>> {
    let each = ROOTS.iter().map(|root| root.each_ref().map(|word| word.load(Relaxed)));
    each.map(|[start, len]| start..start.saturating_add(len)).filter(|range| !range.is_empty())
}

/// The lines of suppressions that the program has for itself.
pub(super) fn suppressions() -> &'static [u8] {
    let find = |name| lookup::first_definition(name).or_else(|| unexported::function(name));
    // SAFETY: LeakSanitizer's header gives these names their types, and the text has to last.
    unsafe {
        let is_off = |address| transmute::<usize, extern "C" fn() -> c_int>(address)() != 0;
        if find("__lsan_is_turned_off").is_some_and(is_off) {
            return b"leak:*";
        }
        let call = |address| transmute::<usize, extern "C" fn() -> *const c_char>(address)();
        let text = find("__lsan_default_suppressions").map(call).filter(|text| !text.is_null());
        text.map_or(&[], |text| CStr::from_ptr(text).to_bytes())
    }
}
