//! Whole large blocks, with guard regions if the kernel has them, and with `mprotect`.

use crate::call::Function;
use crate::fault::FaultKind;
use crate::inspect::os::probe::is_readable;
use crate::large::{self, Claimed, LARGE};
use crate::mode::{Claim, Request};
use crate::record::History;
use crate::sys::guard::tests::{forgo_regions, splits};
use crate::sys::page_size;
use crate::testing::{alone, is_mapped, mode, seeded, settle_canary_key};

pub(super) const HEAP: u32 = 1 << 30;
pub(super) const ANY: Claim = Claim { size: None, family: None };
const KIB: usize = 1 << 10;

/// Runs `test` with each kind of guard. All that it was charged must be refunded.
pub(super) fn with_each_guard(test: impl Fn()) {
    settle_canary_key();
    for _ in 0..2 {
        let before = splits();
        test();
        large::shrink_stock(0);
        large::unmap_due(true);
        assert_eq!(splits(), before);
        forgo_regions();
    }
}

pub(super) fn request(size: usize, align: usize) -> Request {
    Request::new(size, align, Function::Malloc)
}

pub(super) fn make(request: Request, is_isolated: bool, seed: u8) -> usize {
    large::allocate(request, HEAP, mode(""), is_isolated, &mut seeded(seed)).unwrap().0
}

pub(super) fn claim(block: usize) -> Claimed {
    large::claim(block, HEAP, ANY, mode("")).unwrap()
}

pub(super) fn free(block: usize) {
    claim(block).free(mode(""), History::NONE);
    assert!(!is_readable(block) && is_mapped(block & !(page_size() - 1)));
}

pub(super) fn resize(block: usize, size: usize) -> usize {
    claim(block).resize(request(size, 16), mode("")).ok().unwrap().0
}

pub(super) fn bytes(start: usize, len: usize) -> &'static mut [u8] {
    // SAFETY: the tests pass only their own live blocks, and those blocks' canaries.
    unsafe { core::slice::from_raw_parts_mut(start as *mut u8, len) }
}

fn is_all(block: usize, len: usize, byte: u8) -> bool {
    *bytes(block, len) == *std::vec![byte; len]
}

/// Returns the bytes between the block and its back guard.
pub(super) fn check_guards(block: usize, size: usize) -> usize {
    let data = large::find(block).unwrap().mapping.data();
    assert!(data.start < block && block + size <= data.end);
    assert!(is_readable(data.start) && is_readable(data.end - 1));
    assert!(!is_readable(data.start - 1) && !is_readable(data.end));
    data.end - block - size
}

#[test]
fn blocks_of_each_alignment_lie_between_guards() {
    alone(|| {
        with_each_guard(|| {
            let page = page_size();
            let sizes = [0, 1, page - 24, page - 23, page - 1, page, 200 * KIB];
            for (size, shift) in sizes.into_iter().flat_map(|size| (0..25).map(move |s| (size, s)))
            {
                for is_isolated in [false, true] {
                    let align = 1 << shift;
                    let block = make(request(size, align), is_isolated, shift);
                    let gap = check_guards(block, size);
                    assert!(block.is_multiple_of(align));
                    let is_flush = is_isolated || size == 0;
                    assert!(if is_flush {
                        gap < align.min(page)
                    } else {
                        (8..page + 8).contains(&gap)
                    });
                    free(block);
                }
            }
        });
    });
}

#[test]
fn a_resize_keeps_the_contents_and_the_guards() {
    alone(|| {
        with_each_guard(|| {
            let (mut size, mut block) = (200 * KIB, make(request(200 * KIB, 16), false, 1));
            for new in [201, 400, 410, 130, 130, 9000, 140, 40_000].map(|kib| kib * KIB) {
                bytes(block, size).fill(7);
                let old = block;
                block = resize(old, new);
                assert!(is_all(block, size.min(new), 7) && (old == block || !is_readable(old)));
                assert!(check_guards(block, new) < page_size() + 8);
                size = new;
            }
            free(block);
        });
    });
}

#[test]
fn a_shrink_without_a_wipe_moves_the_canary_too() {
    alone(|| {
        with_each_guard(|| {
            let (block, shorter) = (make(request(400 * KIB, 16), false, 1), request(200 * KIB, 16));
            let (block, committed) = claim(block).resize(shorter, mode("wipe=off")).ok().unwrap();
            let claimed = claim(block);
            assert!(claimed.committed() == committed && committed <= 200 * KIB + 2 * page_size());
            claimed.free(mode(""), History::NONE);
        });
    });
}

#[test]
fn what_a_shrink_cut_off_never_comes_back() {
    alone(|| {
        with_each_guard(|| {
            for (long, short) in
                [(400 * KIB, 200 * KIB), (210 * KIB, 200 * KIB), (9000 * KIB, 200 * KIB)]
            {
                let block = make(request(long, 16), false, 1);
                bytes(block, long).fill(7);
                let block = resize(resize(block, short), long);
                assert!(is_all(block + short, long - short, 0), "{long} to {short}");
                free(block);
            }
        });
    });
}

#[test]
fn pages_from_the_stock_are_wiped_and_have_a_new_address() {
    alone(|| {
        with_each_guard(|| {
            let (mut last, mut stocked) = (0, 0);
            for (round, size) in
                [300, 300, 300, 200, 290, 150, 300].map(|n| n * KIB).into_iter().enumerate()
            {
                let block = make(request(size, 16), false, round as u8);
                check_guards(block, size);
                assert!(is_all(block, size, 0) && !is_readable(last), "in round {round}");
                bytes(block, size).fill(7);
                free(block);
                (last, stocked) = (block, stocked + LARGE.lock().stock.bytes());
            }
            assert!(stocked > 0 || !can_move_pages());
        });
    });
}

fn can_move_pages() -> bool {
    use crate::sys::memory::{self, Access};
    let page = memory::map(page_size(), Access::ReadWrite).unwrap();
    // SAFETY: it was mapped just above.
    unsafe { memory::move_pages(page, page_size()) }.is_some()
}

#[test]
fn misuse_of_a_large_block_is_named() {
    alone(|| {
        settle_canary_key();
        let refusal = |address, heap| {
            let fault = large::claim(address, heap, ANY, mode("")).err().unwrap();
            (fault.kind, fault.offset)
        };
        for (offset, kind) in [(-1, FaultKind::Underflow), (5007, FaultKind::Overflow)] {
            let block = make(request(5000, 16), false, 1);
            assert_eq!(refusal(block, HEAP + 1), (FaultKind::InvalidFree, None));
            assert_eq!(refusal(block + 16, HEAP), (FaultKind::InvalidFree, Some(16)));
            bytes(block.wrapping_add_signed(offset), 1)[0] ^= 1;
            assert_eq!(refusal(block, HEAP), (kind, Some(offset)));
            claim(block).resize(request(9000, 16), mode("")).unwrap_err().restore();
            free(block);
            assert_eq!(refusal(block, HEAP), (FaultKind::DoubleFree, Some(0)));
        }
    });
}
