//! One attempt at a call, for any request, in any heap, under any options.

use super::Route;
use super::registry::Entered;
use super::thread::{self, Thread};
use super::watch::{Event, observer};
use crate::call::Call;
use crate::fault::Fault;
use crate::inspect::stack::StackId;
use crate::large;
use crate::mode::{Claim, Mode, Request};
use crate::record::History;
use crate::region::Place;
use crate::region::page_map::ADDRESS_LIMIT;
use crate::small::pool::Slot;
use crate::small::{examine, life};
use crate::sync::{AtomicBool, Relaxed};

/// What `junk=on` fills new blocks with.
const JUNK: u8 = 0xa5;

/// Set once some `operator new` or `delete` that isn't ours is known to be in use.
pub(crate) static FAMILIES_ARE_MIXED: AtomicBool = AtomicBool::new(false);

/// Why an attempt gave no block.
pub(super) enum Failure {
    Fault(Fault),
    OutOfMemory,
    /// The request is over the heap's limit, or could never be met.
    Refused,
}

impl From<Fault> for Failure {
    #[inline(always)]
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// A pointer from the program, with the slot that it points into if there is one.
#[derive(Clone, Copy)]
pub(super) struct Untrusted {
    pub(super) address: usize,
    pub(super) place: Option<Place>,
    /// The size that the caller claims.
    pub(super) size: Option<usize>,
}

/// A block that this thread took from the program.
enum Claimed {
    Small(life::Claimed),
    Large(large::Claimed),
}

impl Claimed {
    fn size(&self) -> usize {
        match self {
            Self::Small(small) => small.size(),
            Self::Large(large) => large.block().size,
        }
    }

    fn restore(self) {
        match self {
            Self::Small(small) => small.restore(),
            Self::Large(large) => large.restore(),
        }
    }
}

pub(super) struct Attempt {
    pub(super) heap: Entered,
    thread: Option<&'static Thread>,
    mode: Mode,
    call: Call,
    stack: StackId,
}

impl Attempt {
    pub(super) fn new(heap: Entered, thread: Option<&'static Thread>, call: Call) -> Self {
        let mode = heap.mode();
        Self { stack: heap.stack_of(call, mode), heap, thread, mode, call }
    }

    pub(super) fn allocate(&self, request: Request) -> Result<usize, Failure> {
        if !self.heap.charge(request.size) {
            return Err(Failure::Refused);
        }
        let block = self.place(request).inspect_err(|_| self.heap.refund(request.size))?;
        self.finish(block, 0, request);
        self.tell(block, 0, request.size, request.align);
        Ok(block)
    }

    pub(super) fn free(&self, pointer: Untrusted) -> Result<(), Fault> {
        let claimed = self.claim(pointer)?;
        self.heap.refund(claimed.size());
        self.tell(pointer.address, 0, claimed.size(), 0);
        self.release(claimed);
        Ok(())
    }

    pub(super) fn reallocate(
        &self,
        pointer: Untrusted,
        request: Request,
    ) -> Result<usize, Failure> {
        let claimed = self.claim(pointer)?;
        let (old_size, growth) = (claimed.size(), request.size.saturating_sub(claimed.size()));
        if request.size >= ADDRESS_LIMIT || !self.heap.charge(growth) {
            claimed.restore();
            return Err(Failure::Refused);
        }
        let is_growing = growth > 0 && growth < old_size / 2;
        let (block, moved_from) = match self.resize(claimed, pointer.address, request) {
            Ok(block) => (block, None),
            Err(claimed) => match self.place(Request { is_growing, ..request }) {
                Ok(block) => (block, Some(claimed)),
                Err(failure) => {
                    self.heap.refund(growth);
                    claimed.restore();
                    return Err(failure);
                }
            },
        };
        self.heap.refund(old_size.saturating_sub(request.size));
        self.finish(block, old_size, request);
        self.tell(block, pointer.address, request.size, request.align);
        if let Some(claimed) = moved_from {
            let (from, to) = (pointer.address as *const u8, block as *mut u8);
            // SAFETY: both blocks are ours, distinct, and at least this long.
            unsafe { to.copy_from_nonoverlapping(from, old_size.min(request.size)) };
            self.release(claimed);
        }
        Ok(block)
    }

    /// Makes a block.
    fn place(&self, request: Request) -> Result<usize, Failure> {
        if request.size >= ADDRESS_LIMIT
            || request.align >= ADDRESS_LIMIT
            || !request.align.is_power_of_two()
        {
            return Err(Failure::Refused);
        }
        if self.heap.picks_for_isolation(self.thread)
            && let Some(block) = self.map(request, true)
        {
            return Ok(block);
        }
        let Some(route) = self.heap.route(request.size, request.align, self.mode) else {
            return self.map(request, false).ok_or(Failure::OutOfMemory);
        };
        let slot = self.draw(route).ok_or(Failure::OutOfMemory)?;
        // SAFETY: the slot was just drawn from the class that `route` chose for the request.
        Ok(unsafe { life::hand_out(slot, route.class, request, self.mode) }?)
    }

    fn cache(&self) -> Option<&'static Thread> {
        self.thread.filter(|_| self.heap.id == 0)
    }

