//! The entry points. Each tries the copies of the steps in turn, from the fastest: see
//! [`Mode`]. The last is a loop that holds the heap for one attempt at a time, so that a report
//! runs with no lock held.
//!
//! `options` start the default heap, if this is the first call. Failure is a null pointer, and
//! leaves a given block alone.

use core::ptr::{NonNull, null_mut};

use super::diagnose::{Diagnosis, heap_at};
use super::observer::{Handle, Inspector, Observer};
use super::process;
use super::registry::Entered;
pub(crate) use super::steps::Given;
use super::steps::{Refused, Request};
use super::thread::{Process, Thread};
use super::watch::Attempt;
use crate::call::Call;
use crate::fault::{Fault, FaultKind};
use crate::logic::class::{NARROW_LIMIT, QUANTUM};
use crate::mode::Mode;
use crate::options::Options;
use crate::sys::{Untrusted, tls};

#[inline(always)]
fn is_narrow(Request { size, align }: Request) -> bool {
    size.wrapping_sub(1) < NARROW_LIMIT && align <= QUANTUM
}

#[inline(always)]
fn inline<T>(
    applies: impl FnOnce(Mode) -> bool,
    width: impl FnOnce(Mode) -> Mode,
    call: Call,
    steps: impl FnOnce(Attempt) -> Result<T, Refused>,
) -> Option<T> {
    tls::with(
        #[inline(always)]
        |thread| {
            let (thread, mode) = thread.map(|thread| (thread, thread.mode()))?;
            applies(mode).then_some(())?;
            steps(Attempt::cached(thread, width(mode.inline()), call)).ok()
        },
    )
}

#[inline(always)]
fn cached<T>(
    width: impl FnOnce(Mode) -> Mode,
    call: Call,
    steps: impl FnOnce(Attempt) -> Result<T, Refused>,
) -> Option<T> {
    tls::with(
        #[inline(always)]
        |thread| {
            let thread = thread?;
            let result =
                steps(Attempt::cached(thread, width(thread.mode().cached()?), call)).ok()?;
            thread.process.settle_suspicion(thread.heap, Some(thread), call);
            Inspector::call_ended();
            Some(result)
        },
    )
}

/// Allocates in the thread's current heap.
#[inline(always)]
pub(crate) fn allocate(request: Request, call: Call, options: &Options) -> *mut u8 {
    if !is_narrow(request) {
        return allocate_wide(request, call, options);
    }
    inline(
        Mode::allocates_inline,
        Mode::narrow_only,
        call,
        #[inline(always)]
        |attempt| attempt.allocate(request),
    )
    .map_or_else(|| allocate_narrow(request, call, options), NonNull::as_ptr)
}

#[inline(never)]
fn allocate_narrow(request: Request, call: Call, options: &Options) -> *mut u8 {
    cached(
        Mode::narrow_only,
        call,
        #[inline(always)]
        |attempt| attempt.allocate(request),
    )
    .map_or_else(|| allocate_cached(request, call, options), NonNull::as_ptr)
}

#[inline(never)]
fn allocate_wide(request: Request, call: Call, options: &Options) -> *mut u8 {
    let applies = |mode: Mode| mode.allocates_inline() && request.align <= QUANTUM;
    let aligned = Request { align: QUANTUM, ..request };
    inline(
        applies,
        Mode::wide_only,
        call,
        #[inline(always)]
        |attempt| attempt.allocate(aligned),
    )
    .map_or_else(|| allocate_cached(request, call, options), NonNull::as_ptr)
}

#[inline(never)]
fn allocate_cached(request: Request, call: Call, options: &Options) -> *mut u8 {
    cached(
        Mode::wide_only,
        call,
        #[inline(always)]
        |attempt| attempt.allocate(request),
    )
    .map_or_else(|| allocate_in(None, request, call, options), NonNull::as_ptr)
}

/// Allocates in a heap, or with `None`, in the thread's current one.
#[inline(never)]
pub(crate) fn allocate_in(
    heap: Option<Handle>,
    request: Request,
    call: Call,
    options: &Options,
) -> *mut u8 {
    let Some(process) = process::start(options) else { return null_mut() };
    let enter = |thread: Option<&Thread>| {
        process.enter(heap.or(thread.map(Thread::current)).unwrap_or(Handle::DEFAULT), thread)
    };
    persist(process, call, (None, Some(request)), enter, |attempt| attempt.allocate(request))
        .map_or(null_mut(), NonNull::as_ptr)
}

/// Frees a block of any heap, or does nothing for null.
#[inline(always)]
pub(crate) fn free(given: Given, call: Call, options: &Options) {
    if inline(
        Mode::frees_inline,
        Mode::narrow_only,
        call,
        #[inline(always)]
        |attempt| attempt.free(given),
    )
    .is_none()
        && given.pointer.address() != 0
    {
        free_wide(given.pointer, given.size, call, options);
    }
}

