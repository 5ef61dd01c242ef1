//! Random exchange of slots, which serves both the pool that blocks are drawn from and the delay
//! before reuse. Each slot that leaves is replaced by the one that enters, so the number of
//! candidates never falls.

/// How many draws one random word serves, among `members` from 1 to 2^15.
pub(crate) fn draws_per_word(members: usize) -> usize {
    if members <= 256 { 8 } else { 4 }
}

/// The member that a random word chooses, and the word for the next draw. The word is read as a fraction of
/// one. Times the number of members, its whole part is the choice, and the fraction that is left has the
/// unused bits.
#[inline(always)]
pub(crate) fn draw(word: usize, members: usize) -> (usize, usize) {
    let product = word as u128 * members as u128;
    ((product >> 64) as usize, product as usize)
}

/// Exchanges one slot of `batch` for the member that `word` draws, and returns the word for the next draw.
//@ requires members.len() > 0 && position < batch.len()
//@ ensures result == draw(word, members.len()).1
//@ ensures batch[position] == old(members[draw(word, members.len()).0])
//@ ensures members[draw(word, members.len()).0] == old(batch[position])
//@ ensures forall |n: usize| n < batch.len() && n != position ==> batch[n] == old(batch[n])
//@ ensures forall |slot: T| count(members, batch, slot) == old(count(members, batch, slot))
#[inline(always)]
fn exchange_one<T>(members: &mut [T], batch: &mut [T], position: usize, word: usize) -> usize {
    let (member, rest) = draw(word, members.len());
    //@ use fraction_is_less(word, members.len())
    core::mem::swap(&mut batch[position], &mut members[member]);
    rest
}

/// Exchanges each slot of `batch`, last first, for a member that the random `word` draws. A longer batch than
/// [`draws_per_word`] would use up the word's bits.
//@ requires members.len() > 0 && batch.len() <= draws_per_word(members.len())
//@ ensures forall |slot: T| count(members, batch, slot) == old(count(members, batch, slot))
//@ ensures forall |n: usize| n + 1 == batch.len() ==> batch[n] == old(members[draw(word, members.len()).0])
#[inline(always)]
pub(crate) fn exchange<T>(members: &mut [T], batch: &mut [T], mut word: usize) {
    let mut position = batch.len();
    //@ invariant position <= batch.len()
    //@ invariant forall |slot: T| count(members, batch, slot) == old(count(members, batch, slot))
    //@ invariant position == batch.len() ==> word == old(word)
    //@ invariant position == batch.len() ==> members[draw(word, members.len()).0] == old(members[draw(word, members.len()).0])
    //@ invariant position + 1 == batch.len() ==> word == old(draw(word, members.len()).1)
    //@ invariant forall |n: usize| n + 1 == batch.len() && position <= n ==> batch[n] == old(members[draw(word, members.len()).0])
    //@ decreases position
    while position > 0 {
        position -= 1;
        word = exchange_one(members, batch, position, word);
    }
}

/// A class may always delay this many bytes of slots, less what its pool holds.
const LEAST_DELAY_BYTES: usize = 32 << 10;
/// What all the classes of a heap may delay beyond that.
pub(crate) const DELAY_BUDGET: usize = 1 << 20;
/// A class's share of the budget is worked out anew after this many frees, or as many as it delays.
pub(crate) const DELAY_PERIOD: usize = 32;

/// The slots that a class may always delay. With its pool, they are at most 2^`bits`.
//@ requires bits <= 15 && slot_size > 0
//@ ensures result * slot_size <= 32 << 10 && (result == 0 || pool == 1 || result + pool <= 1 << bits)
//@ ensures result <= 1 << bits && (bits > 0 || result == 0)
//@ ensures bits > 0 ==> result + pool >= 1 << bits || (result + pool + 1) * slot_size > 32 << 10
//@ ensures bits > 0 && pool == 1 ==> result == 1 << bits || (result + 1) * slot_size > 32 << 10
pub(crate) fn least_delay(bits: usize, pool: usize, slot_size: usize) -> usize {
    if bits == 0 {
        return 0;
    }
    let slots = (LEAST_DELAY_BYTES / slot_size).min(1 << bits);
    // A pool of one slot draws nothing at random.
    if pool == 1 { slots } else { slots.saturating_sub(pool) }
}

/// The further slots that a class may delay, if it made `own` of the last `all` frees among the
/// classes that compete for the budget. The share is squared, so that a program which churns
/// many sizes alike spends little.
//@ requires own < 1 << 60 && slot_size > 0
//@ ensures result * slot_size <= 1 << 20
//@ ensures own > 0 && own >= all ==> (result + 1) * slot_size > 1 << 20
//@ ensures 2 * own <= all ==> result * slot_size <= 1 << 18
pub(crate) fn earned_delay(own: usize, all: usize, slot_size: usize) -> usize {
    let sixteenths = 16 * own / all.max(own).max(1);
    DELAY_BUDGET / 256 * sixteenths * sixteenths / slot_size
}

/// A batch of a thread's cache has at most this many slots, and this many bytes unless it is one slot.
pub(crate) const BATCH_SLOTS: usize = 64;
pub(crate) const BATCH_BYTES: usize = 16 << 10;
/// Longer slots come one to a batch.
pub(crate) const LONGEST_BATCHED: usize = BATCH_BYTES / 2;

/// Whether a batch can't grow, whatever its cache is allowed.
//@ requires batch <= BATCH_SLOTS && slot_size <= MAX_SLOT_SIZE
pub(crate) fn is_longest(batch: usize, slot_size: usize) -> bool {
    batch == BATCH_SLOTS || batch > 0 && (batch + 1) * slot_size > BATCH_BYTES
}

/// The length of a class's next batch, when the last had `batch` slots. It doubles with use, if the
/// cache may grow by `room` bytes.
//@ requires batch <= BATCH_SLOTS && is_slot_size(slot_size)
//@ ensures batch <= result && result <= BATCH_SLOTS && cache_bytes(result - batch, slot_size) <= room
//@ ensures result == batch || result == 1 || result <= 2 * batch && result * slot_size <= 16 << 10
//@ ensures room >= 1 << 20 ==> (result == batch) == is_longest(batch, slot_size)
//@ ensures cache_bytes(1, slot_size) == 3 * slot_size
pub(crate) fn next_batch(batch: usize, slot_size: usize, room: usize) -> usize {
    let longest = (BATCH_BYTES.max(slot_size) / slot_size).min(BATCH_SLOTS);
    let double = (2 * batch).max(1).min(longest).max(batch);
    if cache_bytes(double - batch, slot_size) <= room { double } else { batch }
}

/// The most bytes that a class has in a cache: one batch drawn, and two freed.
//@ requires batch <= BATCH_SLOTS && slot_size <= MAX_SLOT_SIZE
pub(crate) fn cache_bytes(batch: usize, slot_size: usize) -> usize {
    3 * batch * slot_size
}
