//! Where large blocks go, and what becomes of the addresses that they leave.

use std::collections::BTreeSet;

use super::blocks::{
    ANY, HEAP, bytes, check_guards, claim, free, make, request, resize, with_each_guard,
};
use crate::inspect::os::probe::is_readable;
use crate::large::place::MOST_ISOLATED;
use crate::large::table::LONGEST_HELD;
use crate::large::{self, LARGE};
use crate::mode::Request;
use crate::record::{Family, History, State};
use crate::sys::page_size;
use crate::testing::{alone, is_mapped, mode, seeded, settle_canary_key};

const MIB: usize = 1 << 20;

#[test]
fn the_gap_and_the_offset_are_random_and_cost_no_data_page() {
    alone(|| {
        settle_canary_key();
        let page = page_size();
        for (pages, longest_gap) in [(1, 0), (8, 2), (200, 16)] {
            let size = pages * page - 8 * 16 - 8;
            let (mut gaps, mut offsets) = (BTreeSet::new(), BTreeSet::new());
            for seed in 0..200 {
                let block = make(request(size, 16), false, seed);
                let mapping = large::find(block).unwrap().mapping;
                let data = mapping.data();
                assert_eq!((data.len(), mapping.range().end), (pages * page, data.end + page));
                assert_eq!(large::data_len_for(size, 16), Some(data.len()));
                gaps.insert((data.start - mapping.start) / page);
                offsets.insert((block - data.start) / 16);
            }
            assert!(gaps.into_iter().eq(1..=1 + longest_gap) && offsets.into_iter().eq(1..=8));
        }
        assert_eq!(large::data_len_for(usize::MAX, 16), None);
    });
}

#[test]
fn the_address_that_a_block_moved_out_of_is_held_back() {
    alone(|| {
        with_each_guard(|| {
            let old = make(request(MIB, 16), false, 1);
            let new = resize(old, 200 * MIB);
            if new != old {
                assert!(is_mapped(old & !(page_size() - 1)) && !is_readable(old));
                assert_eq!(large::find(old).unwrap().block.state, State::Wiped);
            }
            free(new);
        });
    });
}

#[test]
fn only_the_start_of_a_huge_block_is_held_back() {
    alone(|| {
        with_each_guard(|| {
            let block = make(request(2 * LONGEST_HELD, 16), false, 1);
            free(block);
            let mapping = large::find(block).unwrap().mapping;
            assert!(mapping.len == LONGEST_HELD && !is_mapped(mapping.range().end));
        });
    });
}

#[test]
fn a_block_is_not_resized_in_place_if_it_is_isolated_or_would_be_misaligned() {
    alone(|| {
        settle_canary_key();
        let page = page_size();
        for (is_isolated, old, new) in [(true, 16, 16), (false, 16, page), (false, MIB, MIB)] {
            let block = make(request(MIB - 99, old), is_isolated, 1);
            claim(block).resize(request(2 * MIB, new), mode("")).unwrap_err().restore();
            free(block);
        }
    });
}

#[test]
fn a_growing_block_has_room_to_grow_where_it_is() {
    alone(|| {
        with_each_guard(|| {
            let block = make(Request { is_growing: true, ..request(MIB, 16) }, false, 1);
            let range = large::find(block).unwrap().mapping.range();
            assert_eq!(resize(block, MIB + MIB / 4), block);
            check_guards(block, MIB + MIB / 4);
            assert!(large::find(block).unwrap().mapping.range() == range && range.len() < 3 * MIB);
            free(block);
        });
    });
}

#[test]
fn the_pages_of_damaged_and_isolated_blocks_are_never_stocked() {
    alone(|| {
        settle_canary_key();
        (0..4).for_each(|seed| free(make(request(MIB, 16), false, seed)));
        for is_isolated in [false, true] {
            large::shrink_stock(0);
            let block = make(request(MIB / 2, 16), is_isolated, 1);
            if !is_isolated {
                bytes(block - 1, 1)[0] = 0;
                assert!(large::claim(block, HEAP, ANY, mode("")).is_err());
            }
            free(block);
            assert_eq!(LARGE.lock().stock.bytes(), 0);
        }
    });
}

#[test]
fn the_record_follows_a_resize_and_a_free() {
    alone(|| {
        settle_canary_key();
        let block =
            resize(make(Request { family: Family::New, ..request(MIB, 16) }, false, 1), 2 * MIB);
        assert_eq!(large::find(block).unwrap().block.state, State::Live(Family::Malloc));
        let history = History { checkpoint: 7, ..History::NONE };
        claim(block).free(mode(""), history);
        assert_eq!(large::find(block).unwrap().block.history, history);
    });
}

#[test]
fn isolation_is_refused_while_its_budget_is_spent() {
    alone(|| {
        settle_canary_key();
        let attempt = || large::allocate(request(8, 16), HEAP, mode(""), true, &mut seeded(1));
        let (block, _) = attempt().unwrap();
        // Mapping that many would take 256 MiB, and guard regions.
        LARGE.lock().table.live[1] = MOST_ISOLATED;
        assert_eq!(attempt(), None);
        make(request(MIB, 16), false, 1);
        free(block);
        assert!(attempt().is_some());
    });
}
