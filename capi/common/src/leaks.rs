//! Lists of live and lost blocks.
#![expect(non_camel_case_types, reason = "the names are C's")]

use core::ffi::{c_int, c_void};

use allocator::leaks::{self, Checkpoint, Error, Leaks};
use allocator::raw;

use crate::heap::slimguard_heap;

/// A moment, to list only the blocks that any thread allocated or reallocated after it. Zero is
/// the start of the process.
pub type slimguard_checkpoint = u64;

/// Selects all live blocks.
pub const SLIMGUARD_LEAKS_LIVE: c_int = 0;
/// Selects the live blocks that no pointer leads to. Other threads are paused during the search.
pub const SLIMGUARD_LEAKS_LOST: c_int = 1;

/// The blocks that one stack allocated in one heap. Later versions may add fields at the end.
#[repr(C)]
pub struct slimguard_site {
    /// The sum of their sizes.
    pub bytes: usize,
    /// Their addresses.
    pub blocks: *const *mut c_void,
    /// The number of blocks.
    pub count: usize,
    /// Their heap.
    pub heap: slimguard_heap,
    /// Return addresses, innermost first, as backtrace() gives them. They last for ever.
    pub frames: *const *mut c_void,
    /// The number of frames, which is 0 if the heap was recording no stacks.
    pub depth: usize,
}

/// Receives a site, which is valid until it returns. It returns false to stop.
pub type slimguard_site_visitor =
    Option<unsafe extern "C" fn(site: *const slimguard_site, context: *mut c_void) -> bool>;

fn with_list(since: slimguard_checkpoint, which: c_int, work: impl FnOnce(Leaks)) -> c_int {
    let finish = |list: Result<Leaks, Error>| match list.map(work) {
        Ok(()) => 0,
        Err(Error::NoMemoryMap) => libc::ENOENT,
        Err(_) => libc::ENOMEM,
    };
    match (raw::checkpoint(since), which) {
        (Some(since), SLIMGUARD_LEAKS_LIVE) => with_live(since, finish),
        (Some(since), SLIMGUARD_LEAKS_LOST) => raw::with_lost(since, finish),
        _ => libc::EINVAL,
    }
}

/// Kept apart so that its locals are no part of the stack that a search for lost blocks reads.
#[inline(never)]
fn with_live(since: Checkpoint, work: impl FnOnce(Result<Leaks, Error>) -> c_int) -> c_int {
    work(leaks::live(since))
}

/// This moment. Blocks remember it only while their heap has leaks, trace or a stack_depth.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_leaks_checkpoint() -> slimguard_checkpoint {
    raw::checkpoint_number(Checkpoint::now())
}

/// Shows `visit` the blocks of all heaps that came after `since`, by call site and largest first.
///
/// `which` is SLIMGUARD_LEAKS_LIVE or SLIMGUARD_LEAKS_LOST. It works on a copy, so `visit` may
/// allocate and free. Returns 0, ENOMEM, EINVAL, or ENOENT if a search can't read /proc.
///
/// # Safety
/// `visit` returns: no longjmp, no exception.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_leaks_list(
    since: slimguard_checkpoint,
    which: c_int,
    visit: slimguard_site_visitor,
    context: *mut c_void,
) -> c_int {
    let Some(visit) = visit else { return libc::EINVAL };
    with_list(since, which, |list| {
        list.sites().all(|site| {
            let site = slimguard_site {
                bytes: site.bytes,
                blocks: site.blocks.as_ptr().cast(),
                count: site.blocks.len(),
                heap: raw::handle_of(site.heap),
                frames: site.stack.frames().as_ptr().cast(),
                depth: site.stack.frames().len(),
            };
            // SAFETY: the program vouches for its function.
            unsafe { visit(&site, context) }
        });
    })
}

/// Writes what slimguard_leaks_list would show to standard error, or to the log's file.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_leaks_log(since: slimguard_checkpoint, which: c_int) -> c_int {
    with_list(since, which, |list| list.log())
}

/// Frees what slimguard_leaks_list would show, and stores the number of blocks in *freed unless
/// that is NULL.
///
/// libc and the loader keep blocks for their own use. So with SLIMGUARD_LEAKS_LIVE a block is left
/// alone if one of them allocated it, or if its call site is unknown.
///
/// # Safety
/// No thread and no library uses or frees one of the blocks again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_leaks_free(
    since: slimguard_checkpoint,
    which: c_int,
    freed: *mut usize,
) -> c_int {
    // SAFETY: the program is done with the blocks, and gave null or a place for the result.
    with_list(since, which, |list| unsafe {
        let count = list.free();
        if let Some(freed) = freed.as_mut() {
            *freed = count;
        }
    })
}
