//! Sets of small numbers, a bit for each: the free slots of a slab, or some slabs of a region.

/// A number beyond the words is in no set.
#[inline(always)]
pub(crate) fn contains(words: &[u64], number: usize) -> bool {
    number / 64 < words.len() && (words[number / 64] >> (number % 64)) & 1 == 1
}

//@ requires number < 64 * words.len()
//@ ensures forall |n: usize| contains(words, n) == (old(contains(words, n)) || n == number)
#[inline(always)]
pub(crate) fn insert(words: &mut [u64], number: usize) {
    words[number / 64] |= 1 << (number % 64);
}

//@ requires number < 64 * words.len()
//@ ensures forall |n: usize| contains(words, n) == (old(contains(words, n)) && n != number)
#[inline(always)]
pub(crate) fn remove(words: &mut [u64], number: usize) {
    words[number / 64] &= !(1 << (number % 64));
}

/// Makes the set all the numbers below `count`.
//@ requires words.len() <= MAX_WORDS && count <= 64 * words.len()
//@ ensures forall |n: usize| contains(words, n) == (n < count)
pub(crate) fn fill(words: &mut [u64], count: usize) {
    let mut index: usize = 0;
    //@ invariant forall |n: usize| n / 64 < index ==> contains(words, n) == (n < count)
    //@ decreases words.len() - index
    while index < words.len() {
        let left = count.saturating_sub(64 * index);
        words[index] = if left >= 64 { u64::MAX } else { (1 << left) - 1 };
        index += 1;
    }
}

/// The least member that is in word `index` or a later one.
//@ requires words.len() <= MAX_WORDS
//@ ensures let Some(found) = result ==> found / 64 >= index && contains(words, found)
//@ ensures let Some(found) = result ==> found % 64 == words[found / 64].trailing_zeros() as usize
//@ ensures forall |n: usize| n / 64 >= index && contains(words, n) ==> is_at_most(result, n)
#[inline(always)]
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

/// The greatest member.
//@ requires words.len() <= MAX_WORDS
//@ ensures let Some(found) = result ==> contains(words, found)
//@ ensures forall |n: usize| contains(words, n) ==> is_at_least(result, n)
pub(crate) fn last(words: &[u64]) -> Option<usize> {
    let mut index = words.len();
    //@ invariant index <= words.len()
    //@ invariant forall |n: usize| n / 64 >= index ==> !contains(words, n)
    //@ decreases index
    while index > 0 {
        index -= 1;
        if words[index] != 0 {
            return Some(64 * index + 63 - words[index].leading_zeros() as usize);
        }
    }
    None
}

/// Removes and returns what [`first`] finds.
//@ requires words.len() <= MAX_WORDS
//@ ensures let Some(found) = result ==> found / 64 >= index && old(contains(words, found))
//@ ensures forall |n: usize| n / 64 >= index && old(contains(words, n)) ==> is_at_most(result, n)
//@ ensures forall |n: usize| contains(words, n) == (old(contains(words, n)) && result != Some(n))
#[inline(always)]
pub(crate) fn take_first(words: &mut [u64], index: usize) -> Option<usize> {
    let number = first(words, index)?;
    words[number / 64] &= words[number / 64] - 1;
    Some(number)
}

/// The least number from `number` on that is no member, or `end` if there is none before that.
//@ requires words.len() <= MAX_WORDS && end <= 64 * words.len()
//@ ensures number.min(end) <= result && result <= end && (result == end || !contains(words, result))
//@ ensures forall |n: usize| number <= n && n < result ==> contains(words, n)
pub(crate) fn first_absent(words: &[u64], mut number: usize, end: usize) -> usize {
    //@ invariant number >= old(number)
    //@ invariant forall |n: usize| old(number) <= n && n < number.min(end) ==> contains(words, n)
    //@ decreases end - number
    while number < end {
        let absent = !words[number / 64] >> (number % 64);
        if absent != 0 {
            return (number + absent.trailing_zeros() as usize).min(end);
        }
        number = (number / 64 + 1) * 64;
    }
    end
}
