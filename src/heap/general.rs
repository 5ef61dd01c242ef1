//! The general path: any block of any heap, under any options. It also refills and empties a
//! thread's lists, and reports every refusal.
//!
//! Each call holds its heap for one attempt at a time, so that a report runs with no lock held. A
//! call that succeeds at once looks its pointer up once.

use core::ptr::{NonNull, null_mut};

use super::cache::Cache;
use super::diagnose::{Diagnosis, Found};
use super::observer::{Handle, Inspector, Observer};
use super::registry::Entered;
use super::steps::{Given, Refused, Request};
use super::thread::{Process, Thread};
use super::watch::Attempt;
use super::{process, supply};
use crate::call::Call;
use crate::fault::{Detail, Fault, FaultKind};
use crate::logic::class::NARROW_LIMIT;
use crate::mode::Use;
use crate::options::Options;
use crate::sys::region::{self, Near};
use crate::sys::{self, tls};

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

/// A call: an allocation has a request, a free has a block, and a resize has both.
pub(super) struct Job {
    pub(super) call: Call,
    pub(super) request: Option<Request>,
    pub(super) given: Option<Given>,
    pub(super) home: Home,
}

/// Where the call's heap is to be found.
#[derive(Clone, Copy)]
pub(super) enum Home {
    Current,
    Heap(Handle),
    /// What the page map has for the given block.
    Near(Near),
}

/// Serves a call. The result of a free means nothing.
#[inline(never)]
pub(super) fn serve(job: &mut Job, options: &Options) -> *mut u8 {
    let start = if job.request.is_some() { process::start } else { process::start_to_free };
    let (mut outcome, mut may_reclaim) = (Err(true), true);
    if let Some(process) = start(options) {
        while outcome == Err(true) {
            outcome = tls::with(|thread| attempt(process, thread, job, &mut may_reclaim));
        }
        Inspector::call_ended();
    }
    outcome.unwrap_or_else(|_| job.request.map_or(null_mut(), |_| sys::out_of_memory()))
}

/// An error says whether to try again. Address space is reclaimed once in a call.
///
/// It is out of line, or the compiler would prepare all that any attempt may need before the loop.
#[inline(never)]
fn attempt(
    process: &Process,
    thread: Option<&Thread>,
    job: &mut Job,
    may_reclaim: &mut bool,
) -> Result<*mut u8, bool> {
    let (entered, found) = enter(process, thread, job).map_err(|fault| {
        process.raise(None, &fault, job.call);
        false
    })?;
    let attempt = Attempt::new(&entered, thread, job.call);
    let result = match (job.given.as_mut().zip(found), job.request) {
        // With an arm of its own, a large block that grows by small steps skips the code for slots.
        (Some((given, found @ Found::Mapping(_))), Some(request)) => {
            attempt.resize(given, found, request)
        }
        (Some((given, found)), Some(request)) => attempt.resize(given, found, request),
        (Some((given, found)), None) => attempt.free(given, found).map(|()| NonNull::dangling()),
        (None, request) => attempt.allocate(request.ok_or(false)?),
    };
    let diagnosis = match result {
        Ok(block) => {
            process.settle_suspicion(entered.leave(), thread, job.call);
            return Ok(block.as_ptr());
        }
        Err(Refused::OutOfMemory) if core::mem::take(may_reclaim) => None,
        Err(refused) => Some(attempt.diagnose(refused, job.given.as_mut(), job.request)),
    };
    let heap = entered.leave();
    process.settle_suspicion(heap, thread, job.call);
    match &diagnosis {
        Some(Diagnosis { fault: Some(fault), .. }) => process.raise(Some(heap), fault, job.call),
        Some(_) => {}
        None => process::reclaim(thread),
    }
    if let Some(given) = &job.given {
        job.home = Home::Near(region::near(given.pointer.address()));
    }
    Err(diagnosis.is_none_or(|diagnosis| diagnosis.retries))
}

/// Holds the call's heap, and finds the region or mapping of its block.
#[inline(always)]
fn enter(
    process: &Process,
    thread: Option<&Thread>,
    job: &Job,
) -> Result<(Entered, Option<Found>), Fault> {
    let address = job.given.as_ref().map_or(0, |given| given.pointer.address());
    let current = || thread.map_or(Handle::DEFAULT, Thread::current);
    let (found, heap) = match job.home {
        Home::Current => return Ok((process.enter(current(), thread)?, None)),
        Home::Heap(heap) => return Ok((process.enter(heap, thread)?, None)),
        Home::Near(near) => Found::new(address, near)?,
    };
    let entered = process.heaps.state(heap).map(|heap| process.enter(heap.handle(), thread));
    let destroyed = || Fault::new(FaultKind::DestroyedHeap, address, Detail::None);
    Ok((entered.and_then(Result::ok).ok_or_else(destroyed)?, Some(found)))
}
