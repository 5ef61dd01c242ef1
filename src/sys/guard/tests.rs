//! Guards, and their budget.

use std::vec::Vec;

use super::{BUDGET, Guard, SPLITS, UNTHINNED, close, forbid_regions, open, open_part};
use crate::os::probe::is_readable;
use crate::sync::Relaxed;
use crate::sys::memory::{self, Access};
use crate::sys::page_size;
use crate::testing::support::{GuardedPages, alone};

fn splits() -> usize {
    SPLITS.load(Relaxed)
}

#[test]
fn each_kind_of_guard_closes_and_opens_exactly_its_range() {
    alone(|| {
        let page = page_size();
        for _ in 0..2 {
            let start = memory::map(4 * page, Access::ReadWrite).unwrap();
            let readable = || [0, 1, 2, 3].map(|index| is_readable(start + index * page));
            // SAFETY: the pages were mapped just above.
            unsafe {
                let guard = close(start + page, 2 * page);
                let charge = usize::from(guard == Guard::Protected);
                assert_eq!((readable(), splits()), ([true, false, false, true], charge));
                assert!(open_part(start + page, page, guard));
                assert_eq!((readable(), splits()), ([true, true, false, true], charge));
                assert!(open(start + 2 * page, page, guard));
                assert_eq!((readable(), splits()), ([true; 4], 0));
            }
            forbid_regions();
        }
    });
}

#[test]
fn a_guard_that_the_kernel_refuses_costs_nothing_and_is_counted() {
    alone(|| {
        // SAFETY: nothing is ever mapped in the first page.
        assert_eq!(unsafe { close(0, page_size()) }, Guard::Absent);
        assert_eq!((splits(), super::skipped()), (0, 1));
    });
}

#[test]
fn fences_thin_out_and_never_pass_the_budget() {
    alone(|| {
        forbid_regions();
        let (page, start) = (page_size(), memory::map(page_size(), Access::ReadWrite).unwrap());
        let granted_of_1000 = |used: usize| {
            let granted = (0..1000).filter(|_| {
                SPLITS.store(used, Relaxed);
                // SAFETY: the page was mapped above.
                unsafe { close(start, page) == Guard::Protected }
            });
            granted.count()
        };
        let shares: Vec<_> = (UNTHINNED - 1..BUDGET).step_by(1024).map(granted_of_1000).collect();
        assert!(shares[0] == 1000 && shares[1] > 50 && shares[5] < 5, "{shares:?}");
        assert!(shares[..4].is_sorted_by(|more, fewer| more > fewer), "{shares:?}");
        assert_eq!(super::skipped(), 1000 * shares.len() - shares.iter().sum::<usize>());
        assert_eq!((0..20).map(|_| granted_of_1000(BUDGET)).sum::<usize>(), 0);
        const { assert!(2 * BUDGET < 65_530 / 2, "most mappings are left to the program") };
        // Metadata gets its guards even now, and is not charged for them.
        for used in [BUDGET, 0] {
            SPLITS.store(used, Relaxed);
            let fenced = GuardedPages::new(1);
            assert!(!is_readable(fenced.start() - 1) && !is_readable(fenced.start() + fenced.len));
            assert_eq!(splits(), used);
        }
    });
}
