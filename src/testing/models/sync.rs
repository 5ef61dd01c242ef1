//! Stands in for `sync`: atomics with the layout and the methods of `core`'s. The value in place is
//! always the newest, and [`race`] decides who runs next and whether a load sees an older one.
#![allow(
    dead_code,
    unused_imports,
    reason = "which methods are used is up to the rest of the crate"
)]

pub(crate) use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use core::sync::atomic::compiler_fence;
use core::sync::atomic::{self as real, Ordering};

pub(crate) use crate::testing::models::race::fence;
use crate::testing::models::{process, race};

/// Small blocks' bytes are read and written only next to an ordered access to their record, which
/// has one or four bytes. So that is where other threads get a turn at those bytes.
fn after_access(address: usize, len: usize, order: Ordering) {
    if len <= 4 && order != Relaxed && race::is_modelled(address) {
        race::touch_bytes();
    }
}

macro_rules! atomic {
    ($name:ident $(<$t:ident>)?, $value:ty, $from_bits:expr) => {
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub(crate) struct $name$(<$t>)?(real::$name$(<$t>)?);

        impl$(<$t>)? $name$(<$t>)? {
            pub(crate) const fn new(value: $value) -> Self {
                Self(real::$name::new(value))
            }

            pub(crate) fn as_ptr(&self) -> *mut $value {
                self.0.as_ptr()
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                let address = self.as_ptr().addr();
                let value = race::load(address, order).map_or(self.0.load(order), $from_bits);
                after_access(address, size_of::<Self>(), order);
                value
            }

            /// One indivisible step, which writes unless `change` gives `None`.
            #[track_caller]
            fn update(
                &self,
                success: Ordering,
                failure: Ordering,
                change: impl Fn($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let address = self.as_ptr().addr();
                race::take_turn(address);
                process::remember(address, size_of::<Self>());
                let result = self.0.fetch_update(SeqCst, SeqCst, change);
                match result {
                    Ok(old) => race::wrote(address, old as u64, self.0.load(SeqCst) as u64, success),
                    Err(_) => race::read_newest(address, failure),
                }
                after_access(address, size_of::<Self>(), if result.is_ok() { success } else { failure });
                result
            }

            #[track_caller]
            fn replace(&self, order: Ordering, change: impl Fn($value) -> $value) -> $value {
                self.update(order, Relaxed, |old| Some(change(old))).unwrap_or_else(|old| old)
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.swap(value, order);
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |_| value)
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                expected: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.update(success, failure, |old| (old == expected).then_some(new))
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                loop {
                    match self.compare_exchange(old, change(old).ok_or(old)?, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(newer) => old = newer,
                    }
                }
            }
        }
    };
}

macro_rules! numbers {
    ($($name:ident($value:ty)),*) => {$(
        atomic!($name, $value, |bits| bits as $value);

        impl $name {
            #[track_caller]
            pub(crate) fn fetch_add(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old.wrapping_add(value))
            }

            #[track_caller]
            pub(crate) fn fetch_sub(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old.wrapping_sub(value))
            }

            #[track_caller]
            pub(crate) fn fetch_max(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old.max(value))
            }

            #[track_caller]
            pub(crate) fn fetch_and(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old & value)
            }

            #[track_caller]
            pub(crate) fn fetch_or(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old | value)
            }
        }
    )*};
}

atomic!(AtomicBool, bool, |bits| bits != 0);

impl AtomicBool {
    #[track_caller]
    pub(crate) fn fetch_or(&self, value: bool, order: Ordering) -> bool {
        self.replace(order, |old| old | value)
    }
}

atomic!(AtomicPtr<T>, *mut T, |bits| bits as *mut T);
numbers!(
    AtomicU8(u8),
    AtomicU16(u16),
    AtomicU32(u32),
    AtomicU64(u64),
    AtomicUsize(usize),
    AtomicIsize(isize)
);
