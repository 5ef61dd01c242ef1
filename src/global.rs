//! The global allocator for Rust programs.

use core::alloc::{GlobalAlloc, Layout};

use crate::bytes::opaque;
use crate::call::{Call, Function};
use crate::heap::fast;
use crate::inspect::stack;
use crate::options::Options;

/// The allocator, for `#[global_allocator]`.
///
/// ```
/// #[global_allocator]
/// static ALLOC: slimguard::SlimGuard = slimguard::SlimGuard::new();
///
/// let greeting = String::from("hello");
/// assert_eq!(slimguard::query::block(greeting.as_ptr()).map(|block| block.size), Some(5));
/// ```
///
/// All values of this type share one heap, which takes its options from the first to be used.
#[derive(Debug)]
pub struct SlimGuard {
    options: Options,
}

impl SlimGuard {
    /// The allocator with [`Options::new`].
    pub const fn new() -> Self {
        Self::with_options(Options::new())
    }

    /// The allocator with these options. `SLIMGUARD_OPTIONS` applies on top, unless they refuse it.
    pub const fn with_options(options: Options) -> Self {
        Self { options }
    }
}

impl Default for SlimGuard {
    fn default() -> Self {
        Self::new()
    }
}

/// Stable Rust can't tell a function its return address, so the stack is unwound when it is needed.
#[inline(always)]
pub(crate) fn call(function: Function) -> Call {
    Call { function, caller: stack::boundary() }
}

// SAFETY: blocks are disjoint, aligned, as long as asked and valid until freed, and nothing here
// unwinds.
unsafe impl GlobalAlloc for SlimGuard {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let call = call(Function::RustAlloc);
        fast::allocate(layout.size(), layout.align(), call, &self.options) as *mut u8
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let call = call(Function::RustAllocZeroed);
        fast::allocate(layout.size(), layout.align(), call, &self.options) as *mut u8
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let call = call(Function::RustDealloc);
        fast::free(opaque(block as usize), Some(layout.size()), call, &self.options);
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let call = call(Function::RustRealloc);
        let address = opaque(block as usize);
        fast::reallocate(address, Some(layout.size()), size, layout.align(), call, &self.options)
            as *mut u8
    }
}
