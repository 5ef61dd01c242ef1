//! The general path: any block of any heap, under any options. It also refills and empties a
//! thread's lists, and reports every refusal.
//!
//! Each call holds its heap for one attempt at a time, so that a report runs with no lock held. A
//! call that succeeds at once looks its pointer up once.

use core::ptr::NonNull;

use super::cache::Cache;
use super::diagnose::{Diagnosis, Found};
use super::observer::{Handle, Inspector, Observer};
use super::registry::Entered;
use super::steps::{Given, Request};
use super::thread::{Process, Thread};
use super::watch::Attempt;
use super::{process, supply};
use crate::call::Call;
use crate::fault::{Fault, FaultKind};
use crate::logic::class::NARROW_LIMIT;
use crate::mode::Use;
use crate::options::Options;
use crate::sys::region::{self, Region};
use crate::sys::{self, Untrusted, tls};

/// Refills the thread's list for a request, if that is all that keeps it off the cached path.
#[inline(always)]
pub(super) fn refill(thread: &Thread, request: Request, call: Call) -> Option<()> {
    let mode = thread.mode();
    // Only an attempt starts the count towards a sample.
    (mode.allows(Use::Allocate) && !mode.profile()).then_some(())?;
    let route = thread.heap.route(request.size, request.align, mode)?;
    (route.class == route.tight || request.size > NARROW_LIMIT).then_some(())?;
    Cache::serves(route.class).then_some(())?;
    thread.process.wide_routes.learn(request, route.class, mode);
    supply::refill(thread, route)?;
    thread.process.settle_suspicion(thread.heap, Some(thread), call);
    Inspector::call_ended();
    Some(())
}

/// How an attempt ended: with the call's result, or else with whether to try again.
type Outcome<T> = Result<T, bool>;

/// Makes attempts until one succeeds or the call is over. Each is told whether it may still reclaim
/// address space, which happens once in a call.
#[inline(always)]
fn persist<T>(mut attempt: impl FnMut(Option<&Thread>, &mut bool) -> Outcome<T>) -> Option<T> {
    let mut may_reclaim = true;
    let result = loop {
        match tls::with(|thread| attempt(thread, &mut may_reclaim)) {
            Err(true) => {}
            outcome => break outcome.ok(),
        }
    };
    Inspector::call_ended();
    result
}

/// Allocates in a heap, or with `None`, in the thread's current one.
#[inline(never)]
pub(crate) fn allocate(
    request: Request,
    call: Call,
    options: &Options,
    heap: Option<&Handle>,
) -> *mut u8 {
    // Out of line, or the compiler would prepare all that any attempt may need before the loop.
    #[inline(never)]
    fn attempt(
        process: &Process,
        thread: Option<&Thread>,
        &(request, call, heap): &(Request, Call, Option<&Handle>),
        may_reclaim: &mut bool,
    ) -> Outcome<NonNull<u8>> {
        let heap = heap.copied().or(thread.map(Thread::current)).unwrap_or(Handle::DEFAULT);
        let entered = or_raise(process.enter(heap, thread), process, call)?;
        let attempt = Attempt::new(&entered, thread, call);
        let result = attempt.allocate(request);
        let result =
            result.map_err(|refused| attempt.diagnose(refused, None, Some(request), may_reclaim));
        process.finish(entered, thread, call, result)
    }
    let Some(process) = process::start(options) else { return sys::out_of_memory() };
    persist(|thread, may_reclaim| attempt(process, thread, &(request, call, heap), may_reclaim))
        .map_or_else(sys::out_of_memory, NonNull::as_ptr)
}

/// `near` is what the page map has for the pointer.
#[inline(never)]
pub(super) fn free(
    pointer: Untrusted,
    mut near: Option<&'static Region>,
    call: Call,
    size: Option<usize>,
    options: &Options,
) {
    #[inline(never)]
    fn attempt(
        process: &Process,
        thread: Option<&Thread>,
        given: &mut Given,
        near: Option<&'static Region>,
        call: Call,
    ) -> Outcome<()> {
        let (entered, found) = enter_owner(process, given, near, thread, call)?;
        let attempt = Attempt::new(&entered, thread, call);
        let result = attempt.free(given, found);
        let result =
            result.map_err(|refused| attempt.diagnose(refused, Some(given), None, &mut false));
        process.finish(entered, thread, call, result)
    }
    let Some(process) = process::start_to_free(options) else { return };
    let given = &mut Given { pointer, size };
    persist(|thread, _| {
        attempt(process, thread, given, near, call)
            .inspect_err(|_| near = region::near(given.pointer.address()))
    });
}

/// `near` is what the page map has for the pointer.
#[inline(never)]
pub(super) fn resize(
    given: &mut Given,
    mut near: Option<&'static Region>,
    request: Request,
    call: Call,
    options: &Options,
) -> *mut u8 {
    #[inline(never)]
    fn attempt(
        process: &Process,
        thread: Option<&Thread>,
        given: &mut Given,
        near: Option<&'static Region>,
        &(request, call): &(Request, Call),
        may_reclaim: &mut bool,
    ) -> Outcome<NonNull<u8>> {
        let (entered, found) = enter_owner(process, given, near, thread, call)?;
        let attempt = Attempt::new(&entered, thread, call);
        let result = attempt.resize(given, found, request);
        let result = result
            .map_err(|refused| attempt.diagnose(refused, Some(given), Some(request), may_reclaim));
        process.finish(entered, thread, call, result)
    }
    let Some(process) = process::start(options) else { return sys::out_of_memory() };
    let block = persist(|thread, may_reclaim| {
        attempt(process, thread, given, near, &(request, call), may_reclaim)
            .inspect_err(|_| near = region::near(given.pointer.address()))
    });
    block.map_or_else(sys::out_of_memory, NonNull::as_ptr)
}

/// Finds the region or mapping that has the pointer, and holds its heap.
#[inline(always)]
fn enter_owner(
    process: &Process,
    given: &Given,
    near: Option<&'static Region>,
    thread: Option<&Thread>,
    call: Call,
) -> Outcome<(Entered, Found)> {
    let address = given.pointer.address();
    let (found, heap) = or_raise(Found::new(address, near), process, call)?;
    let entered =
        process.heaps.state(heap).and_then(|heap| process.enter(heap.handle(), thread).ok());
    let entered = entered.ok_or_else(|| Fault::new(FaultKind::DestroyedHeap, address));
    Ok((or_raise(entered, process, call)?, found))
}

/// Reports a fault that belongs to no heap.
#[inline(always)]
fn or_raise<T>(result: Result<T, Fault>, process: &Process, call: Call) -> Outcome<T> {
    result.map_err(|fault| {
        process.raise(None, &fault, call);
        false
    })
}

impl Process {
    /// Lets go of the heap after an attempt, and then reports a fault or makes room.
    #[inline(always)]
    fn finish<T>(
        &self,
        entered: Entered,
        thread: Option<&Thread>,
        call: Call,
        result: Result<T, Diagnosis>,
    ) -> Outcome<T> {
        let heap = entered.leave();
        self.settle_suspicion(heap, thread, call);
        result.map_err(|diagnosis| match diagnosis {
            Diagnosis::Reclaim => {
                process::reclaim(thread);
                true
            }
            Diagnosis::Found { fault, retries } => {
                fault.inspect(|fault| self.raise(Some(heap), fault, call));
                retries
            }
        })
    }
}
