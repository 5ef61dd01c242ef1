//! Wiping and verifying memory.

/// Sixteen bytes: one vector register on every supported processor.
type Lane = [u64; 2];
const LANE: usize = size_of::<Lane>();
/// Four lanes, the unit of the loops.
const LINE: usize = 4 * LANE;

/// Hides from the optimiser where an address came from and what is known of memory. That keeps a
/// wipe alive under LTO, and lets us reach canaries that lie outside the caller's block.
#[inline(always)]
pub(crate) fn opaque(mut address: usize) -> usize {
    #[cfg(native_asm)]
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {0} */", inout(reg) address, options(nostack, preserves_flags));
    }
    #[cfg(not(native_asm))]
    {
        address = core::hint::black_box(address);
    }
    address
}

/// Calls `visit` with the offsets of lanes, which may overlap, that cover `len >= LANE` bytes.
/// Up to a line that takes no branch, since a processor can't predict a program's sizes.
#[inline(always)]
fn cover(len: usize, mut visit: impl FnMut(usize)) {
    if len <= LINE {
        // One lane further in from each end, if two lanes are not enough.
        let (last, inner) = (len - LANE, ((len - 1) / 2) & LANE);
        [0, inner, last - inner, last].into_iter().for_each(visit);
    } else {
        let mut line = |at: usize| (0..4).for_each(|lane| visit(at + lane * LANE));
        let mut at = 0;
        while at < len - LINE {
            line(at);
            // Otherwise the loop is unrolled, or turned into a call.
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
pub(crate) unsafe fn wipe_short(start: usize, len: usize) {
    #[cfg(all(test, loom))]
    crate::models::race::touch_bytes();
    // SAFETY: every store lies inside the range.
    unsafe {
        if len < LANE {
            (start as *mut u64).write_unaligned(0);
            ((start + len - 8) as *mut u64).write_unaligned(0);
        } else {
            cover(len, |at| ((start + at) as *mut Lane).write_unaligned([0; 2]));
        }
    }
    opaque(start);
}

/// Whether a range of at least 8 bytes is all zero.
///
/// # Safety
/// The range is readable.
#[inline(always)]
pub(crate) unsafe fn is_zero_short(start: usize, len: usize) -> bool {
    #[cfg(all(test, loom))]
    crate::models::race::touch_bytes();
    // SAFETY: every load lies inside the range.
    unsafe {
        if len < LANE {
            let word = |at: usize| ((start + at) as *const u64).read_unaligned();
            return word(0) | word(len - 8) == 0;
        }
        #[cfg(target_arch = "x86_64")]
        {
            use core::arch::x86_64::{
                _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_setzero_si128,
            };
            let mut any = _mm_setzero_si128();
            cover(len, |at| any = _mm_or_si128(any, _mm_loadu_si128((start + at) as *const _)));
            _mm_movemask_epi8(_mm_cmpeq_epi8(any, _mm_setzero_si128())) == 0xffff
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            let mut any: Lane = [0; 2];
            cover(len, |at| {
                let lane = ((start + at) as *const Lane).read_unaligned();
                any = [any[0] | lane[0], any[1] | lane[1]];
            });
            any[0] | any[1] == 0
        }
    }
}

/// Whether a range is all zero.
///
/// # Safety
/// The range is readable.
#[inline(always)]
pub(crate) unsafe fn is_zero(start: usize, len: usize) -> bool {
    // SAFETY: every load lies inside the range.
    unsafe {
        match len {
            ..8 => nonzero_byte(start, len).is_none(),
            8..LONG => is_zero_short(start, len),
            _ => is_zero_long(start, len),
        }
    }
}

/// From this length on, a call into libc pays, since that uses the widest registers there are.
const LONG: usize = 512;

#[inline(never)]
unsafe fn is_zero_long(start: usize, len: usize) -> bool {
    static ZEROS: [u8; PAGE] = [0; PAGE];
    #[cfg(all(test, loom))]
    crate::models::race::touch_bytes();
    (0..len).step_by(PAGE).all(|at| {
        let (piece, zeros) = ((start + at) as *const _, ZEROS.as_ptr().cast());
        // SAFETY: the piece lies inside the caller's range, and is no longer than `ZEROS`.
        unsafe { libc::memcmp(piece, zeros, (len - at).min(PAGE)) == 0 }
    })
}

/// Asks for the cache lines of a range of up to five lines, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_short(start: usize, len: usize) {
    prefetch(start);
    prefetch(start.wrapping_add(len - 1));
    if len > LINE {
        (1..4).for_each(|line| prefetch(start.wrapping_add((line * LINE).min(len - 1))));
    }
}

/// Asks for the cache line of an address, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address as *const i8);
    }
    #[cfg(all(target_arch = "aarch64", native_asm))]
    // SAFETY: a prefetch never faults.
    unsafe {
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    let _ = address;
}

/// The offset of the first byte of a range that is not zero.
///
/// # Safety
/// The range is readable.
#[inline]
pub(crate) unsafe fn first_nonzero(start: usize, len: usize) -> Option<usize> {
    // SAFETY: every load lies inside the range.
    unsafe { if is_zero(start, len) { None } else { nonzero_byte(start, len) } }
}

#[cold]
#[inline(never)]
unsafe fn nonzero_byte(start: usize, len: usize) -> Option<usize> {
    // SAFETY: the caller vouched for the range.
    (0..len).find(|at| unsafe { ((start + at) as *const u8).read_volatile() } != 0)
}

/// Zeroes a range.
///
/// # Safety
/// The range is writable, and the caller's alone.
#[inline]
pub(crate) unsafe fn wipe(start: usize, len: usize) {
    #[cfg(all(test, loom))]
    crate::models::race::touch_bytes();
    // SAFETY: as the caller promised.
    unsafe {
        if len < 2 * PAGE { (start as *mut u8).write_bytes(0, len) } else { wipe_long(start, len) }
    }
    opaque(start);
}

/// The smallest page size.
const PAGE: usize = 4096;

/// Leaves alone the pages that are zero already. Long buffers are often hardly written, and a
/// store would make their untouched pages resident.
#[inline(never)]
unsafe fn wipe_long(start: usize, len: usize) {
    let end = start + len;
    // SAFETY: every access lies inside the range, which the caller of `wipe` vouched for.
    unsafe {
        let clear = |from: usize, to: usize| (from as *mut u8).write_bytes(0, to - from);
        let mut dirty_from = start;
        let mut page = start.next_multiple_of(PAGE);
        while page + PAGE <= end {
            if is_zero_short(page, LINE) && is_zero_long(page, PAGE) {
                if dirty_from < page {
                    clear(dirty_from, page);
                }
                dirty_from = page + PAGE;
            }
            page += PAGE;
        }
        clear(dirty_from, end);
    }
}
