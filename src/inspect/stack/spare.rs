//! Room for a signal handler's work. An alternate signal stack can be as short as 8 KiB, as it is in
//! Rust's `std`, and the kernel's frame takes almost half of that.

use super::unwind;
use crate::os::signal;
use crate::sys::memory::{self, Access};

/// A multiple of every page size, and many times what an unoptimised report takes.
const BYTES: usize = 128 << 10;

/// Runs `work` on a new stack, or on this one if there is no memory. `work` can't unwind to here.
pub(crate) fn on_spare_stack(mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    let Some(start) = memory::map(BYTES, Access::ReadWrite) else { return work() };
    // The kernel would think the alternate stack unused, and put another handler over our frames.
    signal::with_all_blocked(|| {
        // SAFETY: the mapping is ours alone, and its end is aligned.
        unsafe { unwind::call_on_stack(start + BYTES, run, &mut work) }
    });
    // SAFETY: the call that used it has returned.
    unsafe { memory::unmap(start, BYTES) };
}
