//! Canaries: one byte before a block, and up to eight from its exact end.
//!
//! Both come from a keyed hash of the block's address, so one that leaks is no use on another
//! block or in another run. The byte next to the block on each side has its top bit set, so that
//! no NUL or ASCII byte can match it.

use crate::bytes;
use crate::mode::Mode;
use crate::random::Random;
use crate::sync::{AtomicU64, Relaxed};

static KEY: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Chooses the key, before the first block is made.
pub(crate) fn choose_key(random: &mut Random) {
    KEY[0].store(random.word(), Relaxed);
    KEY[1].store(random.word() | 1 << 63 | 1, Relaxed);
}

/// A block, and the end of the memory that its canaries may use.
///
/// The byte before `block` belongs to it, and so do at least 8 bytes before `limit`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) block: usize,
    pub(crate) size: usize,
    pub(crate) limit: usize,
}

impl Extent {
    #[inline(always)]
    fn canaries(self) -> (u8, u64) {
        #[cfg(all(test, loom))]
        crate::models::race::touch_bytes();
        let keyed = self.block as u64 ^ KEY[0].load(Relaxed);
        let product = u128::from(keyed) * u128::from(KEY[1].load(Relaxed));
        let (high, low) = ((product >> 64) as u64, product as u64);
        ((low >> 32) as u8 | 0x80, (high ^ low) | 0x80)
    }

    /// The word that holds the trailing canary, and how many of its low bits are the block's.
    /// Working on a whole word avoids a branch on the canary's length.
    #[inline(always)]
    fn trailing_word(self) -> (*mut u64, u32) {
        let room = self.limit - (self.block + self.size);
        let back = room.max(8);
        ((self.limit - back) as *mut u64, 8 * (back - room) as u32)
    }

    /// The start and length of the block with its canaries.
    #[inline(always)]
    pub(crate) fn with_canaries(self) -> (usize, usize) {
        (self.block - 1, (self.size + 8).min(self.limit - self.block) + 1)
    }

    /// Writes the canaries of a new block. That may zero its last bytes, but reads nothing, since
    /// reading an untouched page first would cost a second page fault.
    ///
    /// # Safety
    /// The extent is writable, the caller's alone, and has room for a trailing byte.
    #[inline(always)]
    pub(crate) unsafe fn plant(self) {
        let ((leading, trailing), (word, shift)) = (self.canaries(), self.trailing_word());
        // SAFETY: both lie inside the extent. In an 8-byte slot the word covers the leading byte.
        unsafe {
            word.write_unaligned((trailing << shift).to_le());
            ((self.block - 1) as *mut u8).write(leading);
        }
    }

    /// Writes the canaries of a block that has contents, or has no room after it.
    ///
    /// # Safety
    /// The extent is writable, and the caller's alone.
    pub(crate) unsafe fn replant(self) {
        let ((leading, trailing), (word, shift)) = (self.canaries(), self.trailing_word());
        // SAFETY: both lie inside the extent.
        unsafe {
            if shift < 64 {
                let kept = u64::from_le(word.read_unaligned()) & !(u64::MAX << shift);
                word.write_unaligned((kept | trailing << shift).to_le());
            }
            ((self.block - 1) as *mut u8).write(leading);
        }
    }

    /// Moves the end of the block. The old canary is erased, so that the program never sees it.
    ///
    /// # Safety
    /// The extent is writable and the caller's alone, and `size` fits in it.
    #[inline]
    pub(crate) unsafe fn resize(self, size: usize, mode: Mode) {
        let (start, len) = self.with_canaries();
        let from = self.block + if mode.wipe() { size.min(self.size) } else { self.size };
        // SAFETY: both ranges lie inside the extent.
        unsafe {
            bytes::wipe(from, start + len - from);
            if mode.canary() {
                Self { size, ..self }.replant();
            }
        }
    }

    /// The bits that are wrong in the leading and the trailing canary.
    #[inline(always)]
    unsafe fn errors(self) -> (u8, u64) {
        let ((leading, trailing), (word, shift)) = (self.canaries(), self.trailing_word());
        // SAFETY: both lie inside the extent, which the caller vouched for.
        let (before, after) = unsafe {
            (((self.block - 1) as *const u8).read(), u64::from_le(word.read_unaligned()))
        };
        (before ^ leading, after ^ trailing.wrapping_shl(shift))
    }

    /// # Safety
    /// The extent is readable, and has room for a trailing byte.
    #[inline(always)]
    pub(crate) unsafe fn is_intact(self) -> bool {
        // SAFETY: as the caller promised.
        let (before, after) = unsafe { self.errors() };
        before == 0 && after >> self.trailing_word().1 == 0
    }

    /// The offset from the block's start of the first damaged canary byte.
    ///
    /// # Safety
    /// The extent is readable.
    #[inline]
    pub(crate) unsafe fn damage(self) -> Option<isize> {
        // SAFETY: as the caller promised.
        let (before, after) = unsafe { self.errors() };
        match after.checked_shr(self.trailing_word().1).unwrap_or(0) {
            0 => (before != 0).then_some(-1),
            bits => Some((self.size + bits.trailing_zeros() as usize / 8) as isize),
        }
    }
}
