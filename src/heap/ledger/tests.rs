//! When growth calls for a sweep.

use super::Ledger;

const KIB: usize = 1 << 10;

#[test]
fn a_sweep_is_due_at_each_step_of_the_peak_and_every_second_one_ends_a_period() {
    let ledger = Ledger::default();
    let mut sweeps = std::vec::Vec::new();
    for resident in (1..=200).map(|pages| pages * 4 * KIB) {
        ledger.change_resident(resident - 4 * KIB, resident);
        if ledger.has_grown() {
            sweeps.push((resident / KIB, ledger.ends_period()));
            ledger.start_step();
        }
    }
    assert_eq!(sweeps[..5], [(4, true), (136, false), (268, true), (400, false), (532, true)]);
    ledger.change_resident(400 * KIB, 0);
    ledger.change_resident(0, 400 * KIB);
    assert!(!ledger.has_grown() && ledger.peak() == 800 * KIB);
}
