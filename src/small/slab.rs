//! The slabs of one bin: a bitmap of free slots for each, and queues that order them for reuse.

use core::ops::Range;

use crate::region::Region;
use crate::sys::PackedVec;
use crate::sys::guard::Fence;

/// What a slab is waiting for. Slots are taken from the first queue here that has any, which
/// fills the gaps in used pages first and lets the others drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    /// Partly used, and the last sweep found no empty page.
    Settled,
    /// Partly used, and given slots since the last sweep.
    Touched,
    /// Empty and resident.
    Spare,
    /// Partly used, with pages released.
    Thinned,
    /// Empty and released.
    Released,
    /// Empty and inaccessible.
    Quarantined,
}

const QUEUES: usize = 6;
const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Slab {
    pub(crate) region: &'static Region,
    /// A bit for each page that was given back or never touched.
    pub(crate) released: u64,
    /// The heap's count of quarantined bytes when this slab joined them.
    pub(super) ticket: usize,
    /// Slots in the bitmap.
    pub(crate) free: u32,
    /// Slots that are not spacers.
    pub(crate) usable: u32,
    /// `None` for a full slab, and for the one that slots are being taken from.
    pub(crate) queue: Option<Queue>,
    /// On the page after the slab.
    pub(crate) guard: Fence,
    /// On the slab itself, in quarantine.
    pub(crate) closed: Fence,
    previous: u32,
    pub(super) next: u32,
}

impl Slab {
    pub(crate) fn is_empty(&self) -> bool {
        self.free == self.usable
    }
}

pub(crate) struct Slabs {
    all: PackedVec<Slab>,
    /// `words` for each slab, with a bit set for each free slot.
    bitmaps: PackedVec<u64>,
    words: usize,
    /// The first and last slab of each queue.
    ends: [[u32; 2]; QUEUES],
}

impl core::ops::Deref for Slabs {
    type Target = [Slab];
    fn deref(&self) -> &[Slab] {
        &self.all
    }
}

impl core::ops::DerefMut for Slabs {
    fn deref_mut(&mut self) -> &mut [Slab] {
        &mut self.all
    }
}

impl Slabs {
    pub(super) fn new(slots_per_slab: usize) -> Self {
        let words = slots_per_slab.div_ceil(64);
        Self { all: PackedVec::new(), bitmaps: PackedVec::new(), words, ends: [[END; 2]; QUEUES] }
    }

    /// Adds an untouched slab whose `slots` are all free.
    pub(super) fn add(
        &mut self,
        region: &'static Region,
        slots: usize,
        pages: u64,
    ) -> Option<usize> {
        self.all.reserve(1)?;
        self.bitmaps.reserve(self.words)?;
        for word in 0..self.words {
            self.bitmaps.push(u64::MAX >> (64 * (word + 1)).saturating_sub(slots))?;
        }
        self.all.push(Slab {
            region,
            released: pages,
            ticket: 0,
            free: slots as u32,
            usable: slots as u32,
            queue: None,
            guard: Fence::Open,
            closed: Fence::Open,
            previous: END,
            next: END,
        })?;
        Some(self.all.len() - 1)
    }

    /// Forgets a run of slabs. Later ones move down, and the queues lose their order.
    pub(super) fn remove(&mut self, run: Range<usize>) {
        let kept = self.all.len() - run.len();
        self.all.copy_within(run.end.., run.start);
        self.all.truncate(kept);
        self.bitmaps.copy_within(run.end * self.words.., run.start * self.words);
        self.bitmaps.truncate(kept * self.words);
        self.ends = [[END; 2]; QUEUES];
        for slab in 0..kept {
            let queue = self.all[slab].queue.take();
            self.enqueue(slab, queue);
        }
    }

    /// The slab that has been in a queue for longest.
    pub(crate) fn oldest(&self, queue: Queue) -> Option<usize> {
        Some(self.ends[queue as usize][0]).filter(|&slab| slab != END).map(|slab| slab as usize)
    }

