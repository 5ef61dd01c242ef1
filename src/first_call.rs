//! Lets a Rust program's global allocator make the first call, since that decides the options.
//!
//! A query or a named heap could come first otherwise, and would have the environment read although the
//! program's options forbid it.

use core::alloc::Layout;

use crate::inspect::report::segv;
use crate::startup;
use crate::sync::{AtomicBool, Relaxed};

static IS_MADE: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array.00100")]
static AT_START: extern "C" fn() = make;

#[inline(always)]
pub(crate) extern "C" fn make() {
    if !IS_MADE.load(Relaxed) {
        allocate_once();
    }
}

#[cold]
fn allocate_once() {
    // The global allocator may be one that calls `malloc`, or may be starting the heap just now.
    if IS_MADE.swap(true, Relaxed) || startup::process().is_some() {
        return;
    }
    let layout = Layout::new::<u8>();
    // SAFETY: the size is not zero, and the block goes back with its own layout.
    segv::before_main(|| unsafe {
        let block = core::hint::black_box(alloc::alloc::alloc(layout));
        if !block.is_null() {
            alloc::alloc::dealloc(block, layout);
        }
    });
}
