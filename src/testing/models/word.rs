//! Stands in for the thread-local word of `sys::tls`.

pub(super) use crate::testing::models::process::{set_word as set, word as get};

/// What libc does when a thread ends.
pub(crate) fn end_thread() {
    // SAFETY: the thread is in no call, so nothing refers to its state.
    unsafe { super::on_exit(core::ptr::with_exposed_provenance_mut(get())) }
}
