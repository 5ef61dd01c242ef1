//! Sets of small numbers, a bit for each: the free slots of a slab, or some slabs of a region.

/// A number beyond the words is in no set.
#[inline(always)]
pub(crate) fn contains(words: &[u64], number: usize) -> bool {
    number / 64 < words.len() && (words[number / 64] >> (number % 64)) & 1 == 1
}

/// The words have room for `number`.
#[inline(always)]
pub(crate) fn insert(words: &mut [u64], number: usize) {
    words[number / 64] |= 1 << (number % 64);
}

/// The words have room for `number`.
#[inline(always)]
pub(crate) fn remove(words: &mut [u64], number: usize) {
    words[number / 64] &= !(1 << (number % 64));
}

/// Makes the set all the numbers below `count`, for which the words have room.
pub(crate) fn fill(words: &mut [u64], count: usize) {
    let mut index = 0;
    while index < words.len() {
        let left = count.saturating_sub(64 * index);
        words[index] = if left >= 64 { u64::MAX } else { (1 << left) - 1 };
        index += 1;
    }
}

/// The least member that is in word `index` or a later one.
#[inline(always)]
pub(crate) fn first(words: &[u64], mut index: usize) -> Option<usize> {
    while index < words.len() {
        if words[index] != 0 {
            return Some(64 * index + words[index].trailing_zeros() as usize);
        }
        index += 1;
    }
    None
}

/// The greatest member.
pub(crate) fn last(words: &[u64]) -> Option<usize> {
    let mut index = words.len();
    while index > 0 {
        index -= 1;
        if words[index] != 0 {
            return Some(64 * index + 63 - words[index].leading_zeros() as usize);
        }
    }
    None
}

/// Removes and returns what [`first`] finds.
#[inline(always)]
pub(crate) fn take_first(words: &mut [u64], index: usize) -> Option<usize> {
    let number = first(words, index)?;
    words[number / 64] &= words[number / 64] - 1;
    Some(number)
}

/// The least number from `number` on that is no member, or `end` if there is none before that.
/// The words have room for the numbers below `end`.
pub(crate) fn first_absent(words: &[u64], mut number: usize, end: usize) -> usize {
    while number < end {
        let absent = !words[number / 64] >> (number % 64);
        if absent != 0 {
            return (number + absent.trailing_zeros() as usize).min(end);
        }
        number = (number / 64 + 1) * 64;
    }
    end
}
