//! Reading the trace.
#![expect(non_camel_case_types, reason = "the names are C's")]

use core::ffi::{c_int, c_void};

use allocator::raw;
use allocator::trace::{self, Event, Function};

use crate::heap::slimguard_heap;

/// The kind of a call. Each is one bit, so that a filter can join them. Later versions may add kinds.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum slimguard_call {
    /// malloc.
    SLIMGUARD_CALL_MALLOC = 1,
    /// calloc.
    SLIMGUARD_CALL_CALLOC = 2,
    /// realloc or reallocarray.
    SLIMGUARD_CALL_REALLOC = 4,
    /// aligned_alloc, posix_memalign, memalign, valloc or pvalloc.
    SLIMGUARD_CALL_ALIGNED = 8,
    /// free and its sized forms.
    SLIMGUARD_CALL_FREE = 16,
    /// operator new.
    SLIMGUARD_CALL_NEW = 32,
    /// `operator new[]`.
    SLIMGUARD_CALL_NEW_ARRAY = 64,
    /// operator delete.
    SLIMGUARD_CALL_DELETE = 128,
    /// `operator delete[]`.
    SLIMGUARD_CALL_DELETE_ARRAY = 256,
}

/// One call by the program. Later versions may add fields at the end.
#[repr(C)]
pub struct slimguard_event {
    /// Nanoseconds since the trace began.
    pub time: u64,
    /// The heap that served the call.
    pub heap: slimguard_heap,
    /// The kernel's id of the calling thread.
    pub thread: u32,
    /// What was called.
    pub call: slimguard_call,
    /// The block that was returned or freed, or NULL if the allocation failed.
    pub address: *const c_void,
    /// The block that was passed to realloc, and otherwise NULL.
    pub old_address: *const c_void,
    /// The bytes that were asked for, or the size of the block that was freed.
    pub size: usize,
    /// The alignment that was asked for, or 1 if none was.
    pub alignment: usize,
    /// Return addresses, innermost first, as backtrace() gives them. They last for ever.
    pub frames: *const *mut c_void,
    /// The number of frames.
    pub depth: usize,
}

/// Which events to read. An event must match each field that is not zero.
#[repr(C)]
pub struct slimguard_trace_filter {
    /// Points to the heap.
    pub heap: *const slimguard_heap,
    /// The kernel's id of the thread.
    pub thread: u32,
    /// Values of slimguard_call, joined with |.
    pub calls: u32,
    /// The address or the old address.
    pub address: *const c_void,
    /// The least size.
    pub min_size: usize,
    /// The greatest size.
    pub max_size: usize,
    /// Only events later than this time.
    pub after: u64,
}

/// Receives an event, which is valid until it returns. It returns false to stop.
pub type slimguard_event_visitor =
    Option<unsafe extern "C" fn(event: *const slimguard_event, context: *mut c_void) -> bool>;

fn translate(event: &Event) -> slimguard_event {
    use slimguard_call::*;
    slimguard_event {
        time: event.time,
        heap: raw::handle_of(event.heap),
        thread: event.thread,
        call: match event.function {
            Function::Calloc | Function::RustAllocZeroed => SLIMGUARD_CALL_CALLOC,
            Function::Realloc | Function::RustRealloc => SLIMGUARD_CALL_REALLOC,
            Function::Aligned => SLIMGUARD_CALL_ALIGNED,
            Function::Free | Function::RustDealloc => SLIMGUARD_CALL_FREE,
            Function::New => SLIMGUARD_CALL_NEW,
            Function::NewArray => SLIMGUARD_CALL_NEW_ARRAY,
            Function::Delete => SLIMGUARD_CALL_DELETE,
            Function::DeleteArray => SLIMGUARD_CALL_DELETE_ARRAY,
            _ => SLIMGUARD_CALL_MALLOC,
        },
        address: event.address as *const c_void,
        old_address: event.old_address as *const c_void,
        size: event.size,
        alignment: event.alignment,
        frames: event.stack.frames().as_ptr().cast(),
        depth: event.stack.frames().len(),
    }
}

impl slimguard_trace_filter {
    /// # Safety
    /// `heap` is null or readable.
    unsafe fn accepts(&self, event: &slimguard_event) -> bool {
        // SAFETY: as the caller promised.
        unsafe { self.heap.as_ref() }.is_none_or(|&heap| heap == event.heap)
            && (self.thread == 0 || self.thread == event.thread)
            && (self.calls == 0 || self.calls & event.call as u32 != 0)
            && (self.address.is_null()
                || [event.address, event.old_address].contains(&self.address))
            && self.min_size <= event.size
            && (self.max_size == 0 || event.size <= self.max_size)
            && self.after < event.time
    }
}

/// Shows `visit` the events in memory that match `filter`, or all if that is NULL, oldest first.
///
/// It works on a copy, so `visit` may allocate. Returns 0, ENOMEM, or EINVAL if `visit` is NULL.
///
/// # Safety
/// `visit` returns: no longjmp, no exception.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_trace_read(
    filter: *const slimguard_trace_filter,
    visit: slimguard_event_visitor,
    context: *mut c_void,
) -> c_int {
    let Some(visit) = visit else { return libc::EINVAL };
    let Some(events) = trace::events() else { return libc::ENOMEM };
    for event in events.iter().map(translate) {
        // SAFETY: the program vouches for its filter and its function.
        if unsafe { filter.as_ref().is_none_or(|f| f.accepts(&event)) && !visit(&event, context) } {
            break;
        }
    }
    0
}

/// Forgets the events in memory, and sets the count of dropped ones to zero. A file keeps its events.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_trace_clear() {
    trace::clear();
}

/// The events lost since the trace was cleared: with a file, those that could not be written, and
/// without one, those that newer events pushed out of memory.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_trace_dropped() -> u64 {
    trace::dropped()
}
