//! Sets of small numbers, a bit for each: some slots of a region, or some words of another set.

/// A number beyond the words is in no set.
#[allow(dead_code, reason = "contracts and audits use it")]
pub(crate) fn contains(words: &[u64], number: usize) -> bool {
    number / 64 < words.len() && (words[number / 64] >> (number % 64)) & 1 == 1
}

//@ requires number < 64 * words.len()
//@ ensures forall |n: usize| contains(words, n) == (old(contains(words, n)) || n == number)
pub(crate) fn insert(words: &mut [u64], number: usize) {
    words[number / 64] |= 1 << (number % 64);
}

//@ requires number < 64 * words.len()
//@ ensures forall |n: usize| contains(words, n) == (old(contains(words, n)) && n != number)
pub(crate) fn remove(words: &mut [u64], number: usize) {
    words[number / 64] &= !(1 << (number % 64));
}

/// The bits of word `index` that stand for numbers below `end`.
//@ requires index < MAX_WORDS
//@ ensures forall |n: usize| n / 64 == index ==> has_bit(result, n) == (n < end)
fn bits_below(index: usize, end: usize) -> u64 {
    let count = end.saturating_sub(64 * index);
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// The bits of word `index` that stand for the numbers from `start` to before `end`.
//@ requires index < MAX_WORDS
//@ ensures forall |n: usize| n / 64 == index ==> has_bit(result, n) == (start <= n && n < end)
pub(crate) fn bits_between(index: usize, start: usize, end: usize) -> u64 {
    bits_below(index, end) & !bits_below(index, start)
}

/// Adds the numbers from `start` to before `end`.
//@ requires words.len() <= MAX_WORDS && end <= 64 * words.len()
//@ ensures forall |n: usize| contains(words, n) == (old(contains(words, n)) || start <= n && n < end)
pub(crate) fn insert_range(words: &mut [u64], start: usize, end: usize) {
    let mut index = start / 64;
    //@ invariant index >= start / 64
    //@ invariant forall |n: usize| contains(words, n) == (old(contains(words, n)) || is_passed(n, start, end, index))
    //@ decreases end.div_ceil(64) - index
    while index < end.div_ceil(64) {
        words[index] |= bits_between(index, start, end);
        index += 1;
    }
}

/// Moves the members from `start` to before `end` into another set.
//@ requires from.len() <= MAX_WORDS && end <= 64 * from.len() && end <= 64 * to.len()
//@ ensures forall |n: usize| contains(from, n) == (old(contains(from, n)) && !(start <= n && n < end))
//@ ensures forall |n: usize| contains(to, n) == (old(contains(to, n)) || old(contains(from, n)) && start <= n && n < end)
pub(crate) fn move_range(from: &mut [u64], to: &mut [u64], start: usize, end: usize) {
    let mut index = start / 64;
    //@ invariant index >= start / 64
    //@ invariant forall |n: usize| contains(from, n) == (old(contains(from, n)) && !is_passed(n, start, end, index))
    //@ invariant forall |n: usize| contains(to, n) == (old(contains(to, n)) || old(contains(from, n)) && is_passed(n, start, end, index))
    //@ decreases end.div_ceil(64) - index
    while index < end.div_ceil(64) {
        let moved = from[index] & bits_between(index, start, end);
        from[index] &= !moved;
        to[index] |= moved;
        index += 1;
    }
}

/// Word `index` of a set, which has no members beyond its words.
pub(crate) fn word(words: &[u64], index: usize) -> u64 {
    if index < words.len() { words[index] } else { 0 }
}

/// Whether each number from `start` to before `end` is in one of three sets.
//@ requires end <= 64 * MAX_WORDS
//@ ensures forall |n: usize| result && start <= n && n < end ==> in_any(a, b, c, n)
pub(crate) fn cover(a: &[u64], b: &[u64], c: &[u64], start: usize, end: usize) -> bool {
    let mut index = start / 64;
    //@ invariant forall |n: usize| is_passed(n, start, end, index) ==> in_any(a, b, c, n)
    //@ decreases end.div_ceil(64) - index
    while index < end.div_ceil(64) {
        let members = word(a, index) | word(b, index) | word(c, index);
        if bits_between(index, start, end) & !members != 0 {
            return false;
        }
        index += 1;
    }
    true
}

/// The least member that is in word `index` or a later one.
//@ requires words.len() <= MAX_WORDS
//@ ensures let Some(found) = result ==> found / 64 >= index && contains(words, found)
//@ ensures let Some(found) = result ==> found % 64 == words[found / 64].trailing_zeros() as usize
//@ ensures forall |n: usize| n / 64 >= index && contains(words, n) ==> is_at_most(result, n)
pub(crate) fn first(words: &[u64], mut index: usize) -> Option<usize> {
    //@ invariant index >= old(index)
    //@ invariant forall |n: usize| old(index) <= n / 64 && n / 64 < index ==> !contains(words, n)
    //@ decreases words.len() - index
    while index < words.len() {
        if words[index] != 0 {
            return Some(64 * index + words[index].trailing_zeros() as usize);
        }
        index += 1;
    }
    None
}

/// Removes and returns what [`first`] finds.
//@ requires words.len() <= MAX_WORDS
//@ ensures let Some(found) = result ==> found / 64 >= index && old(contains(words, found))
//@ ensures forall |n: usize| n / 64 >= index && old(contains(words, n)) ==> is_at_most(result, n)
//@ ensures forall |n: usize| contains(words, n) == (old(contains(words, n)) && result != Some(n))
pub(crate) fn take_first(words: &mut [u64], index: usize) -> Option<usize> {
    let number = first(words, index)?;
    words[number / 64] &= words[number / 64] - 1;
    Some(number)
}
