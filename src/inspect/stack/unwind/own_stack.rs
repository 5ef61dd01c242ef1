//! Which pages a walk can read without asking the kernel.
//!
//! That a page was readable says nothing of later: programs unmap the stacks of coroutines and of
//! ended threads, and a damaged frame pointer can lead there. Only the stack that a thread was
//! started on lasts as long as the thread. So each thread remembers how far down that one reaches.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::os::identity;
use crate::os::probe::is_readable;
use crate::sys::{GOLDEN, process};

/// No page is smaller.
pub(super) const PAGE: usize = 4096;
/// A frame that seems larger than this comes from a damaged or misread register.
pub(super) const MAX_FRAME_BYTES: usize = 64 << 20;

/// This bounds what a walk on some other stack spends on finding that out.
const PROBES_PER_WALK: usize = 8;
/// The bits of an entry that count pages. The others tell its thread.
const PAGES: usize = 2 * (MAX_FRAME_BYTES / PAGE) - 1;

static THREADS: [AtomicUsize; 512] = [const { AtomicUsize::new(0) }; 512];

/// From the page of `stack_pointer` to the top of this thread's own stack, if it is known to be
/// on that one.
pub(super) fn above(stack_pointer: usize) -> Option<Range<usize>> {
    let thread = identity::thread_id();
    // The kernel puts the random bytes atop the first stack, and libc a descriptor atop any other.
    let is_first = thread == identity::process_id();
    let top = if is_first {
        process::auxiliary_value(libc::AT_RANDOM)
    } else {
        process::current_thread()
    };
    let (start, end) = (stack_pointer & !(PAGE - 1), top & !(PAGE - 1));
    let wanted = end.checked_sub(start).filter(|&bytes| bytes <= MAX_FRAME_BYTES)? / PAGE;

    let key = (end.rotate_left(16) ^ thread as usize).wrapping_mul(GOLDEN) & !PAGES;
    let entry = &THREADS[key >> (usize::BITS - THREADS.len().ilog2())];
    let found = entry.load(Relaxed);
    let mut known = if found & !PAGES == key { found & PAGES } else { 0 };
    if known < wanted {
        // A guard page or a gap lies below the stack, and stops this.
        let next = (known + 1..=wanted).take(PROBES_PER_WALK);
        known += next.take_while(|pages| is_readable(end - pages * PAGE)).count();
        entry.store(key | known, Relaxed);
    }
    (known >= wanted).then_some(start..end + PAGE)
}
