//! The bytes of a block and its canaries, small or large.
//!
//! One canary byte comes before a block. From its exact end come up to sixteen in a narrow slot, and
//! up to eight elsewhere. A large block that touches its guard page has no canary on that side.

use core::ptr::NonNull;

use super::vector::{VECTOR, Vector};
use super::{bytes, racy, roots};
use crate::logic::record::{self, MAX_SLACK, STATES};
use crate::mode::Mode;

/// A pointer that the program gives back, which may be anything at all. It can't be copied, and the
/// claim that takes its block spends it, so it can't take a later block at the same address.
pub(crate) struct Untrusted(usize);

impl Untrusted {
    pub(crate) const NULL: Self = Self(0);

    /// # Safety
    /// If it is the start of a live block, nothing uses that block once the allocator has taken it.
    #[inline(always)]
    pub(crate) unsafe fn new(pointer: *mut u8) -> Self {
        // The optimiser must not learn that the block, and so its wipe, is dead.
        Self(bytes::opaque(pointer.addr()))
    }

    /// Zero once it is spent.
    pub(crate) fn address(&self) -> usize {
        self.0
    }

    pub(super) fn spend(&mut self) -> usize {
        core::mem::take(&mut self.0)
    }

    /// For a block that the allocator owned until now, and has shown to nobody.
    pub(super) fn renew(&mut self, block: NonNull<u8>) {
        self.0 = block.addr().get();
    }
}

/// The program's word that it is done with all the blocks of one heap.
pub(crate) struct Abandoned(pub(super) u32);

impl Abandoned {
    /// # Safety
    /// Nothing will use a block of the heap with this number again.
    pub(crate) unsafe fn new(heap: u32) -> Self {
        Self(heap)
    }
}

/// What is known of a new block's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    Unknown,
    /// Its whole pages are as the kernel gave them.
    Untouched,
    Zero,
}

/// The longest trailing canary of a block that may own whole pages, which the program is free to
/// protect. A word that ends with a slot never reaches back into such a page, as a vector would.
pub(super) const WORD: usize = 8;

/// Which bytes of its vector the trailing canary has. They are the last.
pub(super) struct Tail {
    mask: Vector,
    /// A bit for each.
    bits: u32,
}

/// The [`Tail`] for each length of canary.
static TAILS: [Tail; VECTOR + 1] = {
    let mut tails = [const { Tail { mask: Vector::ZERO, bits: 0 } }; VECTOR + 1];
    let mut len = 1;
    while len <= VECTOR {
        let mask = Vector::from_bytes((u128::MAX << (8 * (VECTOR - len))).to_le_bytes());
        tails[len] = Tail { mask, bits: (u16::MAX << (VECTOR - len)) as u32 };
        len += 1;
    }
    tails
};

/// A block with its canaries. The value that holds an `Extent` owns these bytes, which are accessible:
///
/// - the block, and `room` bytes after it;
/// - the byte before it, if it `has_lead`;
/// - if there is any room, the `span` bytes before the end of that.
///
/// It is lent only by shared reference, so that no caller can swap those of two blocks.
pub(crate) struct Extent {
    pub(super) block: NonNull<u8>,
    pub(super) size: usize,
    pub(super) room: usize,
    /// The longest that the trailing canary may be: [`VECTOR`] in a narrow slot, and else [`WORD`].
    pub(super) span: usize,
    /// The end of the trailing canary, which fills the room, or the first `span` bytes of that.
    pub(super) end: *mut u8,
    pub(super) tail: &'static Tail,
    pub(super) has_lead: bool,
    pub(super) contents: Contents,
}

impl Extent {
    #[inline(always)]
    pub(super) fn new(block: NonNull<u8>, size: usize, room: usize, span: usize) -> Self {
        let (len, contents) = (room.min(span), Contents::Unknown);
        let end = block.as_ptr().wrapping_add(size + len);
        Self { block, size, room, span, end, tail: &TAILS[len], has_lead: true, contents }
    }

