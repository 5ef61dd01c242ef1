//! Wiping and verifying memory.

use super::roots::{self, HAS_CHECKED_COPIES};
use super::vector::{VECTOR, Vector};
use crate::mode::usually;

const LINE: usize = 4 * VECTOR;
/// The longest range that is wiped or verified inline.
const SHORT: usize = 4 * LINE + VECTOR;
const _: () = assert!(crate::logic::class::MAX_NARROW_SLOT <= SHORT);
/// The smallest page size.
pub(super) const PAGE: usize = 4096;

/// Hides a number from the optimiser, and what is known of memory. That keeps a wipe alive under
/// LTO, and a loop from being turned into a call.
#[inline(always)]
#[allow(unused_mut, reason = "it depends on the target")]
pub(super) fn opaque(mut number: usize) -> usize {
    #[cfg(native_asm)]
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {0} */", inout(reg) number, options(nostack, preserves_flags));
    }
    if cfg!(native_asm) { number } else { core::hint::black_box(number) }
}

/// Has the compiler work a number out once, in full, and not fold parts of that into each use.
/// This only saves instructions and registers on the cached path.
#[inline(always)]
#[allow(unused_mut, reason = "it depends on the target")]
pub(super) fn computed_once(mut number: usize) -> usize {
    #[cfg(native_asm)]
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags));
    }
    number
}

/// Calls `visit` with the offsets of vectors, which may overlap, that cover from [`VECTOR`] to
/// [`SHORT`] bytes. There is no loop, and up to a line there is no branch, since a processor can't
/// predict a program's sizes. The branches beyond that also serve to ask for the inner lines of a
/// range as long at `ahead`.
#[inline(always)]
fn cover(len: usize, ahead: Option<*const u8>, mut visit: impl FnMut(usize)) {
    let ask_for = |line: usize| ahead.map(|ahead| prefetch(ahead.wrapping_add(line * LINE - 1)));
    let last = len - VECTOR;
    let mut from_each_end = |vectors: core::ops::Range<usize>| {
        for vector in vectors {
            visit(vector * VECTOR);
            visit(last - vector * VECTOR);
        }
    };
    if usually(len <= LINE) {
        // A little over a third of the way, so that no gap is longer than a vector.
        let third = last * 89 / 256;
        return [0, third, 2 * third, last].into_iter().for_each(visit);
    }
    ask_for(1);
    from_each_end(0..4);
    if len > 2 * LINE {
        ask_for(2);
        ask_for(3);
        from_each_end(4..7);
        if len > 14 * VECTOR {
            from_each_end(7..9);
        }
    }
}

/// Zeroes a range of [`VECTOR`] to [`SHORT`] bytes.
///
/// # Safety
/// The range is writable, and the caller's alone.
#[inline(always)]
pub(super) unsafe fn wipe_short(start: *mut u8, len: usize) {
    // SAFETY: every store lies inside the range.
    cover(len, None, |at| unsafe { Vector::ZERO.write(start.add(at)) });
}

/// Whether a range of [`VECTOR`] to [`SHORT`] bytes is all zero.
///
/// # Safety
/// The range is readable, and nothing of ours writes to it.
#[inline(always)]
pub(super) unsafe fn is_zero_short(start: *const u8, len: usize, ahead: Option<*const u8>) -> bool {
    let mut any = Vector::ZERO;
    // SAFETY: every load lies inside the range.
    cover(len, ahead, |at| any = any.or(unsafe { Vector::read(start.add(at)) }));
    any.is_zero()
}

/// Whether a range is zero for its first page's worth. libc uses the widest registers there are.
///
/// # Safety
/// As for [`is_zero_short`].
#[inline(always)]
unsafe fn is_zero_by_libc(start: *const u8, len: usize) -> bool {
    #[repr(align(64))]
    struct Lines([u8; PAGE]);
    static ZEROS: Lines = Lines([0; PAGE]);
    // SAFETY: that much lies inside the range, and inside `ZEROS`.
    unsafe { roots::unchecked_memcmp()(start, ZEROS.0.as_ptr(), len.min(PAGE)) == 0 }
}

/// Whether a range is all zero.
///
/// # Safety
/// As for [`is_zero_short`].
#[inline(always)]
pub(super) unsafe fn is_zero(start: *const u8, len: usize) -> bool {
    #[inline(never)]
    unsafe fn by_pages(start: *const u8, len: usize) -> bool {
        // SAFETY: each part lies inside the range.
        (0..len).step_by(PAGE).all(|at| unsafe { is_zero_by_libc(start.add(at), len - at) })
    }
    // SAFETY: as the caller promised.
    unsafe {
        match len {
            // What `verify` is by default, for which this has no further branch.
            256 => is_zero_short(start, 256, None),
            VECTOR..=SHORT => is_zero_short(start, len, None),
            _ => by_pages(start, len),
        }
    }
}

/// Whether a page is all zero. One that is not mostly shows it at once.
///
/// # Safety
/// As for [`is_zero_short`].
pub(super) unsafe fn is_zero_page(page: *const u8) -> bool {
    // SAFETY: as the caller promised.
    unsafe { is_zero_short(page, LINE, None) && is_zero_by_libc(page, PAGE) }
}

/// Calls `visit` with the start and length of each part of a range but its whole pages of zeros.
/// Long buffers are often hardly written, and a store would make their untouched pages resident.
///
/// # Safety
/// As for [`is_zero_short`], until a part has been visited.
pub(super) unsafe fn for_each_written(start: *const u8, len: usize, visit: impl Fn(usize, usize)) {
    let (mut from, mut page) = (0, start.addr().next_multiple_of(PAGE) - start.addr());
    while page + PAGE <= len {
        // SAFETY: the page lies inside the range, after the parts that were visited.
        if unsafe { is_zero_page(start.add(page)) } {
            if from < page {
                visit(from, page - from);
            }
            from = page + PAGE;
        }
        page += PAGE;
    }
    visit(from, len - from);
}

/// `memset`, for bytes of a block that is not live, which a checked copy would refuse.
///
/// # Safety
/// The range is writable, and the caller's alone.
#[inline(always)]
pub(super) unsafe fn set(start: *mut u8, byte: u8, len: usize) {
    // SAFETY: as the caller promised.
    unsafe {
        match HAS_CHECKED_COPIES {
            true => _ = roots::unchecked_memset()(start, byte.into(), len),
            false => start.write_bytes(byte, len),
        }
    }
}

/// `memmove`, for bytes that a checked copy would refuse.
///
/// # Safety
/// As for `memmove`.
#[inline(always)]
pub(super) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: as the caller promised.
    unsafe {
        match HAS_CHECKED_COPIES {
            true => _ = roots::unchecked_memmove()(to, from, len),
            false => to.copy_from(from, len),
        }
    }
}

/// Zeroes a range.
///
/// # Safety
/// The range is writable, and the caller's alone.
#[inline]
pub(super) unsafe fn wipe(start: *mut u8, len: usize) {
    #[inline(never)]
    unsafe fn wipe_long(start: *mut u8, len: usize) {
        // SAFETY: each part lies inside the range.
        unsafe { for_each_written(start, len, |at, len| set(start.add(at), 0, len)) }
    }
    // SAFETY: as the caller promised.
    unsafe { if len < 2 * PAGE { set(start, 0, len) } else { wipe_long(start, len) } }
}

/// Asks for the cache line of an address, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(all(native_asm, target_arch = "aarch64"))]
    // SAFETY: likewise.
    unsafe {
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nostack, nomem));
    }
    let _ = address;
}

#[cfg(test)]
mod tests;
