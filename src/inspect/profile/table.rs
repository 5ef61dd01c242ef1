//! A hash table in a mapping of its own, so that growing it takes no lock of the heap's.

use crate::sys::{GOLDEN, MappedVec};

const FIRST_SLOTS: usize = 256;

/// Linear probing, at most three quarters full. Key 0 marks an empty slot, and can't be stored.
pub(super) struct Table<V: Copy> {
    /// None, or a power of two.
    slots: MappedVec<(u64, V)>,
    len: usize,
}

impl<V: Copy + Default> Table<V> {
    pub(super) const fn new() -> Self {
        Self { slots: MappedVec::new(), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    fn wrap(&self, index: usize) -> usize {
        index & self.slots.len().wrapping_sub(1)
    }

    fn home(&self, key: u64) -> usize {
        let product = u128::from(key) * GOLDEN as u128;
        self.wrap((product >> 64) as usize ^ (product as usize >> 32))
    }

    /// The slot that has `key`, or the empty one where it belongs.
    fn find(&self, key: u64) -> Option<usize> {
        let mut at = self.home(key);
        while ![0, key].contains(&self.slots.get(at)?.0) {
            at = self.wrap(at + 1);
        }
        Some(at)
    }

    pub(super) fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        let at = self.find(key)?;
        self.slots.get_mut(at).filter(|slot| slot.0 != 0).map(|slot| &mut slot.1)
    }

    /// The value for `key`, which starts as the default. `None` means that there is no memory.
    pub(super) fn entry(&mut self, key: u64) -> Option<&mut V> {
        if 4 * self.len >= 3 * self.slots.len() && self.get_mut(key).is_none() {
            self.grow()?;
        }
        let at = self.find(key)?;
        let slot = self.slots.get_mut(at)?;
        self.len += usize::from(slot.0 == 0);
        slot.0 = key;
        Some(&mut slot.1)
    }

    fn grow(&mut self) -> Option<()> {
        let (count, mut slots) = (FIRST_SLOTS.max(2 * self.slots.len()), MappedVec::new());
        slots.reserve(count)?;
        (0..count).try_for_each(|_| slots.push(Default::default()))?;
        let old = core::mem::replace(&mut self.slots, slots);
        old.iter().filter(|slot| slot.0 != 0).try_for_each(|slot| {
            let at = self.find(slot.0)?;
            self.slots.get_mut(at).map(|new| *new = *slot)
        })
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<V> {
        let mut hole = self.find(key)?;
        let (_, value) = core::mem::take(self.slots.get_mut(hole).filter(|slot| slot.0 != 0)?);
        self.len -= 1;
        // Move back each later entry that a search would no longer reach.
        let mut at = self.wrap(hole + 1);
        while let Some(&(key @ 1.., _)) = self.slots.get(at) {
            if self.wrap(at.wrapping_sub(self.home(key))) >= self.wrap(at.wrapping_sub(hole)) {
                self.slots.swap(hole, at);
                hole = at;
            }
            at = self.wrap(at + 1);
        }
        Some(value)
    }

    /// The first entry in slot `from` or later, and its slot. After removing that entry, go on
    /// from the same slot to miss none.
    pub(super) fn next(&self, from: usize) -> Option<(usize, u64, V)> {
        let mut later = (from..).zip(self.slots.get(from..)?);
        later.find(|(_, slot)| slot.0 != 0).map(|(at, slot)| (at, slot.0, slot.1))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut V)> {
        self.slots.iter_mut().filter(|slot| slot.0 != 0).map(|(key, value)| (*key, value))
    }
}
