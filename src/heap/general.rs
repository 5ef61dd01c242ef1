//! The general path: any block of any heap, under any options. It also refills and empties a
//! thread's lists, and reports every refusal.
//!
//! [`GeneralCall::serve`] makes attempts until one succeeds or fails for good. Each attempt holds the heap, runs
//! the [steps](super::steps) as a [`HeapCall`], and lets go again, so that a report runs with no lock held.

use core::mem;
use core::ptr::{self, NonNull};

use super::cache::Cache;
use super::diagnose::{self, Container};
use super::heap_call::{HeapCall, Refused};
use super::observer::{Handle, Inspector, Observer};
use super::registry::Entered;
use super::request::{PointerArgument, Request};
use super::thread::{Process, Thread};
use super::{process, supply};
use crate::call::{Call, Function};
use crate::fault::{Detail, Fault, FaultKind, StackId};
use crate::logic::class::NARROW_LIMIT;
use crate::mode::Use;
use crate::options::Options;
use crate::sync::{AtomicUsize, Relaxed, SeqCst};
use crate::sys::{self, fork_gate, large, postponed, region, tls};

/// Refills the thread's list for a request, if that is all that keeps it off the cached path. Returns the
/// class of that list.
#[inline(always)]
pub(super) fn refill(thread: &Thread, request: Request, call: Call) -> Option<usize> {
    let mode = thread.cache.mode();
    // The count towards a profile's next sample is started only by a `GeneralCall`.
    if !mode.allows(Use::Allocate) || mode.profile() || request.size == 0 {
        return None;
    }
    let route = thread.heap.route(request.size, request.align, mode)?;
    let stands_in_for_narrow = route.class != route.tight && request.size <= NARROW_LIMIT;
    if stands_in_for_narrow || !Cache::serves(thread.heap, route.class) {
        return None;
    }
    let _pass = fork_gate::enter()?;
    thread.process.check_clock(Some(thread), call);
    thread.process.wide_routes.learn(request, route.class, mode);
    supply::refill(thread, route)?;
    thread.process.report_noted_damage(thread.heap, Some(thread), call);
    Inspector::call_ended(call);
    Some(route.class)
}

/// A call: an allocation has a request, a free is given a block, and a resize has both.
pub(super) struct GeneralCall {
    call: Call,
    request: Option<Request>,
    /// A null pointer is no block.
    argument: PointerArgument,
    /// Where to allocate, if not in the thread's current heap.
    heap: Option<Handle>,
    /// Address space is reclaimed once in a call.
    may_reclaim: bool,
}

/// A call's heap, and the region or mapping of its block.
type Target = (Entered, Option<Container>);

/// What follows an attempt that did not succeed.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    Retry,
    GiveUp,
}

impl GeneralCall {
    pub(super) fn allocate(heap: Option<Handle>, request: Request, call: Call) -> Self {
        Self { heap, ..Self::free_or_resize(PointerArgument::NOTHING, Some(request), call) }
    }

    pub(super) fn free_or_resize(
        argument: PointerArgument,
        request: Option<Request>,
        call: Call,
    ) -> Self {
        Self { call, request, argument, heap: None, may_reclaim: true }
    }

    /// Returns the new block, or null if there is no memory. For a free, the result means nothing.
    #[inline(never)]
    pub(super) fn serve(&mut self, options: Option<&Options>) -> *mut u8 {
        let mut outcome = Err(Then::Retry);
        while outcome == Err(Then::Retry) {
            let Some(_pass) = fork_gate::enter() else {
                outcome = self.attempt_aside().map(NonNull::as_ptr).ok_or(Then::Retry);
                continue;
            };
            let Some(process) = process::start_for(self.request.is_some(), options) else { break };
            outcome = tls::with(|thread| self.attempt(process, thread));
            Inspector::call_ended(self.call);
        }
        outcome
            .unwrap_or_else(|_| self.request.map_or(ptr::null_mut(), |_| sys::fail(libc::ENOMEM)))
    }

