//! Canaries, for every size in every short slot.

use core::ptr::NonNull;
use std::collections::BTreeSet;
use std::vec::Vec;

use crate::logic::class::{self, CANARY_BYTES, CLASSES, MAX_NARROW_SLOT};
use crate::logic::record::{self, MAX_SLACK};
use crate::mode::Mode;
use crate::options::Options;
use crate::sys::extent::{Extent, WORD};
use crate::sys::vector::VECTOR;
use crate::sys::{memory, roots};
use crate::testing::support::GuardedPages;

const FILL: u8 = 0x5a;
/// The bytes on each side of a slot that are watched for stores.
const MARGIN: usize = 16;

/// A block, in a slot that ends at `limit`, with a trailing canary of up to `span` bytes.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    block: usize,
    size: usize,
    limit: usize,
    span: usize,
}

impl Bounds {
    /// The tests keep it inside their own memory.
    fn extent(self) -> Extent {
        let block = NonNull::new(memory::pointer(self.block)).unwrap();
        let room = self.limit - self.block - self.size;
        let (slot_size, general) =
            (1 + self.size + room, Extent::new(block, self.size, room, self.span));
        if self.span == VECTOR
            && (1..=MAX_SLACK + 1).contains(&room)
            && slot_size <= MAX_NARROW_SLOT
        {
            // SAFETY: that is its record.
            let narrow = unsafe {
                Extent::narrow(block, self.size, slot_size, record::narrow(self.size, slot_size))
            };
            let parts =
                |e: &Extent| (e.block, e.size, e.room, e.span, e.end, core::ptr::from_ref(e.tail));
            assert_eq!(parts(&narrow), parts(&general));
        }
        general
    }
}

/// It also has the keys chosen.
fn mode(options: &str) -> Mode {
    Mode::new(&Options::new().parse(options).unwrap(), false, roots::has_aes())
}

struct Case<'a> {
    memory: &'a mut GuardedPages,
    /// The first byte of the slot.
    start: usize,
    bounds: Bounds,
    mode: Mode,
}

impl Case<'_> {
    fn bytes(&mut self) -> &mut [u8] {
        self.memory.at(self.start, self.bounds.limit - self.start)
    }

    /// Fills the slot and its margins, runs `work`, and checks that the margins are as they were.
    fn within_slot(&mut self, work: impl FnOnce(Extent)) {
        let (start, limit) = (self.start, self.bounds.limit);
        let from = self.memory.start().max(start - MARGIN);
        let to = (self.memory.start() + self.memory.len).min(limit + MARGIN);
        self.memory.at(from, to - from).fill(FILL);
        work(self.bounds.extent());
        assert_eq!(*self.memory.at(from, start - from), [FILL; MARGIN][..start - from]);
        assert_eq!(*self.memory.at(limit, to - limit), [FILL; MARGIN][..to - limit]);
    }

    fn damage(&self) -> Option<isize> {
        let extent = self.bounds.extent();
        let damage = extent.damage(self.mode);
        assert_eq!(extent.has_intact_canaries(self.mode), damage.is_none());
        damage.map(|address| address.wrapping_sub(self.bounds.block) as isize)
    }

    /// Changes each byte from just before the block on. Only canaries may notice, and each must.
    fn check_each_byte(&mut self, from: isize, flips: &[u8]) {
        let Bounds { block, size, limit, span } = self.bounds;
        let trailing = size as isize..(size + span).min(limit - block) as isize;
        assert_eq!(self.damage(), None);
        let last = (trailing.end + 1).min((limit - block) as isize);
        for offset in core::iter::once(-1).chain(from.max(0)..last) {
            let at = block.wrapping_add_signed(offset) - self.start;
            let expected = (offset == -1 || trailing.contains(&offset)).then_some(offset);
            if expected.is_some() {
                assert!(!self.bytes()[at].is_ascii());
            }
            for flip in if expected.is_some() { flips } else { &[0xff] } {
                self.bytes()[at] ^= flip;
                assert_eq!(self.damage(), expected, "{:?}", self.bounds);
                self.bytes()[at] ^= flip;
            }
        }
    }
}

/// Visits each size in each slot of up to `longest` bytes, next to each guard page. The sizes go on
/// until only `spare` bytes of the slot are left.
fn for_each_case(longest: usize, spare: usize, mut visit: impl FnMut(&mut Case)) {
    let (mut memory, mode) = (GuardedPages::new(longest + MARGIN), mode(""));
    let slot_sizes: BTreeSet<_> = (0..CLASSES).map(class::slot_size).collect();
    for &slot_size in slot_sizes.range(..=longest) {
        for (start, size) in (0..=slot_size - spare)
            .flat_map(|size| memory.ends(slot_size).map(|start| (start, size)))
            .collect::<Vec<_>>()
        {
            for span in [WORD, VECTOR] {
                let bounds = Bounds { block: start + 1, size, limit: start + slot_size, span };
                visit(&mut Case { memory: &mut memory, start, bounds, mode });
            }
        }
    }
}

