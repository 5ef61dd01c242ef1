//! A list of free slots of one shape: a pool, a delay, or one of a thread's lists.
//!
//! An entry has the addresses of a slot and of its record, so making a block never looks at a
//! region. The shape is checked once for each move between lists, however many slots move.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, Range};
use core::ptr::NonNull;

use super::bytes;
use super::mapped_vec::PackedVec;
use super::random::Random;
use super::record_cell::RecordCell;
use super::region::{self, Owner};
use super::shape::{Shape, Width};
use super::slot::{BlockLayout, Claimed, Free};
use super::vector::{VECTOR, Vector};
use crate::logic::pool;
use crate::mode::Mode;

/// A [`Free`] without its shape.
#[repr(align(16))]
pub(super) struct Entry {
    pub(super) base: *mut u8,
    pub(super) record: NonNull<u8>,
}

// SAFETY: it owns its slot.
unsafe impl Send for Entry {}

/// Entries as vectors, so that moving one takes a single load and store.
///
/// # Safety
/// The caller only moves them between slices of entries.
unsafe fn as_vectors(entries: &mut [Entry]) -> &mut [MaybeUninit<Vector>] {
    const { assert!(size_of::<Entry>() == VECTOR && align_of::<Vector>() <= VECTOR) };
    // SAFETY: the two have the same layout, and each place goes on holding an entry.
    unsafe { core::slice::from_raw_parts_mut(entries.as_mut_ptr().cast(), entries.len()) }
}

#[inline(always)]
fn exchange<T>(members: &mut [T], mut slots: &mut [T], random: &Random) {
    let draws = pool::draws_per_word(members.len());
    if draws == 8 {
        // A chunk of a constant length needs no loop.
        let (rest, chunks) = slots.as_rchunks_mut::<8>();
        for chunk in chunks.iter_mut().rev() {
            pool::exchange(members, chunk, random.word() as usize);
        }
        slots = rest;
    }
    for chunk in slots.rchunks_mut(draws) {
        pool::exchange(members, chunk, random.word() as usize);
    }
}

impl Entry {
    /// # Safety
    /// The slot has this shape. The result and the entry are not both used as its owner.
    unsafe fn slot(&self, shape: Shape) -> Free {
        Free { base: self.base, cell: RecordCell { address: self.record, shape } }
    }

    fn owner(&self) -> Option<Owner> {
        Some(region::near(self.base.addr())?.owner())
    }
}

/// The next slot to leave is the last.
pub(crate) struct SlotList {
    pub(super) entries: PackedVec<Entry>,
    /// The shape of every slot in it.
    shape: Shape,
}

/// A slot that stays in its list.
pub(crate) struct Listed<'a>(Free, PhantomData<&'a SlotList>);

impl Deref for Listed<'_> {
    type Target = Free;
    fn deref(&self) -> &Free {
        &self.0
    }
}

/// The last slot of a list, which stays there unless a block is made in it.
pub(crate) struct Next<'a> {
    entries: &'a mut PackedVec<Entry>,
    end: NonNull<Entry>,
    shape: Shape,
    /// The base of the slot after it, or any address.
    ahead: *const u8,
}

impl Next<'_> {
    /// As [`Free::make_block`].
    #[inline(always)]
    pub(crate) fn make_block(self, layout: BlockLayout, mode: Mode) -> Option<Claimed> {
        // SAFETY: the list is not empty, and has this shape. The plan is for the slot that leaves it.
        unsafe {
            let last = self.end.sub(1);
            let plan = last.as_ref().slot(self.shape).plan(layout, mode, self.ahead)?;
            let slot = last.as_ref().slot(self.shape);
            self.entries.set_end(last);
            Some(slot.follow_plan(plan, mode))
        }
    }
}

/// Room in a list for one slot.
pub(crate) struct Vacancy<'a> {
    entries: &'a mut PackedVec<Entry>,
    end: NonNull<Entry>,
    shape: Shape,
}

impl Vacancy<'_> {
    /// A slot of another shape than was asked for is lost.
    pub(crate) fn fill(self, slot: Free) {
        if slot.cell.shape == self.shape {
            let entry = Entry { base: slot.base, record: slot.cell.address };
            // SAFETY: the list was not full, and has been borrowed since.
            unsafe {
                self.end.write(entry);
                self.entries.set_end(self.end.add(1));
            }
        }
    }
}

impl SlotList {
    /// The bytes that a slot takes in a list.
    pub(crate) const ENTRY_BYTES: usize = size_of::<Entry>();

    /// A list that never takes a slot.
    pub(crate) const NONE: Self = Self { entries: PackedVec::new(), shape: Shape::NONE };

    pub(crate) fn new(shape: Shape) -> Self {
        Self { entries: PackedVec::new(), shape }
    }

