//! Wiping and verifying reach every byte of a range, and no other.

use std::vec;

use crate::logic::class::MAX_NARROW_SLOT;
use crate::sys::bytes;
use crate::sys::memory::pointer;
use crate::testing::support::GuardedPages;

const FILL: u8 = 0x5a;
/// Beyond the longest narrow slot.
const LONGEST: usize = 288;
/// The lengths that are wiped and verified inline.
const SHORT: core::ops::RangeInclusive<usize> = 16..=MAX_NARROW_SLOT;

fn check_wipe(
    memory: &mut GuardedPages,
    start: usize,
    len: usize,
    wipe: unsafe fn(*mut u8, usize),
) {
    let (first, all) = (memory.start(), memory.len);
    let mut expected = vec![FILL; all];
    memory.at(first, all).copy_from_slice(&expected);
    expected[start - first..][..len].fill(0);
    // SAFETY: the range lies inside the memory.
    unsafe { wipe(pointer(start), len) };
    assert!(memory.at(first, all) == expected, "{len} bytes at {}", start - first);
}

#[test]
fn a_wipe_of_every_short_length_zeroes_exactly_its_range() {
    let mut memory = GuardedPages::new(2 * LONGEST);
    for len in 0..=LONGEST {
        for start in memory.ends(len).into_iter().chain([memory.start() + 15]) {
            check_wipe(&mut memory, start, len, bytes::wipe);
            if SHORT.contains(&len) {
                check_wipe(&mut memory, start, len, bytes::wipe_short);
            }
        }
    }
}

#[test]
fn verifying_a_long_range_finds_each_byte_and_no_other() {
    let mut memory = GuardedPages::new(3 * 4096);
    let (first, all) = (memory.start(), memory.len);
    for len in [511, 512, 513, 4095, 4096, 4097, 2 * 4096 + 1] {
        for start in memory.ends(len) {
            // SAFETY: the range lies inside the memory.
            let is_zero = || unsafe { bytes::is_zero(pointer(start), len) };
            memory.at(first, all).fill(FILL);
            memory.at(start, len).fill(0);
            assert!(is_zero(), "{len} bytes");
            for at in 0..len {
                memory.at(start, len)[at] = 1 << (at % 8);
                assert!(!is_zero(), "byte {at} of {len}");
                memory.at(start, len)[at] = 0;
            }
        }
    }
}

#[test]
fn verifying_every_short_length_finds_each_byte_and_no_other() {
    let mut memory = GuardedPages::new(2 * LONGEST);
    let (first, all) = (memory.start(), memory.len);
    for len in 0..=LONGEST {
        for start in memory.ends(len) {
            // SAFETY: the range lies inside the memory.
            let is_zero = || unsafe {
                let is_zero = bytes::is_zero(pointer(start), len);
                assert!(
                    !SHORT.contains(&len)
                        || bytes::is_zero_short(pointer(start), len, None) == is_zero
                );
                is_zero
            };
            memory.at(first, all).fill(FILL);
            memory.at(start, len).fill(0);
            assert!(is_zero());
            for at in 0..len {
                memory.at(start, len)[at] = 1 << (at % 8);
                assert!(!is_zero(), "byte {at} of {len}");
                memory.at(start, len)[at] = 0;
            }
            memory.at(start, len).fill(FILL);
            assert_eq!(is_zero(), len == 0);
        }
    }
}

/// A long wipe skips pages that are zero, so try each pattern of them.
#[test]
fn a_long_wipe_zeroes_every_pattern_of_written_pages() {
    const PAGE: usize = 4096;
    let mut memory = GuardedPages::new(5 * PAGE);
    let first = memory.start();
    let edges = [0, 1, PAGE - 1];
    for (head, tail) in edges.into_iter().flat_map(|head| edges.map(|tail| (head, tail))) {
        let len = 5 * PAGE - head - tail;
        for (pattern, at) in (0..32).flat_map(|bits| [0, 64, PAGE - 1].map(|at| (bits, at))) {
            let mut expected = vec![FILL; 5 * PAGE];
            expected[head..][..len].fill(0);
            memory.at(first, 5 * PAGE).copy_from_slice(&expected);
            for page in (0..5).filter(|page| pattern >> page & 1 != 0) {
                memory.at(first, 5 * PAGE)[page * PAGE + at] = FILL;
            }
            // SAFETY: the range lies inside the memory.
            unsafe { bytes::wipe(pointer(first + head), len) };
            assert!(memory.at(first, 5 * PAGE) == expected, "{head} {tail} {pattern:b} {at}");
        }
    }
}

#[test]
fn a_long_wipe_writes_to_no_page_that_is_zero() {
    let page = crate::sys::page_size();
    let mut memory = GuardedPages::new(4 * page);
    let first = memory.start();
    memory.at(first, 4 * page)[page + 1] = FILL;
    // SAFETY: the pages are ours. A store to those that are made read-only ends the test.
    unsafe {
        for zero in [first, first + 2 * page, first + 3 * page] {
            assert_eq!(libc::mprotect(zero as *mut _, page, libc::PROT_READ), 0);
        }
        bytes::wipe(pointer(first), 4 * page);
    }
    assert_eq!(memory.at(first + page, 2), [0, 0]);
}