    /// As [`new`](Self::new), in fewer instructions, for a block that starts at the base of a narrow slot, which has
    /// `slot` bytes.
    ///
    /// # Safety
    /// `record` is the block's, with no state.
    #[inline(always)]
    pub(super) unsafe fn narrow(
        block: NonNull<u8>,
        size: usize,
        slot: usize,
        record: usize,
    ) -> Self {
        const { assert!(size_of::<Tail>().is_multiple_of(STATES) && MAX_SLACK < VECTOR) };
        // SAFETY: such a record is `STATES` times the slack, which is one less than the index.
        let tail =
            unsafe { &*TAILS.as_ptr().add(1).byte_add(record * (size_of::<Tail>() / STATES)) };
        let end = block.as_ptr().wrapping_add(slot - 1);
        Self { end, tail, ..Self::new(block, size, record::narrow_room(record), VECTOR) }
    }

    pub(crate) fn address(&self) -> usize {
        self.block.addr().get()
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The leading canary and the trailing one. They are a keyed hash of the block's address, so one
    /// that leaks is no use on another block or in another run. Every byte has its top bit set, so
    /// that no NUL or ASCII byte can match it.
    #[inline(always)]
    fn canaries(&self, mode: Mode) -> (u8, Vector) {
        let hash = roots::keys().hash(self.address(), !mode.lacks_aes());
        // The leading one gets the bits that the trailing one loses, so neither tells of the other.
        (hash.top_bits() as u8 | 0x80, hash.or(Vector::from_bytes([0x80; VECTOR])))
    }

    /// The `span` bytes that end with the trailing canary, as the last of a vector. Working on all of
    /// them avoids a branch on the canary's length.
    ///
    /// # Safety
    /// There is room. Unless it `is_racy`, no other thread writes to the block.
    #[inline(always)]
    unsafe fn read_tail(&self, is_racy: bool) -> Vector {
        // SAFETY: the bytes lie inside the extent, and any bytes are a vector.
        unsafe {
            let word = |back: usize| match self.end.sub(back) {
                _ if back > self.span => 0,
                at if is_racy => racy::read_word(at.addr()),
                at => at.cast::<usize>().read_unaligned(),
            };
            match self.span {
                VECTOR if !is_racy => Vector::read(self.end.sub(VECTOR)),
                _ => core::mem::transmute::<[usize; 2], Vector>([word(VECTOR), word(WORD)]),
            }
        }
    }

    /// # Safety
    /// There is room.
    #[inline(always)]
    unsafe fn write_tail(&mut self, bytes: Vector) {
        // SAFETY: the bytes lie inside the extent.
        unsafe {
            match (self.span, bytes.to_bytes().as_chunks::<WORD>().0[1]) {
                (VECTOR, _) => bytes.write(self.end.sub(VECTOR)),
                (_, word) => self.end.sub(WORD).cast::<[u8; WORD]>().write(word),
            }
        }
    }

    /// Writes the canaries. Unless it `keeps_contents` that may zero the block's last bytes, but
    /// it reads nothing, since reading an untouched page first would cost a second page fault.
    #[inline(always)]
    pub(super) fn set_canaries(&mut self, mode: Mode, keeps_contents: bool) {
        if !mode.canary() {
            return;
        }
        let ((leading, trailing), mask) = (self.canaries(mode), self.tail.mask);
        // SAFETY: both lie inside the extent. In a 16-byte slot the vector covers the leading byte.
        unsafe {
            if self.room > 0 {
                let is_shared = keeps_contents && self.room < self.span;
                let old = if is_shared { self.read_tail(false) } else { Vector::ZERO };
                self.write_tail(old.without(mask).or(trailing.and(mask)));
            }
            if self.has_lead {
                self.block.sub(1).write(leading);
            }
        }
    }

    /// Whether the leading canary is intact, and a bit for each intact byte of the trailing one's
    /// vector.
    #[inline(always)]
    fn compare(&self, mode: Mode, is_racy: bool) -> (bool, u32) {
        let (leading, trailing) = self.canaries(mode);
        // SAFETY: both lie inside the extent.
        unsafe {
            let read = |lead: *mut u8| if is_racy { racy::read_byte(lead) } else { lead.read() };
            let is_lead_intact = !self.has_lead || read(self.block.as_ptr().sub(1)) == leading;
            let intact =
                if self.room > 0 { trailing.equal_bytes(self.read_tail(is_racy)) } else { 0 };
            (is_lead_intact, intact)
        }
    }

    #[inline(always)]
    pub(crate) fn has_intact_canaries(&self, mode: Mode) -> bool {
        !mode.canary() || {
            let (is_lead_intact, intact) = self.compare(mode, false);
            // The canary's bits are the highest, so if one is missing the number is less.
            is_lead_intact && intact >= self.tail.bits
        }
    }

    /// The address of the first damaged byte of the trailing canary, or else of the leading one.
    /// Other threads may be writing to the block.
    #[inline(always)]
    pub(crate) fn damage(&self, mode: Mode) -> Option<usize> {
        let (is_lead_intact, intact) = mode.canary().then(|| self.compare(mode, true))?;
        match self.tail.bits & !intact {
            0 => (!is_lead_intact).then(|| self.address() - 1),
            bits => Some(self.end.addr() - VECTOR + bits.trailing_zeros() as usize),
        }
    }

    /// Zeroes a new block.
    #[inline(always)]
    pub(crate) fn zero(&self) {
        let (start, size) = (self.block.as_ptr(), self.size);
        let head = start.addr().wrapping_neg() % bytes::PAGE;
        // SAFETY: the ranges lie inside the block.
        unsafe {
            match self.contents {
                Contents::Zero => {}
                Contents::Untouched if head + bytes::PAGE <= size => {
                    let tail = (size - head) % bytes::PAGE;
                    bytes::wipe(start, head);
                    bytes::wipe(start.add(size - tail), tail);
                }
                _ => bytes::wipe(start, size),
            }
        }
    }

    /// Sets the block's bytes from `from` on.
    pub(crate) fn fill(&self, from: usize, byte: u8) {
        if from < self.size {
            // SAFETY: the range lies inside the block.
            unsafe { bytes::set(self.block.as_ptr().add(from), byte, self.size - from) };
        }
    }

    /// Copies as much of another block as fits. Pages that are zero on both sides stay untouched.
    #[inline(always)]
    pub(crate) fn copy_from(&self, other: &Self) {
        let (from, len) = (other.block.as_ptr(), self.size.min(other.size));
        // SAFETY: both blocks are ours, and at least this long.
        unsafe {
            let copy = |at: usize, len| bytes::copy(self.block.as_ptr().add(at), from.add(at), len);
            match self.contents {
                Contents::Zero if len > bytes::PAGE => bytes::for_each_written(from, len, copy),
                _ => copy(0, len),
            }
        }
    }

    /// Moves the end of the block within its room. The old canary is erased, so that the program
    /// never sees it.
    #[inline(always)]
    pub(super) fn set_size(&mut self, size: usize, mode: Mode) {
        let size = size.min(self.size + self.room);
        // SAFETY: the block is ours, and each range lies inside the extent.
        unsafe {
            if size < self.size && mode.wipe() {
                bytes::wipe(self.block.as_ptr().add(size), self.end.addr() - self.address() - size);
            } else if self.room > 0 && !self.read_tail(false).and(self.tail.mask).is_zero() {
                // It is tested first, since it may be on a new page, which a store would make resident.
                self.write_tail(self.read_tail(false).without(self.tail.mask));
            }
        }
        let room = self.size + self.room - size;
        *self = Self { has_lead: self.has_lead, ..Self::new(self.block, size, room, self.span) };
        self.set_canaries(mode, true);
    }
}

#[cfg(test)]
mod tests;