    /// Tries the call once, and reports any fault.
    fn attempt(&mut self, process: &Process, thread: Option<&Thread>) -> Result<*mut u8, Then> {
        let (call, request) = (self.call, self.request);
        process.check_clock(thread, call);
        thread.inspect(|thread| thread.answer());
        let report = |fault: &Fault| process.raise(None, fault, call);
        let (entered, found) =
            self.enter(process, thread).inspect_err(report).or(Err(Then::GiveUp))?;
        let (heap, arena, mode, argument) =
            (entered.heap, entered.arena, entered.mode(), &mut self.argument);
        let stack = mode.keeps_history().then(|| Inspector::stack(call, heap.stack_depth()));
        let stack = stack.unwrap_or(StackId::NONE);
        let mut heap_call = HeapCall { heap, arena, thread, mode, call, argument, request, stack };
        let outcome = match found {
            Some(Container::Region(region)) => heap_call.free_or_resize_small(region),
            Some(Container::Mapping(entry)) => heap_call.free_or_resize_large(entry),
            None => heap_call.allocate(request.ok_or(Then::GiveUp)?),
        };
        let refused = match outcome {
            Ok(block) => {
                process.report_noted_damage(entered.leave(), thread, call);
                return Ok(block.as_ptr());
            }
            Err(refused) => refused,
        };
        let reclaims = matches!(refused, Refused::OutOfMemory) && mem::take(&mut self.may_reclaim);
        let (fault, retries) = if reclaims { (None, true) } else { heap_call.diagnose(refused) };
        process.report_noted_damage(entered.leave(), thread, call);
        fault.inspect(|fault| process.raise(Some(heap), fault, call));
        if reclaims {
            process::reclaim(thread);
        }
        self.argument.near = region::near(self.argument.pointer.address());
        Err(if retries { Then::Retry } else { Then::GiveUp })
    }

    /// Tries the call with no lock, during a fork. `None` means that it has to wait until the fork ends,
    /// as a call with a fault always does.
    #[cold]
    fn attempt_aside(&mut self) -> Option<NonNull<u8>> {
        let process = process::get().filter(|process| !process.awaits_options.load(Relaxed))?;
        let current = || tls::with(|thread| thread.map(Thread::current));
        let (found, handle) = match self.argument.pointer.address() {
            0 => (None, self.heap.or_else(current).unwrap_or(Handle::DEFAULT)),
            address => {
                let (found, heap) = Container::new(address, self.argument.near).ok()?;
                (Some(found), process::handle_of(heap))
            }
        };
        let (heap, call, request) = (process.heaps.peek(handle)?, self.call, self.request);
        let (mode, argument, stack) = (heap.mode(), &mut self.argument, StackId::NONE);
        let mut heap_call =
            HeapCall { heap, arena: 0, thread: None, mode, call, argument, request, stack };
        heap_call.serve_aside(found).inspect(|_| catch_up())
    }

    /// Finds the call's target, and holds its heap.
    #[inline(always)]
    fn enter(&self, process: &Process, thread: Option<&Thread>) -> Result<Target, Fault> {
        let address = self.argument.pointer.address();
        if address == 0 {
            let heap = self.heap.or(thread.map(Thread::current)).unwrap_or(Handle::DEFAULT);
            return Ok((process.enter(heap, thread)?, None));
        }
        let (found, heap) = Container::new(address, self.argument.near)?;
        let entered = process.heaps.state(heap).map(|heap| process.enter(heap.handle(), thread));
        let destroyed = || Fault::new(FaultKind::DestroyedHeap, address, Detail::None);
        Ok((entered.and_then(Result::ok).ok_or_else(destroyed)?, Some(found)))
    }
}

/// How many threads are doing postponed frees.
static CATCHING_UP: AtomicUsize = AtomicUsize::new(0);

/// Finishes the work of the calls that were [served aside](super::aside). It is called after each of those
/// and after each fork, so whichever comes last finds the gate open.
pub(super) fn catch_up() {
    if !fork_gate::is_closed()
        && let Some(_pass) = fork_gate::enter()
    {
        finish_calls();
    }
}

/// Returns once the frees that have been postponed are done, so that none outlives its heap.
pub(crate) fn wait_for_postponed() {
    while !postponed::is_empty() {
        if let Some(_pass) = fork_gate::enter() {
            finish_calls();
            break;
        }
    }
    fork_gate::wait_for_zero(&CATCHING_UP);
}

/// Enters their new blocks in the page map, and does their frees. The caller has passed the fork's gate.
fn finish_calls() {
    CATCHING_UP.fetch_add(1, SeqCst);
    large::enter_strays();
    for pointer in postponed::take_all().filter(|pointer| pointer.address() != 0) {
        // The program's own call was checked for the family.
        let block = diagnose::block_near(pointer.address());
        let function = block.map_or(Function::Free, |block| block.freed_by());
        GeneralCall::free_or_resize(
            PointerArgument::new(pointer, None),
            None,
            Call { function, caller: 0 },
        )
        .serve(None);
    }
    let _ = CATCHING_UP.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}
