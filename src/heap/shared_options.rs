//! A heap's options, as its calls and bins read them without a lock.

use crate::mode::Mode;
use crate::options::kind::Value;
use crate::options::{IDS, Id, Options};
use crate::sync::{AtomicU64, AtomicUsize, Relaxed};

#[repr(C)]
pub(super) struct SharedOptions {
    pub(super) mode: AtomicU64,
    numbers: [AtomicUsize; IDS.len()],
}

impl SharedOptions {
    pub(super) const fn new() -> Self {
        Self { mode: AtomicU64::new(0), numbers: [const { AtomicUsize::new(0) }; IDS.len()] }
    }

    pub(super) fn set(&self, options: &Options, mode: Mode) {
        for &id in IDS {
            if let Value::Number(_, number) = options.value(id) {
                self.numbers[id as usize].store(number, Relaxed);
            }
        }
        self.mode.store(mode.0, Relaxed);
    }

    pub(super) const fn offset_of(id: Id) -> usize {
        core::mem::offset_of!(Self, numbers) + id as usize * size_of::<AtomicUsize>()
    }

    pub(super) fn get(&self, id: Id) -> usize {
        self.numbers[id as usize].load(Relaxed)
    }

    pub(super) fn mode(&self) -> Mode {
        Mode(self.mode.load(Relaxed))
    }
}
