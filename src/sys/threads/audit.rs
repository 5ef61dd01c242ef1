//! The caches of all threads. No other thread is running.

use core::cell::UnsafeCell;

use super::{Cache, List, Lock, roots};

/// Visits each cache as it is, whether or not it has been asked for.
pub(crate) fn for_each_cache(mut visit: impl FnMut(&mut Cache)) {
    let list = roots::get::<Lock<List>>().unwrap().lock();
    for mut link in list.0 {
        while let Some(member) = link {
            // SAFETY: the member is in the list, and no thread is in a call. A cell's value comes first in it.
            unsafe {
                visit(
                    &mut *core::ptr::from_ref(&member.as_ref().state.cache)
                        .cast::<UnsafeCell<Cache>>()
                        .as_ref()
                        .unwrap()
                        .get(),
                );
                link = member.as_ref().next;
            }
        }
    }
}
