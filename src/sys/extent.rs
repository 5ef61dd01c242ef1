//! The bytes of a block and its canaries, small or large.
//!
//! One canary byte comes before a block, and up to eight from its exact end. The byte next to the
//! block on each side has its top bit set, so that no NUL or ASCII byte can match it. A large block
//! that touches its guard page has no canary on that side.

use core::ptr::NonNull;

use super::{bytes, canary, racy, roots};
use crate::mode::Mode;

/// A pointer that the program gives back, which may be anything at all.
#[derive(Clone, Copy)]
pub(crate) struct Untrusted(usize);

impl Untrusted {
    /// # Safety
    /// If it is the start of a live block, nothing uses that block once the allocator has taken it.
    #[inline(always)]
    pub(crate) unsafe fn new(pointer: *mut u8) -> Self {
        // The optimiser must not learn that the block, and so its wipe, is dead.
        Self(bytes::opaque(pointer.addr()))
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.0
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

/// How the trailing canary lies in its word.
#[repr(align(32))]
struct Tail {
    /// The bytes of the word that are the block's.
    back: usize,
    /// The canary's bits, and the top one of its first byte.
    mask: u64,
    top_bit: u64,
}

/// By the room after the block, as far as a narrow slot has any.
static TAILS: [Tail; 17] = {
    let mut tails = [const { Tail { back: 8, mask: 0, top_bit: 0 } }; 17];
    let mut room = 1;
    while room < tails.len() {
        let back = 8usize.saturating_sub(room);
        let (mask, top_bit) = (u64::MAX << (8 * back), 0x80u64 << (8 * back));
        tails[room] = Tail { back, mask: mask.to_le(), top_bit: top_bit.to_le() };
        room += 1;
    }
    tails
};

/// Whatever lends one owns these bytes, which are accessible: the block, `room` bytes after it, the
/// byte before it if it `has_lead`, and if there is room, the eight bytes before the room's end.
///
/// It is lent only by shared reference, so that no caller can swap those of two blocks.
pub(crate) struct Extent {
    pub(super) block: NonNull<u8>,
    pub(super) size: usize,
    pub(super) room: usize,
    pub(super) has_lead: bool,
    pub(super) contents: Contents,
}

impl Extent {
    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.block.addr().get()
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// What the canaries of a block at `address` are made from.
    #[inline(always)]
    pub(super) fn hash(address: usize, mode: Mode) -> u64 {
        if mode.canary() {
            // SAFETY: a slot or a block exists, and so the roots do.
            canary::hash(address, unsafe { roots::keys() }, mode.uses_aes())
        } else {
            0
        }
    }

    /// The leading canary, and the trailing one as part of its word.
    #[inline(always)]
    fn canaries(&self, hash: u64) -> (u8, u64) {
        (hash as u8 | 0x80, hash | self.tail().top_bit)
    }

    #[inline(always)]
    fn tail(&self) -> &'static Tail {
        &TAILS[self.room.min(TAILS.len() - 1)]
    }

    /// The word that holds the trailing canary. Working on a whole word avoids a branch on the
    /// canary's length.
    #[inline(always)]
    fn trailing_word(&self) -> *mut u64 {
        self.block.as_ptr().wrapping_add(self.size).wrapping_sub(self.tail().back).cast()
    }

    /// Writes the canaries. Unless it `keeps_contents` that may zero the block's last bytes, but
    /// it reads nothing, since reading an untouched page first would cost a second page fault.
    #[inline(always)]
    pub(super) fn set_canaries(&mut self, mode: Mode, keeps_contents: bool) {
        self.plant(Self::hash(self.address(), mode), mode, keeps_contents);
    }

    /// The same, when the block's [`hash`](Self::hash) is known.
    #[inline(always)]
    pub(super) fn plant(&mut self, hash: u64, mode: Mode, keeps_contents: bool) {
        if !mode.canary() {
            return;
        }
        let ((leading, trailing), word, mask) =
            (self.canaries(hash), self.trailing_word(), self.tail().mask);
        // SAFETY: both lie inside the extent. In an 8-byte slot the word covers the leading byte.
        unsafe {
            if self.room > 0 {
                let old = if keeps_contents { word.read_unaligned() } else { 0 };
                word.write_unaligned(old & !mask | trailing & mask);
            }
            if self.has_lead {
                self.block.sub(1).write(leading);
            }
        }
    }

    /// The bits that are wrong in the leading canary, and in the trailing one's word. Other threads
    /// may be writing.
    #[inline(always)]
    fn errors(&self, mode: Mode) -> (u8, u64) {
        let ((leading, trailing), word) =
            (self.canaries(Self::hash(self.address(), mode)), self.trailing_word());
        // SAFETY: both lie inside the extent.
        unsafe {
            let before = match self.has_lead {
                true => racy::read_byte(self.block.as_ptr().sub(1)) ^ leading,
                false => 0,
            };
            let after = match self.room {
                0 => 0,
                _ => (racy::read_word(word.addr()) as u64 ^ trailing) & self.tail().mask,
            };
            (before, after)
        }
    }

    #[inline(always)]
    pub(crate) fn has_intact_canaries(&self, mode: Mode) -> bool {
        !mode.canary() || self.errors(mode) == (0, 0)
    }

    /// The offset from the block's start of the first damaged canary byte.
    #[inline(always)]
    pub(crate) fn damage(&self, mode: Mode) -> Option<isize> {
        match mode.canary().then(|| self.errors(mode))? {
            (before, 0) => (before != 0).then_some(-1),
            (_, after) => {
                let in_word = u64::from_le(after).trailing_zeros() as usize / 8;
                Some((self.size + in_word - self.tail().back) as isize)
            }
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
            unsafe { self.block.add(from).write_bytes(byte, self.size - from) };
        }
    }

    /// Copies as much of another block as fits. Pages that are zero on both sides stay untouched.
    #[inline(always)]
    pub(crate) fn copy_from(&self, other: &Self) {
        let (from, to, len) =
            (other.block.as_ptr(), self.block.as_ptr(), self.size.min(other.size));
        // SAFETY: both blocks are ours, and at least this long.
        unsafe {
            let copy = |at: usize, len| to.add(at).copy_from(from.add(at), len);
            match self.contents {
                Contents::Zero if len > bytes::PAGE => bytes::for_each_written(from, len, copy),
                _ => copy(0, len),
            }
        }
    }

    /// Zeroes the block from `from` on, and its trailing canary.
    #[inline(always)]
    pub(super) fn wipe_from(&mut self, from: usize) {
        let (from, end) = (from.min(self.size), self.size + self.room.min(8));
        // SAFETY: the range lies inside the extent.
        unsafe { bytes::wipe(self.block.as_ptr().add(from), end - from) };
    }

    /// Moves the end of the block within its room. The old canary is erased, so that the program
    /// never sees it.
    #[inline(always)]
    pub(super) fn set_size(&mut self, size: usize, mode: Mode) {
        let size = size.min(self.size + self.room);
        if size < self.size && mode.wipe() {
            self.wipe_from(size);
        } else if self.room > 0 {
            let (word, mask) = (self.trailing_word(), self.tail().mask);
            // SAFETY: the word lies inside the extent.
            unsafe {
                // The word may be on a new page, which a store would make resident.
                if word.read_unaligned() & mask != 0 {
                    word.write_unaligned(word.read_unaligned() & !mask);
                }
            }
        }
        (self.size, self.room) = (size, self.size + self.room - size);
        self.set_canaries(mode, true);
    }
}