    pub(crate) fn with_capacity(shape: Shape, capacity: usize) -> Option<Self> {
        Some(Self { entries: PackedVec::with_capacity(capacity)?, shape })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    #[must_use]
    pub(crate) fn reserve(&mut self, more: usize) -> Option<()> {
        self.entries.reserve(more)
    }

    pub(crate) fn last_base(&self) -> Option<usize> {
        Some(self.entries.last()?.base.addr())
    }

    /// Whose the last slot is.
    pub(crate) fn last_owner(&self) -> Option<Owner> {
        self.entries.last()?.owner()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        // SAFETY: that is its shape, and a `Listed` lends its slot only while the list is borrowed.
        self.entries.iter().map(|entry| Listed(unsafe { entry.slot(self.shape) }, PhantomData))
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    pub(crate) fn pop(&mut self) -> Option<Free> {
        // SAFETY: that is its shape, and the entry has left the list.
        Some(unsafe { self.entries.pop()?.slot(self.shape) })
    }

    /// The last slot, if the list has this width. It also asks for the memory that handing out the
    /// one before will touch first.
    #[inline(always)]
    pub(crate) fn next(&mut self, width: Width) -> Option<Next<'_>> {
        // SAFETY: that is its shape.
        if self.shape.width() == width { unsafe { self.next_unchecked(self.shape) } } else { None }
    }

    /// # Safety
    /// Any slot in the list has this shape.
    #[inline(always)]
    pub(super) unsafe fn next_unchecked(&mut self, shape: Shape) -> Option<Next<'_>> {
        let ahead = self.entries.look_ahead(
            self.entries.end().as_ptr().cast(),
            #[inline(always)]
            |entry| {
                let start = entry.base.wrapping_sub(1);
                bytes::prefetch(start);
                bytes::prefetch(start.wrapping_add(shape.slot_size() - 1));
                if shape.width() == Width::Wide {
                    (1..5).for_each(|line| bytes::prefetch(start.wrapping_add(64 * line)));
                    bytes::prefetch(entry.record.as_ptr());
                }
                entry.base
            },
        )?;
        Some(Next { end: self.entries.end(), entries: &mut self.entries, shape, ahead })
    }

    /// `None` means that the list is full, or has another shape.
    pub(crate) fn vacancy(&mut self, shape: Shape) -> Option<Vacancy<'_>> {
        // SAFETY: that is its shape.
        if self.shape == shape { unsafe { self.vacancy_unchecked(shape) } } else { None }
    }

    /// # Safety
    /// The list has this shape, or no room for any slot.
    pub(super) unsafe fn vacancy_unchecked(&mut self, shape: Shape) -> Option<Vacancy<'_>> {
        let end = self.entries.end();
        (!self.entries.is_full()).then_some(Vacancy { entries: &mut self.entries, end, shape })
    }

    /// Gives the slot back if there is no [`vacancy`](Self::vacancy) for it.
    pub(crate) fn push(&mut self, slot: Free) -> Result<(), Free> {
        let Some(vacancy) = self.vacancy(slot.cell.shape) else { return Err(slot) };
        vacancy.fill(slot);
        Ok(())
    }

    /// Moves the last `count` slots of `other` here, in order, or as many as there is room for.
    pub(crate) fn take_from(&mut self, other: &mut Self, count: usize) {
        if self.shape == other.shape {
            self.entries.take_from(&mut other.entries, count);
        }
    }

    /// Exchanges each slot of `batch` in `places`, last first, for a random one of this list.
    pub(crate) fn exchange(&mut self, batch: &mut Self, places: Range<usize>, random: &Random) {
        let members = &mut *self.entries;
        let Some(slots) = batch.entries.get_mut(places) else { return };
        if members.is_empty() || self.shape != batch.shape {
            return;
        }
        // SAFETY: they are only exchanged.
        let (members, slots) = unsafe { (as_vectors(members), as_vectors(slots)) };
        // With the usual length as a constant, a draw takes a shift and needs no check of its bounds.
        match <&mut [_; 256]>::try_from(&mut *members) {
            Ok(members) => exchange(members, slots, random),
            Err(_) => exchange(members, slots, random),
        }
    }

    /// Reverses the order of the slots from `from` on.
    pub(crate) fn reverse_from(&mut self, from: usize) {
        self.entries.get_mut(from..).unwrap_or_default().reverse();
    }

    /// Moves the slots of an arena to the end, or with `!is_inside` those of all others, and returns
    /// where they start.
    pub(crate) fn gather(&mut self, arena: usize, is_inside: bool) -> usize {
        self.entries
            .partition(|entry| entry.owner().is_some_and(|its| its.arena == arena) != is_inside)
    }
}
