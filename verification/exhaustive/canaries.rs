//! Canaries, for every size in every short slot.

use std::collections::BTreeSet;
use std::vec::Vec;

use crate::canary::{Extent, choose_key};
use crate::class::{CANARY_BYTES, Class};
use crate::testing::{self, Fenced};

const FILL: u8 = 0x5a;
/// The bytes on each side of a slot that are watched for stores.
const MARGIN: usize = 16;

struct Case<'a> {
    memory: &'a mut Fenced,
    /// The first byte of the slot.
    start: usize,
    extent: Extent,
}

impl Case<'_> {
    fn bytes(&mut self) -> &mut [u8] {
        self.memory.at(self.start, self.extent.limit - self.start)
    }

    /// Fills the slot and its margins, runs `work`, and checks that the margins are as they were.
    fn within_slot(&mut self, work: impl FnOnce(Extent)) {
        let (start, limit) = (self.start, self.extent.limit);
        let from = self.memory.start().max(start - MARGIN);
        let to = (self.memory.start() + self.memory.len).min(limit + MARGIN);
        self.memory.at(from, to - from).fill(FILL);
        work(self.extent);
        assert_eq!(*self.memory.at(from, start - from), [FILL; MARGIN][..start - from]);
        assert_eq!(*self.memory.at(limit, to - limit), [FILL; MARGIN][..to - limit]);
    }

    fn damage(&self) -> Option<isize> {
        let Extent { block, size, limit } = self.extent;
        // SAFETY: the extent lies inside the memory.
        unsafe {
            let damage = self.extent.damage();
            assert!(block + size == limit || self.extent.is_intact() == damage.is_none());
            damage
        }
    }

    /// Changes each byte from just before the block on. Only canaries may notice, and each must.
    fn check_each_byte(&mut self, from: isize, flips: &[u8]) {
        let Extent { block, size, limit } = self.extent;
        let trailing = size as isize..(size + 8).min(limit - block) as isize;
        assert_eq!(self.extent.with_canaries(), (block - 1, trailing.end as usize + 1));
        assert_eq!(self.damage(), None);
        let last = (trailing.end + 1).min((limit - block) as isize);
        for offset in core::iter::once(-1).chain(from.max(0)..last) {
            let at = block.wrapping_add_signed(offset) - self.start;
            let expected = (offset == -1 || trailing.contains(&offset)).then_some(offset);
            if offset == -1 || offset == trailing.start {
                assert!(!self.bytes()[at].is_ascii());
            }
            for flip in if expected.is_some() { flips } else { &[0xff] } {
                self.bytes()[at] ^= flip;
                assert_eq!(self.damage(), expected, "{:?}", self.extent);
                self.bytes()[at] ^= flip;
            }
        }
    }
}

/// Visits each size in each slot of up to `longest` bytes, next to each fence. The sizes go on
/// until only `spare` bytes of the slot are left.
fn for_each_case(longest: usize, spare: usize, mut visit: impl FnMut(&mut Case)) {
    testing::settle_canary_key();
    let mut memory = Fenced::new(longest + MARGIN);
    let slot_sizes: BTreeSet<_> = Class::all().map(Class::slot_size).collect();
    for &slot_size in slot_sizes.range(..=longest) {
        for (start, size) in (0..=slot_size - spare)
            .flat_map(|size| memory.ends(slot_size).map(|start| (start, size)))
            .collect::<Vec<_>>()
        {
            let extent = Extent { block: start + 1, size, limit: start + slot_size };
            visit(&mut Case { memory: &mut memory, start, extent });
        }
    }
}

fn check_new_blocks(longest: usize, looked_at: usize, flips: &[u8]) {
    for_each_case(longest, CANARY_BYTES, |case| {
        // SAFETY: the extent lies inside the memory, with room for a trailing byte.
        case.within_slot(|extent| unsafe { extent.plant() });
        let size = case.extent.size;
        assert!(case.bytes()[1..=size].iter().all(|&byte| byte == FILL || byte == 0));
        case.check_each_byte(size as isize - looked_at as isize, flips);
    });
}

#[test]
fn each_damaged_canary_byte_is_found_at_its_offset_in_every_narrow_slot() {
    check_new_blocks(272, 2, &[0x80]);
}

#[test]
#[ignore = "long"]
fn every_wrong_value_of_each_canary_byte_is_found_in_every_slot_up_to_a_kilobyte() {
    check_new_blocks(1024, 1024, &(1..=255).collect::<Vec<_>>());
}

/// An isolated block may end at the very end of its memory.
#[test]
fn replanting_keeps_the_contents() {
    for_each_case(64, 1, |case| {
        // SAFETY: the extent lies inside the memory.
        case.within_slot(|extent| unsafe { extent.replant() });
        let size = case.extent.size;
        assert!(case.bytes()[1..=size].iter().all(|&byte| byte == FILL));
        case.check_each_byte(0, &[1]);
    });
}

fn check_resizes(longest: usize) {
    let modes = ["wipe=on", "wipe=off", "canary=off"].map(testing::mode);
    for_each_case(longest, CANARY_BYTES, |case| {
        let old = case.extent;
        let old_end = old.with_canaries().1 - 1;
        for (size, mode) in (1..old.limit - old.block).flat_map(|size| modes.map(|m| (size, m))) {
            case.extent = old;
            // SAFETY: the extent lies inside the memory, and the new size fits it.
            case.within_slot(|extent| unsafe {
                extent.replant();
                extent.resize(size, mode);
            });
            case.extent.size = size;
            assert!(!mode.canary() || case.damage().is_none());
            let canary = size..if mode.canary() { size + 8 } else { size };
            let erased = if mode.wipe() { size.min(old.size) } else { old.size }..old_end;
            for (at, &byte) in case.bytes()[1..].iter().enumerate() {
                let expected = if erased.contains(&at) { 0 } else { FILL };
                assert!(canary.contains(&at) || byte == expected, "{old:?} to {size}, at {at}");
            }
        }
    });
}

#[test]
fn a_resize_keeps_the_contents_and_erases_the_old_canary() {
    check_resizes(32);
}

#[test]
#[ignore = "long"]
fn every_resize_in_every_narrow_slot_keeps_the_contents() {
    check_resizes(272);
}

#[test]
fn canaries_differ_from_block_to_block() {
    testing::settle_canary_key();
    let mut memory = Fenced::new(1024 * 16);
    let (mut leading, mut trailing) = (BTreeSet::new(), BTreeSet::new());
    for block in (1..1024).map(|slot| memory.start() + 16 * slot).collect::<Vec<_>>() {
        // SAFETY: the extent lies inside the memory.
        unsafe { Extent { block, size: 4, limit: block + 15 }.plant() };
        leading.insert(memory.at(block - 1, 1)[0]);
        trailing.insert(memory.at(block + 4, 8).to_vec());
    }
    assert!(leading.len() > 1 && trailing.len() == 1023);
}

#[test]
fn each_bit_of_a_canary_depends_on_the_key_except_the_two_that_rule_out_ascii() {
    testing::alone(|| {
        let mut memory = Fenced::new(16);
        let (start, mut ones, mut zeros) = (memory.start(), 0, 0);
        for seed in 0..64 {
            choose_key(&mut testing::seeded(seed));
            // SAFETY: the extent lies inside the memory.
            unsafe { Extent { block: start + 1, size: 0, limit: start + 16 }.plant() };
            let bits = u128::from_le_bytes(memory.at(start, 16).try_into().unwrap());
            (ones, zeros) = (ones | bits, zeros | !bits);
        }
        assert_eq!(ones & zeros, ((1 << 72) - 1) & !0x8080);
    });
}
