//! The general path: any block of any heap, under any options. It also refills and empties a
//! thread's lists, and reports every refusal.
//!
//! Each call holds its heap for one attempt at a time, so that a report runs with no lock held. A
//! call that succeeds at once looks its pointer up once.

use core::mem;
use core::ptr::{self, NonNull};

use super::cache::Cache;
use super::diagnose::Found;
use super::observer::{Handle, Inspector, Observer};
use super::registry::Entered;
use super::request::{Given, Request};
use super::steps::Refused;
use super::thread::{Process, Thread};
use super::watch::Attempt;
use super::{aside, process, supply};
use crate::call::Call;
use crate::fault::{Detail, Fault, FaultKind, StackId};
use crate::logic::class::NARROW_LIMIT;
use crate::mode::Use;
use crate::options::Options;
use crate::sync::Relaxed;
use crate::sys::{self, fork_gate, region, tls};

/// Refills the thread's list for a request, if that is all that keeps it off the cached path. Returns the
/// class of that list.
#[inline(always)]
pub(super) fn refill(thread: &Thread, request: Request, call: Call) -> Option<usize> {
    let mode = thread.cache.mode();
    // Only an attempt starts the count towards a sample.
    if !mode.allows(Use::Allocate) || mode.profile() || request.size == 0 {
        return None;
    }
    let route = thread.heap.route(request.size, request.align, mode)?;
    let stands_in_for_narrow = route.class != route.tight && request.size <= NARROW_LIMIT;
    if stands_in_for_narrow || !Cache::serves(thread.heap, route.class) {
        return None;
    }
    let _pass = fork_gate::enter()?;
    thread.process.keep_time(Some(thread), call);
    thread.process.wide_routes.learn(request, route.class, mode);
    supply::refill(thread, route)?;
    thread.process.settle_suspicion(thread.heap, Some(thread), call);
    Inspector::call_ended(call);
    Some(route.class)
}

/// A call: an allocation has a request, a free is given a block, and a resize has both.
pub(super) struct Job {
    call: Call,
    request: Option<Request>,
    /// A null pointer is no block.
    given: Given,
    /// Where to allocate, if not in the thread's current heap.
    heap: Option<Handle>,
    /// Address space is reclaimed once in a call.
    may_reclaim: bool,
}

/// A call's heap, and the region or mapping of its block.
type Target = (Entered, Option<Found>);

impl Job {
    pub(super) fn allocate(heap: Option<Handle>, request: Request, call: Call) -> Self {
        Self { heap, ..Self::take(Given::NOTHING, Some(request), call) }
    }

    pub(super) fn take(given: Given, request: Option<Request>, call: Call) -> Self {
        Self { call, request, given, heap: None, may_reclaim: true }
    }

    /// The result of a free means nothing.
    #[inline(never)]
    pub(super) fn serve(&mut self, options: &Options) -> *mut u8 {
        let mut outcome = Err(true);
        while outcome == Err(true) {
            let Some(_pass) = fork_gate::enter() else {
                outcome = self.attempt_aside().map(NonNull::as_ptr).ok_or(true);
                continue;
            };
            let Some(process) = process::start_for(self.request.is_some(), options) else { break };
            outcome = tls::with(|thread| self.attempt(process, thread));
            Inspector::call_ended(self.call);
        }
        outcome.unwrap_or_else(|_| self.request.map_or(ptr::null_mut(), |_| sys::out_of_memory()))
    }

    /// An error says whether to try again.
    fn attempt(&mut self, process: &Process, thread: Option<&Thread>) -> Result<*mut u8, bool> {
        let (call, request) = (self.call, self.request);
        process.keep_time(thread, call);
        thread.inspect(|thread| thread.answer());
        let report = |fault: &Fault| process.raise(None, fault, call);
        let (entered, found) = self.enter(process, thread).inspect_err(report).or(Err(false))?;
        let (heap, arena, mode, given) =
            (entered.heap, entered.arena, entered.mode(), &mut self.given);
        let stack = mode.keeps_history().then(|| Inspector::stack(call, heap.stack_depth()));
        let stack = stack.unwrap_or(StackId::NONE);
        let mut attempt = Attempt { heap, arena, thread, mode, call, given, request, stack };
        let outcome = match found {
            Some(Found::Region(region)) => attempt.take_small(region),
            Some(Found::Mapping(entry)) => attempt.take_large(entry),
            None => attempt.allocate(request.ok_or(false)?),
        };
        let refused = match outcome {
            Ok(block) => {
                process.settle_suspicion(entered.leave(), thread, call);
                return Ok(block.as_ptr());
            }
            Err(refused) => refused,
        };
        let reclaims = matches!(refused, Refused::OutOfMemory) && mem::take(&mut self.may_reclaim);
        let (fault, retries) = if reclaims { (None, true) } else { attempt.diagnose(refused) };
        process.settle_suspicion(entered.leave(), thread, call);
        fault.inspect(|fault| process.raise(Some(heap), fault, call));
        if reclaims {
            process::reclaim(thread);
        }
        self.given.near = region::near(self.given.pointer.address());
        Err(retries)
    }

    /// `None` means that the call has to wait for the fork, as one with a fault does.
    #[cold]
    fn attempt_aside(&mut self) -> Option<NonNull<u8>> {
        let process = process::get().filter(|process| !process.awaits_options.load(Relaxed))?;
        let current = || tls::with(|thread| thread.map(Thread::current));
        let (found, handle) = match self.given.pointer.address() {
            0 => (None, self.heap.or_else(current).unwrap_or(Handle::DEFAULT)),
            address => {
                let (found, heap) = Found::new(address, self.given.near).ok()?;
                (Some(found), process::handle_of(heap))
            }
        };
        let (heap, call, request) = (process.heaps.peek(handle)?, self.call, self.request);
        let (mode, given, stack) = (heap.mode(), &mut self.given, StackId::NONE);
        let mut attempt =
            Attempt { heap, arena: 0, thread: None, mode, call, given, request, stack };
        attempt.serve_aside(found).inspect(|_| aside::catch_up())
    }

    /// Finds the call's target, and holds its heap.
    #[inline(always)]
    fn enter(&self, process: &Process, thread: Option<&Thread>) -> Result<Target, Fault> {
        let address = self.given.pointer.address();
        if address == 0 {
            let heap = self.heap.or(thread.map(Thread::current)).unwrap_or(Handle::DEFAULT);
            return Ok((process.enter(heap, thread)?, None));
        }
        let (found, heap) = Found::new(address, self.given.near)?;
        let entered = process.heaps.state(heap).map(|heap| process.enter(heap.handle(), thread));
        let destroyed = || Fault::new(FaultKind::DestroyedHeap, address, Detail::None);
        Ok((entered.and_then(Result::ok).ok_or_else(destroyed)?, Some(found)))
    }
}
