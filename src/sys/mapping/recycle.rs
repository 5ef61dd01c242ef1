//! Keeping the pages of a freed large block for a later one.

use super::{Mapping, MappingTicket, Purpose};
use crate::sys::memory::{self, Access};
use crate::sys::process::page_size;
use crate::sys::{Errno, SetOnce, bytes, guard};

/// Moving a block with less written, and under a quarter of it, costs more than its faults would.
const WORTH_MOVING: usize = 64 << 10;
/// A wipe reads this many pages of zeros, and more for each page that was written, before it
/// gives up on the rest as untouched.
const BLANK_PAGES: usize = WORTH_MOVING / bytes::PAGE + 1;
const BLANK_PER_WRITTEN: usize = 2;

impl Mapping {
    /// Whether the data is written as far as moving it pays. It looks at a single page.
    fn seems_used(&self) -> bool {
        let data = self.data();
        let page = data.start + WORTH_MOVING.min(data.len() / 4) / bytes::PAGE * bytes::PAGE;
        // SAFETY: the page is ours, and the program has not made it inaccessible.
        !data.is_empty()
            && memory::is_readable(page)
            && !unsafe { bytes::is_zero_page(memory::pointer(page)) }
    }

    /// Moves the pages to a new address and wipes them, to save a later block its page faults.
    /// This mapping is left empty. `None` means that they are barely used or have marks, or that
    /// the kernel refused, or would move pages with marks too.
    ///
    /// The cost follows the pages that were touched: the result ends where those seem to.
    pub(in crate::sys) fn recycle(&mut self) -> Option<Self> {
        let own =
            if self.seems_used() { MappingTicket::new(Purpose::Moving)? } else { return None };
        // SAFETY: the range is ours. Discarding a guard fails only if all memory is locked, which
        // splits nothing, and would make `mremap` count the old range as locked for ever.
        let start = unsafe {
            if !memory::discard(self.start, page_size())
                || !moves_refuse_split_ranges()
                || !self.open_guards(false)
            {
                return None;
            }
            memory::move_pages(self.start, self.len).ok()?
        };
        let Self { len, front, back, .. } = *self;
        let guards = core::mem::take(&mut self.guards);
        let mut moved = Self { start, len, front, back, guards, own: Some(own), closure: None };
        moved.close_guards();
        let data = moved.data();
        // SAFETY: the data is ours and has no marks, and is accessible without guards of the program's.
        let kept = unsafe {
            if !guard::remove_regions(data.start, data.len()) {
                return None;
            }
            wipe_while_written(memory::pointer(data.start), data.len())
        };
        moved.set_data_len(kept, 0).then_some(moved)
    }
}

/// Whether a move fails with `EFAULT` on a range that the kernel sees as several mappings. A mark splits a range in that
/// way, so where this holds, pages that did move have no marks. Linux 6.17 and later move a split range if they are
/// given the new address, and qemu-user always gives one.
pub(crate) fn moves_refuse_split_ranges() -> bool {
    static REFUSES: SetOnce<bool> = SetOnce::new();
    let page = page_size();
    if REFUSES.get().is_none()
        && let Some(start) = memory::map(2 * page, Access::ReadWrite)
    {
        // SAFETY: both ranges are mapped here, and nothing else knows of them.
        unsafe {
            if memory::protect(start, page, Access::None) {
                let moved = memory::move_pages(start, 2 * page);
                if let Ok(to) = moved {
                    memory::unmap(to, 2 * page);
                }
                // A lack of memory says nothing, so a later call asks again.
                if moved != Err(Errno(libc::ENOMEM)) {
                    REFUSES.set(moved == Err(Errno(libc::EFAULT)));
                }
            }
            memory::unmap(start, 2 * page);
        }
    }
    REFUSES.get() == Some(&true)
}

/// Zeroes pages from `start` for as long as enough of them are written, and returns the bytes that
/// it dealt with. Reading an untouched page costs a fault, so it doesn't
/// look at them all.
///
/// # Safety
/// The range is whole pages that are writable, and the caller's alone.
unsafe fn wipe_while_written(start: *mut u8, len: usize) -> usize {
    let (mut at, mut from, mut blanks_left) = (0, 0, BLANK_PAGES);
    // SAFETY: each page, and each run of them, lies inside the range.
    unsafe {
        while at < len && blanks_left > 0 {
            if bytes::is_zero_page(start.add(at)) {
                bytes::set(start.add(from), 0, at - from);
                (from, blanks_left) = (at + bytes::PAGE, blanks_left - 1);
            } else {
                blanks_left += BLANK_PER_WRITTEN;
            }
            at += bytes::PAGE;
        }
        let end = at.next_multiple_of(page_size());
        bytes::set(start.add(from), 0, end - from);
        end
    }
}
