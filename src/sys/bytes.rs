//! Wiping and verifying memory.

/// Sixteen bytes: one vector register on every supported processor.
type Vector = [u64; 2];
const VECTOR: usize = size_of::<Vector>();
/// Four vectors, the unit of the loops.
const LINE: usize = 4 * VECTOR;
/// The smallest page size.
pub(super) const PAGE: usize = 4096;

/// Hides a number from the optimiser, and what is known of memory. That keeps a wipe alive under
/// LTO, and a loop from being turned into a call.
#[inline(always)]
pub(super) fn opaque(mut number: usize) -> usize {
    #[cfg(native_asm)]
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {0} */", inout(reg) number, options(nostack, preserves_flags));
    }
    #[cfg(not(native_asm))]
    {
        number = core::hint::black_box(number);
    }
    number
}

/// Calls `visit` with the offsets of vectors, which may overlap, that cover `len >= LANE` bytes.
/// Up to a line that takes no branch, since a processor can't predict a program's sizes.
#[inline(always)]
fn cover(len: usize, mut visit: impl FnMut(usize)) {
    if len <= LINE {
        // One vector further in from each end, if two vectors are not enough.
        let (last, inner) = (len - VECTOR, ((len - 1) / 2) & VECTOR);
        [0, inner, last - inner, last].into_iter().for_each(visit);
    } else {
        let mut line = |at: usize| (0..4).for_each(|vector| visit(at + vector * VECTOR));
        let mut at = 0;
        while at < len - LINE {
            line(at);
            at = opaque(at + LINE);
        }
        line(len - LINE);
    }
}

/// Zeroes a short range of at least 8 bytes, inline.
///
/// # Safety
/// The range is writable, and the caller's alone.
#[inline(always)]
pub(super) unsafe fn wipe_short(start: *mut u8, len: usize) {
    // SAFETY: every store lies inside the range.
    unsafe {
        if len < VECTOR {
            [0, len - 8].into_iter().for_each(|at| start.add(at).cast::<u64>().write_unaligned(0));
        } else {
            cover(len, |at| start.add(at).cast::<Vector>().write_unaligned([0; 2]));
        }
    }
}

/// Whether a range of at least 8 bytes is all zero.
///
/// # Safety
/// The range is readable, and nothing of ours writes to it.
#[inline(always)]
pub(super) unsafe fn is_zero_short(start: *const u8, len: usize) -> bool {
    // SAFETY: every load lies inside the range.
    unsafe {
        if len < VECTOR {
            let word = |at: usize| start.add(at).cast::<u64>().read_unaligned();
            return word(0) | word(len - 8) == 0;
        }
        #[cfg(target_arch = "x86_64")]
        {
            use core::arch::x86_64::{
                _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_setzero_si128,
            };
            let mut any = _mm_setzero_si128();
            cover(len, |at| any = _mm_or_si128(any, _mm_loadu_si128(start.add(at).cast())));
            _mm_movemask_epi8(_mm_cmpeq_epi8(any, _mm_setzero_si128())) == 0xffff
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            let mut any: Vector = [0; 2];
            cover(len, |at| {
                let vector = start.add(at).cast::<Vector>().read_unaligned();
                any = [any[0] | vector[0], any[1] | vector[1]];
            });
            any[0] | any[1] == 0
        }
    }
}

/// Whether a range is all zero.
///
/// # Safety
/// As for [`is_zero_short`].
#[inline]
pub(super) unsafe fn is_zero(start: *const u8, len: usize) -> bool {
    static ZEROS: [u8; PAGE] = [0; PAGE];
    // SAFETY: every load lies inside the range, or inside `ZEROS`.
    unsafe {
        match len {
            ..8 => (0..len).all(|at| start.add(at).read() == 0),
            8..512 => is_zero_short(start, len),
            // A call into libc pays here, since that uses the widest registers there are.
            _ => (0..len).step_by(PAGE).all(|at| {
                libc::memcmp(start.add(at).cast(), ZEROS.as_ptr().cast(), (len - at).min(PAGE)) == 0
            }),
        }
    }
}

/// Whether a page is all zero. One that is not mostly shows it at once.
///
/// # Safety
/// As for [`is_zero_short`].
#[inline]
pub(super) unsafe fn is_zero_page(page: *const u8) -> bool {
    // SAFETY: as the caller promised.
    unsafe { is_zero_short(page, LINE) && is_zero(page, PAGE) }
}

/// Calls `visit` with the start and length of each part of a range but its whole pages of zeros.
/// Long buffers are often hardly written, and a store would make their untouched pages resident.
///
/// # Safety
/// As for [`is_zero_short`], until a part has been visited.
#[inline(always)]
pub(super) unsafe fn for_each_written(
    start: *const u8,
    len: usize,
    mut visit: impl FnMut(usize, usize),
) {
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

/// Zeroes a range.
///
/// # Safety
/// The range is writable, and the caller's alone.
#[inline]
pub(super) unsafe fn wipe(start: *mut u8, len: usize) {
    #[inline(never)]
    unsafe fn wipe_long(start: *mut u8, len: usize) {
        // SAFETY: each part lies inside the range.
        unsafe { for_each_written(start, len, |at, len| start.add(at).write_bytes(0, len)) }
    }
    // SAFETY: as the caller promised.
    unsafe { if len < 2 * PAGE { start.write_bytes(0, len) } else { wipe_long(start, len) } }
}

/// Asks for the cache lines of a range of up to five lines, which need not be valid.
#[inline(always)]
pub(super) fn prefetch_short(start: *const u8, len: usize) {
    prefetch(start);
    prefetch(start.wrapping_add(len - 1));
    if len > LINE {
        [LINE, len / 2, len - LINE].into_iter().for_each(|at| prefetch(start.wrapping_add(at)));
    }
}

/// Asks for the cache line of an address, which need not be valid, to write to it.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(native_asm)]
    // SAFETY: a prefetch never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nostack, nomem));
    }
    let _ = address;
}
