//! Atomics with the layout and the methods of `core`'s. The value in place is always the newest,
//! and [`race`] decides who runs next and whether a load sees an older one.
#![allow(dead_code, reason = "which methods are used is up to the rest of the crate")]

use core::sync::atomic::{self as real, Ordering, Ordering::Relaxed, Ordering::SeqCst};

pub(crate) use super::race::fence;
use super::{process, race};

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

            pub(crate) fn load(&self, order: Ordering) -> $value {
                race::load(self.as_ptr().addr(), order).map_or(self.0.load(order), $from_bits)
            }

            /// One indivisible step, which writes unless `change` gives `None`.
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
                result
            }

            fn replace(&self, order: Ordering, change: impl Fn($value) -> $value) -> $value {
                self.update(order, Relaxed, |old| Some(change(old))).unwrap_or_else(|old| old)
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.swap(value, order);
            }

            pub(crate) fn swap(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |_| value)
            }

            pub(crate) fn compare_exchange(
                &self,
                expected: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.update(success, failure, |old| (old == expected).then_some(new))
            }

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
            pub(crate) fn fetch_add(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old.wrapping_add(value))
            }

            pub(crate) fn fetch_sub(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old.wrapping_sub(value))
            }

            pub(crate) fn fetch_max(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old.max(value))
            }

            pub(crate) fn fetch_or(&self, value: $value, order: Ordering) -> $value {
                self.replace(order, |old| old | value)
            }
        }
    )*};
}

atomic!(AtomicBool, bool, |bits| bits != 0);
atomic!(AtomicPtr<T>, *mut T, |bits| bits as *mut T);
numbers!(AtomicU8(u8), AtomicU32(u32), AtomicU64(u64), AtomicUsize(usize), AtomicIsize(isize));