    pub(super) fn newest(&self, queue: Queue) -> Option<usize> {
        Some(self.ends[queue as usize][1]).filter(|&slab| slab != END).map(|slab| slab as usize)
    }

    /// Moves a slab to the end of a queue, or out of all of them.
    pub(super) fn enqueue(&mut self, slab: usize, queue: Option<Queue>) {
        let Slab { previous, next, queue: old, .. } = self.all[slab];
        if let Some(old) = old {
            *self.next_of(previous, old) = next;
            *self.previous_of(next, old) = previous;
        }
        self.all[slab].queue = queue;
        if let Some(queue) = queue {
            let last = core::mem::replace(self.previous_of(END, queue), slab as u32);
            *self.next_of(last, queue) = slab as u32;
            (self.all[slab].previous, self.all[slab].next) = (last, END);
        }
    }

    fn next_of(&mut self, slab: u32, queue: Queue) -> &mut u32 {
        self.all.get_mut(slab as usize).map_or(&mut self.ends[queue as usize][0], |s| &mut s.next)
    }

    fn previous_of(&mut self, slab: u32, queue: Queue) -> &mut u32 {
        let end = &mut self.ends[queue as usize][1];
        self.all.get_mut(slab as usize).map_or(end, |s| &mut s.previous)
    }

    /// Takes free slots of a slab in order of address, as many as fit in `out`. `word` is where
    /// the search goes on; there are no free slots before it.
    #[inline]
    pub(super) fn take<T>(
        &mut self,
        slab: usize,
        word: &mut usize,
        out: &mut [T],
        convert: impl Fn(usize) -> T,
    ) -> usize {
        let bitmap = &mut self.bitmaps[slab * self.words..][..self.words];
        let wanted = out.len().min(self.all[slab].free as usize);
        let (mut at, mut taken) = (*word, 0);
        while let Some(stored) = bitmap.get_mut(at) {
            let mut bits = *stored;
            while bits != 0 && taken < wanted {
                out[taken] = convert(64 * at + bits.trailing_zeros() as usize);
                bits &= bits - 1;
                taken += 1;
            }
            *stored = bits;
            if taken == wanted {
                break;
            }
            at += 1;
        }
        *word = at;
        self.all[slab].free -= taken as u32;
        taken
    }

    /// Marks slots as free, each given as a slab and a position in it. It stops early at a slab,
    /// other than `current`, that now belongs in another queue, and returns that.
    #[inline]
    pub(super) fn put(
        &mut self,
        slots: impl Iterator<Item = (usize, usize)>,
        current: Option<usize>,
    ) -> Option<usize> {
        let (all, bitmaps, words) = (&mut *self.all, &mut *self.bitmaps, self.words);
        for (index, slot) in slots {
            let (slab, word) = (&mut all[index], &mut bitmaps[index * words + slot / 64]);
            debug_assert!(*word >> (slot % 64) & 1 == 0);
            *word |= 1 << (slot % 64);
            slab.free += 1;
            if (slab.is_empty() || slab.queue != Some(Queue::Touched)) && Some(index) != current {
                return Some(index);
            }
        }
        None
    }

    /// Takes a free slot out of use for good.
    pub(super) fn make_spacer(&mut self, slab: usize, slot: usize) {
        self.bitmaps[slab * self.words + slot / 64] &= !(1 << (slot % 64));
        self.all[slab].free -= 1;
        self.all[slab].usable -= 1;
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn is_free(&self, slab: usize, slot: usize) -> bool {
        self.bitmaps[slab * self.words + slot / 64] >> (slot % 64) & 1 != 0
    }

    /// The first of `slots` that is not free.
    pub(super) fn first_taken(&self, slab: usize, slots: Range<usize>) -> Option<usize> {
        let mut slot = slots.start;
        while slot < slots.end {
            let taken = !self.bitmaps[slab * self.words + slot / 64] >> (slot % 64);
            if taken != 0 {
                return Some(slot + taken.trailing_zeros() as usize).filter(|&at| at < slots.end);
            }
            slot = (slot + 1).next_multiple_of(64);
        }
        None
    }
}
