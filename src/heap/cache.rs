//! A thread's cache of the default heap: for each class, slots already drawn and slots freed.
//!
//! Drawing in batches keeps the lock and the generator off the fast path.

use core::cell::Cell;
use core::ptr::NonNull;
use core::slice;

use super::thread::{self, Thread};
use super::{DEFAULT, Route, arena};
use crate::class::Class;
use crate::small::pool::Slot;
use crate::sys::{self, memory, store};

/// A batch has at most this many slots, and about this many bytes.
const BATCH_SLOTS: usize = 64;
const BATCH_BYTES: usize = 8 << 10;
/// A thread earns a slot in each batch by moving this many, so one that does little holds little.
const EARNED_BY: usize = 512;

/// Two lists in one piece of storage. All zero bytes are two lists that are both empty and full.
///
/// ```text
/// | handed out | drawn | freed | room |
///              next    middle  top    end
/// ```
///
/// The part before `middle` is one batch long, and the part after it is two.
#[repr(C)]
pub(super) struct Lists {
    next: Cell<*mut Slot>,
    middle: Cell<*mut Slot>,
    top: Cell<*mut Slot>,
    end: Cell<*mut Slot>,
}

impl Lists {
    /// The next slot in the order drawn.
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<Slot> {
        let next = self.next.get();
        // SAFETY: `refill` wrote the entries from `next` to `middle`.
        (next != self.middle.get()).then(|| unsafe { next.read() })
    }

    /// The slot after the one that `peek` shows. It is only a hint, and may be any slot or none.
    ///
    /// # Safety
    /// `peek` shows a slot.
    #[inline(always)]
    pub(super) unsafe fn upcoming(&self) -> Slot {
        // SAFETY: the freed list's storage follows, and starts out zeroed.
        unsafe { self.next.get().add(1).read() }
    }

    /// Takes the slot that `peek` showed.
    ///
    /// # Safety
    /// There was one.
    #[inline(always)]
    pub(super) unsafe fn advance(&self) {
        self.next.set(self.next.get().wrapping_add(1));
    }

    /// Adds a freed slot, if there is room.
    #[inline(always)]
    pub(super) fn add(&self, slot: Slot) -> bool {
        let top = self.top.get();
        let has_room = top != self.end.get();
        if has_room {
            self.top.set(top.wrapping_add(1));
            // SAFETY: the storage goes on to `end`.
            unsafe { top.write(slot) };
        }
        has_room
    }

    fn batch(&self) -> usize {
        (self.end.get() as usize - self.middle.get() as usize) / size_of::<Slot>() / 2
    }

    /// # Safety
    /// Both are cursors of these lists, in order, and the slice is dropped before they change.
    unsafe fn between<'a>(from: *mut Slot, to: *mut Slot) -> &'a mut [Slot] {
        let len = (to as usize - from as usize) / size_of::<Slot>();
        // SAFETY: the storage starts out zeroed, and only its thread uses it.
        if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(from, len) } }
    }

    /// The slots that were drawn or freed.
    pub(super) fn slots(&self) -> &[Slot] {
        // SAFETY: the lists change only inside calls of the allocator on their own thread.
        unsafe { Self::between(self.next.get(), self.top.get()) }
    }

    /// Moves the lists to storage for batches of `batch`, if they fit and there is memory.
    fn rehouse(&self, batch: usize) {
        let (old_batch, old) = (self.batch(), self.middle.get());
        let middle = match batch {
            0 => core::ptr::null_mut(),
            _ => match store::take(3 * batch * size_of::<Slot>()) {
                Some(piece) => piece.cast::<Slot>().as_ptr().wrapping_add(batch),
                None => return,
            },
        };
        let drawn = (old as usize - self.next.get() as usize) / size_of::<Slot>();
        let (slots, next) = (self.slots(), middle.wrapping_sub(drawn));
        self.top.set(next.wrapping_add(slots.len()));
        self.end.set(middle.wrapping_add(2 * batch));
        self.next.set(next);
        self.middle.set(middle);
        // SAFETY: storage only grows, or goes when the lists are empty. The old piece is the one
        // that an earlier call took.
        unsafe {
            Self::between(next, self.top.get()).copy_from_slice(slots);
            if let Some(piece) = NonNull::new(old.wrapping_sub(old_batch)) {
                store::give_back(piece.cast(), 3 * old_batch * size_of::<Slot>());
            }
        }
    }

    /// Doubles the batch, if that is within `most` slots and the limit for `class`.
    #[inline]
    fn grow(&self, class: Class, most: usize) {
        let double = 2 * self.batch();
        if double <= most && double * class.slot_size() <= BATCH_BYTES {
            self.rehouse(double.max(1));
        }
    }
}

impl Thread {
    #[inline(always)]
    pub(super) fn lists(&self, class: Class) -> &Lists {
        &self.lists[class.index()]
    }

    /// The next slot of a class. `None` is out of memory.
    #[inline(always)]
    pub(super) fn take(&self, route: Route) -> Option<Slot> {
        // SAFETY: `peek` showed a slot.
        self.peek(route).inspect(|_| unsafe { self.lists(route.class).advance() })
    }

    /// Shows the slot that `take` would give.
    #[inline(always)]
    pub(super) fn peek(&self, route: Route) -> Option<Slot> {
        let lists = self.lists(route.class);
        lists.peek().or_else(|| self.refill(route).and_then(|()| lists.peek()))
    }

