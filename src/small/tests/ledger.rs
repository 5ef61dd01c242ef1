use crate::small::ledger::Ledger;

const MIB: usize = 1 << 20;

/// The least surplus, to a factor of two, at which a sweep is due.
fn allowance(ledger: &Ledger) -> usize {
    let sweeps_at = |&surplus: &usize| {
        ledger.change_surplus(0, surplus);
        let aim = ledger.aim_after_free();
        ledger.change_surplus(surplus, 0);
        assert!(aim.is_none_or(|aim| aim < surplus), "a sweep has to make headway");
        aim.is_some()
    };
    (0..40).map(|shift| 1 << shift).find(sweeps_at).unwrap()
}

#[test]
fn the_counts_add_up_and_reset() {
    let ledger = Ledger::new();
    ledger.commit(500);
    ledger.uncommit(200);
    ledger.change_surplus(0, 90);
    ledger.change_surplus(50, 10);
    ledger.regret(8 * MIB);
    assert_eq!((ledger.committed(), ledger.surplus()), (300, 50));
    ledger.reset();
    assert_eq!((ledger.committed(), ledger.surplus()), (0, 0));
    assert_eq!(allowance(&ledger), allowance(&Ledger::new()));
}

#[test]
fn large_blocks_count_towards_the_total_and_have_a_peak_of_their_own() {
    let ledger = Ledger::new();
    ledger.commit(5);
    ledger.change_large(0, 300);
    ledger.aim_after_growth();
    ledger.change_large(300, 100);
    ledger.change_large(0, 150);
    assert_eq!((ledger.committed(), ledger.peak(), ledger.large_peak()), (255, 305, 300));
}

#[test]
fn regret_raises_the_allowance_within_bounds_and_fades() {
    let ledger = Ledger::new();
    let least = allowance(&ledger);
    assert!((64 << 10..=8 * MIB).contains(&least));
    ledger.regret(1 << 40);
    let idle = allowance(&ledger);
    assert!(least < idle && idle <= 64 * MIB);
    ledger.commit(1024 * MIB);
    (0..512).for_each(|_| ledger.regret(MIB));
    assert!((512 * MIB..=2048 * MIB).contains(&allowance(&ledger)));
    ledger.uncommit(1024 * MIB);
    assert!(allowance(&ledger) <= idle);
    (0..400).for_each(|_| _ = allowance(&ledger));
    assert_eq!(allowance(&ledger), least);
}

#[test]
fn only_a_new_peak_asks_for_a_sweep() {
    let ledger = Ledger::new();
    ledger.commit(1024 * MIB);
    assert!(ledger.aim_after_growth().is_some_and(|aim| (MIB..256 * MIB).contains(&aim)));
    assert_eq!(ledger.aim_after_growth(), None);
    ledger.uncommit(2 * MIB);
    ledger.commit(MIB);
    assert_eq!(ledger.aim_after_growth(), None);
}

#[test]
fn a_heap_ages_by_the_growth_of_its_peak() {
    let ledger = Ledger::new();
    let ages = [(); 6].map(|()| {
        ledger.commit(MIB);
        ledger.aim_after_growth();
        ledger.has_aged(3 * MIB)
    });
    assert_eq!(ages, [false, false, true, false, false, true]);
}

#[test]
fn a_heap_ages_as_it_regains_released_pages() {
    let ledger = Ledger::new();
    let ages = [(); 4].map(|()| {
        ledger.regret(MIB);
        ledger.has_aged(2 * MIB)
    });
    assert_eq!(ages, [false, true, false, true]);
}