    fn draw(&self, route: Route) -> Option<Slot> {
        if let Some(thread) = self.cache() {
            return thread.take(route);
        }
        let last_freed = self.thread.map(|thread| thread.last_freed.get());
        let avoid = last_freed.filter(|(class, _)| *class == route.class).map(|(_, base)| base);
        let (slot, draw) = thread::with_random(self.thread, |random| {
            self.heap.with_bin(self.heap.arena, route.class, |bin, terms| {
                bin.draw_one(avoid, terms, random)
            })?
        })?;
        self.heap.note_draw(route, draw);
        self.heap.after_growth();
        Some(slot)
    }

    fn map(&self, request: Request, is_isolated: bool) -> Option<usize> {
        let (block, committed) = thread::with_random(self.thread, |random| {
            large::allocate(request, self.heap.id, self.mode, is_isolated, random)
        })?;
        self.heap.ledger.change_large(0, committed);
        self.heap.after_growth();
        Some(block)
    }

    /// Adds the history, and the junk after the first `kept` bytes.
    fn finish(&self, block: usize, kept: usize, request: Request) {
        if !self.mode.is_watched() {
            return;
        }
        if self.mode.junk() && !request.zeroed && kept < request.size {
            // SAFETY: the range lies inside the block, which the program doesn't have yet.
            unsafe { ((block + kept) as *mut u8).write_bytes(JUNK, request.size - kept) };
        }
        self.heap.note_allocated(block, self.stack, self.mode);
    }

    /// Adds an event to the trace.
    pub(super) fn tell(&self, address: usize, old_address: usize, size: usize, align: usize) {
        if self.mode.is_watched() && address != 0 {
            self.sample(address, old_address, size, align);
        }
        if self.mode.trace() {
            let (call, heap, stack) = (self.call, self.heap.handle(), self.stack);
            (observer().event)(&Event { call, heap, address, old_address, size, align, stack });
        }
    }

    fn sample(&self, address: usize, old_address: usize, size: usize, align: usize) {
        use crate::inspect::profile;
        static LEFT: crate::sync::AtomicUsize = crate::sync::AtomicUsize::new(0);
        let mean = self.heap.profile_interval.load(Relaxed);
        if mean == 0 {
            return;
        }
        if align == 0 {
            return profile::released(address);
        }
        if old_address != 0 {
            profile::released(old_address);
        }
        let pass = |left: usize| left.checked_sub(size.max(1));
        if LEFT.fetch_update(Relaxed, Relaxed, pass).is_err() {
            let random = thread::with_random(self.thread, |random| random.word());
            LEFT.store(profile::next_interval(mean, random), Relaxed);
            let (call, heap, stack) = (self.call, self.heap.handle(), self.stack);
            profile::sampled(&Event { call, heap, address, old_address, size, align, stack }, mean);
        }
    }

    fn claim(&self, pointer: Untrusted) -> Result<Claimed, Fault> {
        let function = self.call.function;
        let is_strict = self.mode.check_delete() && !FAMILIES_ARE_MIXED.load(Relaxed);
        let claim = Claim {
            size: pointer.size.filter(|_| is_strict || function.is_rust()),
            family: is_strict.then(|| function.family()),
        };
        let Some(place) = pointer.place else {
            return large::claim(pointer.address, self.heap.id, claim, self.mode)
                .map(Claimed::Large);
        };
        let is_alone = self.thread.is_some_and(Thread::is_alone);
        let claimed = life::claim(place, pointer.address, claim, self.mode, is_alone)?;
        if self.mode.check_neighbors()
            && let Err(fault) = examine::check_neighbors(&claimed)
        {
            claimed.restore();
            return Err(fault);
        }
        Ok(Claimed::Small(claimed))
    }

    /// Changes a block's size without copying it, if that suits the new size.
    fn resize(&self, claimed: Claimed, address: usize, request: Request) -> Result<usize, Claimed> {
        let is_large = request.size >= self.mode.large_threshold();
        match claimed {
            _ if request.size == 0 => Err(claimed),
            Claimed::Small(small) if !is_large => {
                small.resize(request, self.mode).map(|()| address).map_err(Claimed::Small)
            }
            Claimed::Large(large) if is_large => {
                let before = large.committed();
                let (block, after) = large.resize(request, self.mode).map_err(Claimed::Large)?;
                self.heap.ledger.change_large(before, after);
                self.heap.after_growth();
                Ok(block)
            }
            _ => Err(claimed),
        }
    }

    fn release(&self, claimed: Claimed) {
        match claimed {
            Claimed::Small(small) => self.release_small(small),
            Claimed::Large(large) => {
                self.heap.ledger.change_large(large.committed(), 0);
                let history = History { freed_at: self.stack, ..large.block().history };
                large.free(self.mode, history);
            }
        }
    }

    fn release_small(&self, claimed: life::Claimed) {
        let place = *claimed.place();
        if self.mode.keeps_history() {
            place.region.set_freed_at(place.record.address(), self.stack);
        }
        let (class, arena) = (place.region.class(), place.region.owner().arena as usize);
        let Some(slot) = claimed.free(self.mode) else { return };
        if let Some(thread) = self.cache() {
            return thread.cache(class, slot);
        }
        if let Some(thread) = self.thread {
            thread.last_freed.set((class, slot.base));
        }
        self.heap.with_bin(arena, class, |bin, terms| bin.put_one(slot, terms));
        self.heap.after_free();
    }
}
