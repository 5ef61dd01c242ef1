//! Random draws from a pool or a delay are fair.

use super::logic::pool::draw;

const WORDS: u128 = 1 << 64;

/// The first word that draws a member. The words that draw it run from here to the next member's first.
//@ requires 0 < members && members <= 1 << 15 && member <= members
#[allow(clippy::manual_div_ceil, reason = "the translator has that method only for `usize`")]
fn first_word(member: usize, members: usize) -> u128 {
    (member as u128 * WORDS + members as u128 - 1) / members as u128
}

/// A word draws a member exactly if it is in that member's run.
//@ requires 0 < members && members <= 1 << 15 && member < members
pub fn each_member_has_a_run(word: usize, members: usize, member: usize) {
    let (start, end) = (first_word(member, members), first_word(member + 1, members));
    let product = word as u128 * members as u128;
    assert!((start <= word as u128) == (member as u128 * WORDS <= product));
    assert!((end <= word as u128) == ((member as u128 + 1) * WORDS <= product));
    assert!((draw(word, members).0 == member) == (start <= word as u128 && (word as u128) < end));
}

/// A pool has 2^`bits` members, and each is drawn by equally many of the 2^64 words. The word for the next
/// draw is the rest of the bits, moved to the top, so that draw is independent of this one.
//@ requires bits <= 15 && member < 1 << bits
pub fn pools_are_uniform(word: usize, bits: usize, member: usize) {
    let members: usize = 1 << bits;
    let share = WORDS / members as u128;
    assert!(share * members as u128 == WORDS);
    let (drawn, rest) = draw(word, members);
    let start = member as u128 * share;
    assert!((drawn == member) == (start <= word as u128 && (word as u128) < start + share));
    assert!(drawn != member || rest as u128 == (word as u128 - start) * members as u128);
}

/// A delay may have any number of members. Each run is within one word of an equal share.
//@ requires 0 < members && members <= 1 << 15 && member < members
pub fn delays_are_nearly_uniform(members: usize, member: usize) {
    let run = first_word(member + 1, members) - first_word(member, members);
    assert!((run - 1) * (members as u128) < WORDS && WORDS < (run + 1) * members as u128);
}