fn check_new_blocks(longest: usize, looked_at: usize, flips: &[u8]) {
    for_each_case(longest, CANARY_BYTES, |case| {
        let mode = case.mode;
        case.within_slot(|mut extent| extent.set_canaries(mode, false));
        let size = case.bounds.size;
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

/// The program may have protected any page that lies wholly in its block.
#[test]
fn a_word_of_canary_never_reaches_back_into_a_page_that_the_block_fills() {
    let (memory, mode) = (GuardedPages::new(64), mode(""));
    // A slot ends one byte before a multiple of 16, and the guard page stands for the block's pages.
    for (spill, limit) in
        [15, 31, 47].into_iter().flat_map(|limit| (0..limit).map(move |spill| (spill, limit)))
    {
        let block = NonNull::new(memory::pointer(memory.start() - 100)).unwrap();
        let mut extent =
            Extent { has_lead: false, ..Extent::new(block, 100 + spill, limit - spill, WORD) };
        extent.set_canaries(mode, true);
        assert!(extent.has_intact_canaries(mode) && extent.damage(mode).is_none());
    }
}

/// An isolated block may end at the very end of its memory.
#[test]
fn setting_canaries_again_keeps_the_contents() {
    for_each_case(64, 1, |case| {
        let mode = case.mode;
        case.within_slot(|mut extent| extent.set_canaries(mode, true));
        let size = case.bounds.size;
        assert!(case.bytes()[1..=size].iter().all(|&byte| byte == FILL));
        case.check_each_byte(0, &[1]);
    });
}

fn check_resizes(longest: usize) {
    let modes = ["wipe=on", "wipe=off", "canary=off"].map(mode);
    for_each_case(longest, CANARY_BYTES, |case| {
        let old = case.bounds;
        let old_end = (old.size + old.span).min(old.limit - old.block);
        for (size, mode) in (1..old.limit - old.block).flat_map(|size| modes.map(|m| (size, m))) {
            case.bounds = old;
            let planted = case.mode;
            case.within_slot(|mut extent| {
                extent.set_canaries(planted, true);
                extent.set_size(size, mode);
            });
            case.bounds.size = size;
            assert!(!mode.canary() || case.damage().is_none());
            let canary = size..if mode.canary() { size + old.span } else { size };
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

/// The leading canary and the trailing one, of a block with `room` bytes after it, at many addresses.
fn canaries(room: usize, has_aes: bool) -> Vec<(u8, u128)> {
    let (mut memory, options) = (GuardedPages::new(4096 * 32), Options::new());
    let mode = Mode::new(&options, false, roots::has_aes() && has_aes);
    let first = memory.start();
    let read = |start| {
        let bounds = Bounds { block: start + 1, size: 31 - room, limit: start + 32, span: VECTOR };
        bounds.extent().set_canaries(mode, false);
        let bytes = memory.at(start, 32);
        (bytes[0], u128::from_le_bytes(bytes[16..].try_into().unwrap()))
    };
    (first..).step_by(32).take(4096).map(read).collect()
}

#[test]
fn each_bit_of_a_canary_differs_between_blocks_except_those_that_rule_out_ascii() {
    for has_aes in [false, true] {
        let (mut ones, mut zeros, mut seen) = ((0, 0), (0, 0), BTreeSet::new());
        for (leading, trailing) in canaries(VECTOR, has_aes) {
            (ones, zeros) =
                ((ones.0 | leading, ones.1 | trailing), (zeros.0 | !leading, zeros.1 | !trailing));
            assert!(seen.insert(trailing));
        }
        assert_eq!((ones.0 & zeros.0, ones.1 & zeros.1), (0x7f, u128::from_ne_bytes([0x7f; 16])));
    }
}

/// A read past the end of a block must not give away the byte before it. Each pair of bits agrees
/// about half the time, within eight standard deviations.
#[test]
fn no_bit_of_the_leading_canary_follows_a_bit_of_the_trailing_one() {
    for (room, has_aes) in
        [1, 8, 9, VECTOR].into_iter().flat_map(|room| [(room, false), (room, true)])
    {
        let all = canaries(room, has_aes);
        for (own, other) in (0..7).flat_map(|own| (0..128).map(move |other| (own, other))) {
            let agrees = |&&(leading, trailing): &&(u8, u128)| {
                u128::from(leading >> own & 1) == trailing >> other & 1
            };
            assert!(
                all.iter().filter(agrees).count().abs_diff(2048) < 256,
                "{room}: {own} and {other}"
            );
        }
    }
}
