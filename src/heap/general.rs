//! The general path: any block of any heap, under any options. It also refills and empties a
//! thread's lists, and reports every refusal.
//!
//! Each call holds its heap for one attempt at a time, so that a report runs with no lock held. A
//! call that succeeds at once looks its pointer up once.

use core::ptr::null_mut;

use super::cache::Cache;
use super::diagnose::Found;
use super::observer::{Handle, Inspector, Observer};
use super::registry::Entered;
use super::steps::{Given, Refused, Request};
use super::thread::{Process, Thread};
use super::watch::Attempt;
use super::{process, supply};
use crate::call::Call;
use crate::fault::{Detail, Fault, FaultKind};
use crate::logic::class::NARROW_LIMIT;
use crate::logic::pool::LONGEST_CACHED;
use crate::mode::Use;
use crate::options::Options;
use crate::sys::region::{self, Near};
use crate::sys::{self, tls};

/// Refills the thread's list for a request, if that is all that keeps it off the cached path.
#[inline(always)]
pub(super) fn refill(thread: &Thread, request: Request, call: Call) -> Option<()> {
    let mode = thread.mode();
    // Only an attempt starts the count towards a sample.
    if !mode.allows(Use::Allocate) || mode.profile() || request.size >= LONGEST_CACHED {
        return None;
    }
    let route = thread.heap.route(request.size, request.align, mode)?;
    if route.class != route.tight && request.size <= NARROW_LIMIT || !Cache::serves(route.class) {
        return None;
    }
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
    let (mut outcome, mut may_reclaim) = (Err(true), true);
    if let Some(process) = process::start_for(job.request.is_some(), options) {
        while outcome == Err(true) {
            outcome = tls::with(|thread| attempt(process, thread, job, &mut may_reclaim));
        }
        Inspector::call_ended();
    }
    outcome.unwrap_or_else(|_| job.request.map_or(null_mut(), |_| sys::out_of_memory()))
}

/// An error says whether to try again. Address space is reclaimed once in a call.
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
    let outcome = match job.given.as_mut().zip(found) {
        Some((given, Found::Region(region))) => attempt.take_small(given, region, job.request),
        Some((given, Found::Mapping(entry))) => attempt.take_large(given, entry, job.request),
        None => attempt.allocate(job.request.ok_or(false)?),
    };
    let refused = match outcome {
        Ok(block) => {
            process.settle_suspicion(entered.leave(), thread, job.call);
            return Ok(block.as_ptr());
        }
        Err(refused) => refused,
    };
    let reclaims = matches!(refused, Refused::OutOfMemory) && core::mem::take(may_reclaim);
    let diagnose = || attempt.diagnose(refused, job.given.as_ref(), job.request);
    let (fault, retries) = if reclaims { (None, true) } else { diagnose() };
    process.settle_suspicion(entered.leave(), thread, job.call);
    fault.inspect(|fault| process.raise(Some(attempt.heap), fault, job.call));
    if reclaims {
        process::reclaim(thread);
    }
    if let Some(given) = &job.given {
        job.home = Home::Near(region::near(given.pointer.address()));
    }
    Err(retries)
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