    /// Draws a batch in exchange for freed slots.
    #[inline(never)]
    fn refill(&self, route: Route) -> Option<()> {
        let (lists, class) = (self.lists(route.class), route.class);
        // This follows the last refill's growth, since it may empty the lists.
        DEFAULT.after_growth();
        self.earn(class);
        self.send_strangers_home(class);
        let (middle, top) = (lists.middle.get(), lists.top.get());
        // SAFETY: these are the two parts of the storage, and the first is all handed out.
        let (batch, freed) = unsafe {
            (
                Lists::between(middle.wrapping_sub(lists.batch()), middle),
                Lists::between(middle, top),
            )
        };
        let reused = freed.len().min(batch.len());
        batch[..reused].copy_from_slice(&freed[freed.len() - reused..]);
        let draw = DEFAULT.with_bin(self.arena(), class, |bin, terms| {
            self.with_random(|random| bin.draw(batch, reused, terms, random))
        })??;
        let drawn = draw.count;
        if drawn < batch.len() {
            let missing = batch.len() - drawn;
            batch.copy_within(..drawn, missing);
        }
        lists.top.set(top.wrapping_sub(reused));
        lists.next.set(middle.wrapping_sub(drawn));
        DEFAULT.note_draw(route, draw);
        super::watch::offer_to_work();
        Some(())
    }

    /// Counts a batch that is about to be moved, and lengthens the next if that is earned.
    #[inline]
    fn earn(&self, class: Class) {
        let lists = self.lists(class);
        let moved = (self.moved.get() + lists.batch()).min(BATCH_SLOTS * EARNED_BY);
        self.moved.set(moved);
        lists.grow(class, moved / EARNED_BY);
    }

    /// Keeps other arenas' slots out of this thread's pool, where two threads would end up
    /// writing to the same cache lines.
    #[inline]
    fn send_strangers_home(&self, class: Class) {
        if thread::uses_one_arena() {
            return;
        }
        let lists = self.lists(class);
        // SAFETY: they are the cursors of the freed list.
        let freed = unsafe { Lists::between(lists.middle.get(), lists.top.get()) };
        let strangers = arena::sort_out(freed, self.arena());
        if strangers > 0 {
            DEFAULT.put_back(class, &mut freed[..strangers]);
            freed.copy_within(strangers.., 0);
            lists.top.set(lists.top.get().wrapping_sub(strangers));
            DEFAULT.after_free();
        }
    }

    /// Takes a freed slot.
    #[inline(always)]
    pub(super) fn cache(&self, class: Class, slot: Slot) {
        if !self.lists(class).add(slot) {
            self.add_to_full(class, slot.base, slot.record);
        }
    }

    /// Adds a freed slot to a list that is full. The others go back first, so that the newest
    /// can't be drawn next.
    #[inline(never)]
    fn add_to_full(&self, class: Class, base: usize, record: usize) {
        let slot = Slot { base, record };
        let lists = self.lists(class);
        // SAFETY: they are the cursors of the freed list.
        DEFAULT.put_back(class, unsafe { Lists::between(lists.middle.get(), lists.top.get()) });
        lists.top.set(lists.middle.get());
        self.earn(class);
        if !lists.add(slot) {
            DEFAULT.put_back(class, &mut [slot]);
        }
        DEFAULT.after_free();
        super::watch::offer_to_work();
    }

    /// Returns every cached slot, and the lists' storage.
    pub(super) fn empty_cache(&self) {
        for (class, lists) in self.lists_in_use() {
            // SAFETY: they are the outer cursors of the two lists.
            DEFAULT.put_back(class, unsafe { Lists::between(lists.next.get(), lists.top.get()) });
            lists.next.set(lists.middle.get());
            lists.top.set(lists.middle.get());
            lists.rehouse(0);
        }
        DEFAULT.after_free();
    }

    /// Returns every cached slot but the newest freed one of each class, which must not be drawn
    /// next. That one gives up its whole pages instead.
    pub(super) fn shed_cache(&self) {
        for (class, lists) in self.lists_in_use() {
            // SAFETY: they are the outer cursors of the two lists.
            let slots = unsafe { Lists::between(lists.next.get(), lists.top.get()) };
            let newest = slots.last().copied().filter(|_| lists.top.get() != lists.middle.get());
            let others = slots.len() - usize::from(newest.is_some());
            DEFAULT.put_back(class, &mut slots[..others]);
            lists.next.set(lists.middle.get());
            lists.top.set(lists.middle.get());
            if let Some(slot) = newest {
                lists.add(slot);
                let page = sys::page_size();
                let (start, end) =
                    (slot.base.next_multiple_of(page), slot.base + class.slot_size() - 1);
                if others > 0 && start + 2 * page <= end {
                    // SAFETY: the pages lie inside a free slot that only this thread holds.
                    unsafe { memory::discard(start, end / page * page - start) };
                }
            }
        }
    }

    fn lists_in_use(&self) -> impl Iterator<Item = (Class, &Lists)> {
        Class::all().zip(&self.lists).filter(|(_, lists)| lists.batch() > 0)
    }

    /// Returns the slots that were drawn and not yet handed out.
    pub(super) fn forget_draws(&self) {
        for (class, lists) in self.lists_in_use() {
            // SAFETY: they are the cursors of the drawn list.
            DEFAULT
                .put_back(class, unsafe { Lists::between(lists.next.get(), lists.middle.get()) });
            lists.next.set(lists.middle.get());
        }
    }
}
