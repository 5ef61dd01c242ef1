//! Follows a call that only reads, as far as it would go, to see whether it leaves a block.
//!
//! Such a call is not refused. In report mode it is made after its report, since no other result would serve.
//! These are plain loops, because libc's functions may be the very ones that are checked.

use allocator::raw;

use crate::character::{ANY, Character};

/// One call of a function that reads.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub(crate) function: &'static str,
    pub(crate) caller: usize,
}

/// The characters from `text` to the end of its block. That is [`ANY`] outside the heaps.
pub(crate) fn room<C>(text: *const C) -> usize {
    match raw::room(text.addr()) {
        ANY => ANY,
        bytes => bytes / size_of::<C>(),
    }
}

/// The number of the character at `index`.
///
/// # Safety
/// It is readable. With `exact`, it need not be aligned.
pub(crate) unsafe fn at<C: Character>(text: *const C, index: usize) -> u32 {
    // SAFETY: as the caller promised.
    unsafe { text.add(index).read_unaligned() }.code()
}

impl Reader {
    /// Whether `count` characters at `text` lie in their block. If not, that has been reported.
    pub(crate) fn range<C>(self, text: *const C, count: usize) -> bool {
        let fits = count <= room(text);
        if !fits {
            raw::report_read(
                self.function,
                text.addr(),
                count.saturating_mul(size_of::<C>()),
                self.caller,
            );
        }
        fits
    }

    /// As [`range`](Self::range), for a call that reads up to `limit` characters, and none after one that `stops` it.
    ///
    /// # Safety
    /// No other thread frees the block meanwhile.
    pub(crate) unsafe fn until<C: Character>(
        self,
        text: *const C,
        limit: usize,
        mut stops: impl FnMut(u32) -> bool,
    ) -> bool {
        let room = room(text);
        // SAFETY: each is in the block, and the call would read it.
        limit <= room
            || (0..room).any(|index| stops(unsafe { at(text, index) }))
            || self.range(text, room + 1)
    }

    /// As [`until`](Self::until), for a whole string, or its first `limit` characters.
    ///
    /// # Safety
    /// As for that.
    pub(crate) unsafe fn string<C: Character>(self, text: *const C, limit: usize) -> bool {
        // SAFETY: the contract is the same.
        unsafe { self.until(text, limit, |code| code == 0) }
    }
}
