//! The global allocator for Rust programs.

use core::alloc::{GlobalAlloc, Layout};

use crate::call::{Call, Function};
use crate::heap::{PointerArgument, Request, calls};
use crate::options::Options;
use crate::sys::{Untrusted, process};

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
    Call { function, caller: process::boundary() }
}

// SAFETY: blocks are disjoint, aligned, as long as asked and valid until freed, and nothing here
// unwinds.
unsafe impl GlobalAlloc for SlimGuard {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        calls::allocate(layout.into(), call(Function::RustAlloc), Some(&self.options))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        calls::allocate(layout.into(), call(Function::RustAllocZeroed), Some(&self.options))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the block up.
        calls::free(
            unsafe { with_layout(block, layout) },
            call(Function::RustDealloc),
            Some(&self.options),
        );
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let request = Request { size, align: layout.align() };
        // SAFETY: the caller gives the block up, unless this fails.
        let argument = unsafe { with_layout(block, layout) };
        calls::resize(argument, request, call(Function::RustRealloc), Some(&self.options))
    }
}

/// # Safety
/// As for [`Untrusted::new`].
#[inline(always)]
pub(crate) unsafe fn with_layout(block: *mut u8, layout: Layout) -> PointerArgument {
    // SAFETY: as the caller promised.
    PointerArgument::new(unsafe { Untrusted::new(block) }, Some(layout.size()))
}

impl From<Layout> for Request {
    #[inline(always)]
    fn from(layout: Layout) -> Self {
        Self { size: layout.size(), align: layout.align() }
    }
}
