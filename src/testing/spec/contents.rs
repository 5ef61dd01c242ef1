//! What the model writes in blocks. Every range here is one that the system says is accessible.

use core::ops::Range;

const PERIOD: usize = 16 << 10;
const TAIL: usize = 4 << 10;

/// Two periods of bytes that are never zero.
static NOISE: [u8; 2 * PERIOD] = {
    let (mut noise, mut at) = ([0; 2 * PERIOD], 0);
    while at < noise.len() {
        let n = (at % PERIOD) as u32;
        noise[at] = ((n * n).wrapping_mul(0x9e37_79b9) >> 24) as u8 | 1;
        at += 1;
    }
    noise
};
static ZEROS: [u8; PERIOD] = [0; PERIOD];

pub(super) fn bytes(range: Range<usize>) -> &'static mut [u8] {
    // SAFETY: the range is accessible, one thread runs at a time, and callers keep no slice.
    unsafe { core::slice::from_raw_parts_mut(range.start as *mut u8, range.len()) }
}

/// A long block is written only at its ends, since touching pages takes most of a case's time. Every other
/// one is also written where the allocator looks to see whether its pages are worth stocking.
fn spans(size: usize, tag: usize) -> [Range<usize>; 3] {
    let middle = (size / 4).min(64 << 10);
    let middle = if size > PERIOD && tag % 2 == 1 { middle - TAIL..middle + TAIL } else { 0..0 };
    [0..size.min(PERIOD), middle, size.saturating_sub(TAIL).max(size.min(PERIOD))..size]
}

fn pattern(tag: usize, span: &Range<usize>) -> &'static [u8] {
    &NOISE[(span.start + 61 * tag) % PERIOD..][..span.len()]
}

pub(super) fn fill(block: usize, size: usize, tag: usize) {
    for span in spans(size, tag) {
        bytes(block + span.start..block + span.end).copy_from_slice(pattern(tag, &span));
    }
}

/// Whether the first `kept` bytes are as `fill` left them in a block of `size`.
pub(super) fn are_kept(block: usize, size: usize, tag: usize, kept: usize) -> bool {
    let spans = spans(size, tag).map(|span| span.start.min(kept)..span.end.min(kept));
    spans.iter().all(|span| bytes(block + span.start..block + span.end) == pattern(tag, span))
}

pub(crate) fn is_zero(range: Range<usize>) -> bool {
    bytes(range).chunks(PERIOD).all(|chunk| chunk == &ZEROS[..chunk.len()])
}

/// Like `is_zero`, but it leaves the untouched pages of a long block alone.
pub(super) fn is_blank(block: usize, size: usize) -> bool {
    let all = block..block + size;
    if size <= PERIOD { is_zero(all) } else { super::pages::resident(all).all(is_zero) }
}