#[inline(never)]
fn free_wide(pointer: Untrusted, size: Option<usize>, call: Call, options: &Options) {
    if inline(
        Mode::frees_inline,
        Mode::wide_only,
        call,
        #[inline(always)]
        |attempt| attempt.free(Given { pointer, size }),
    )
    .is_none()
    {
        free_cached(pointer, size, call, options);
    }
}

#[inline(never)]
fn free_cached(pointer: Untrusted, size: Option<usize>, call: Call, options: &Options) {
    let given = Given { pointer, size };
    if cached(
        Mode::narrow_only,
        call,
        #[inline(always)]
        |attempt| attempt.free(given),
    )
    .is_none()
        && cached(
            Mode::wide_only,
            call,
            #[inline(always)]
            |attempt| attempt.free(given),
        )
        .is_none()
    {
        free_general(given, call, options);
    }
}

#[inline(never)]
fn free_general(given: Given, call: Call, options: &Options) {
    if let Some(process) = process::start_to_free(options) {
        let enter = |thread: Option<&Thread>| enter_owner(process, given, thread);
        persist(process, call, (Some(given), None), enter, |attempt| attempt.free(given));
    }
}

/// Resizes a block within its own heap.
#[inline(always)]
pub(crate) fn resize(given: Given, request: Request, call: Call, options: &Options) -> *mut u8 {
    let applies = |mode: Mode| mode.frees_inline() && is_narrow(request);
    match inline(
        applies,
        Mode::narrow_only,
        call,
        #[inline(always)]
        |attempt| attempt.resize(given, request),
    ) {
        Some(block) => block.as_ptr(),
        None => resize_cached(given, request, call, options),
    }
}

#[inline(never)]
fn resize_cached(given: Given, request: Request, call: Call, options: &Options) -> *mut u8 {
    match cached(
        |both| both,
        call,
        #[inline(always)]
        |attempt| attempt.resize(given, request),
    ) {
        Some(block) => block.as_ptr(),
        None => resize_general(given, request, call, options),
    }
}

#[inline(never)]
fn resize_general(given: Given, request: Request, call: Call, options: &Options) -> *mut u8 {
    let Some(process) = process::start(options) else { return null_mut() };
    let enter = |thread: Option<&Thread>| enter_owner(process, given, thread);
    persist(process, call, (Some(given), Some(request)), enter, |attempt| {
        attempt.resize(given, request)
    })
    .map_or(null_mut(), NonNull::as_ptr)
}

/// Finds and holds the heap that a block belongs to.
#[inline]
fn enter_owner(process: &Process, given: Given, thread: Option<&Thread>) -> Result<Entered, Fault> {
    let address = given.pointer.address();
    let heap = process.heaps.state(heap_at(address)?).map(|heap| heap.handle());
    let entered = heap.and_then(|heap| process.enter(heap, thread).ok());
    // Only now can the block no longer go away with its heap.
    let entered = entered.ok_or(Fault::new(FaultKind::DestroyedHeap, address))?;
    if entered.id != 0 {
        heap_at(address)?;
    }
    Ok(entered)
}

/// Makes attempts until one succeeds, or there is no hope.
#[inline(always)]
fn persist<T>(
    process: &Process,
    call: Call,
    (given, request): (Option<Given>, Option<Request>),
    enter: impl Fn(Option<&Thread>) -> Result<Entered, Fault>,
    steps: impl Fn(&Attempt) -> Result<T, Refused>,
) -> Option<T> {
    let mut has_reclaimed = false;
    let result = tls::with(|thread| {
        loop {
            let entered =
                enter(thread).inspect_err(|fault| process.raise(None, fault, call)).ok()?;
            let attempt = Attempt::general(&entered, entered.arena, thread, call);
            let outcome = match steps(&attempt) {
                Ok(result) => Ok(result),
                Err(Refused::OutOfMemory) if !has_reclaimed => {
                    drop(entered);
                    process::reclaim(thread);
                    has_reclaimed = true;
                    continue;
                }
                Err(refused) => {
                    if let (Refused::OutOfMemory | Refused::Impossible, Some(request)) =
                        (&refused, request)
                    {
                        let old_address = given.map_or(0, |given| given.pointer.address());
                        attempt
                            .trace(|| attempt.event(0, old_address, request.size, request.align));
                    }
                    Err(attempt.diagnose(refused, given))
                }
            };
            let heap = entered.leave();
            process.settle_suspicion(heap, thread, call);
            match outcome {
                Ok(result) => return Some(result),
                Err(Diagnosis { fault, retries }) => {
                    fault.inspect(|fault| process.raise(Some(heap), fault, call));
                    retries.then_some(())?;
                }
            }
        }
    });
    Inspector::call_ended();
    result
}
