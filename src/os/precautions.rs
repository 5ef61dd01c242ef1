//! Keeps diagnostics from killing the program, by a signal or through its sandbox.

use super::{file, quiet, sandbox};

/// For diagnostics that open files or install handlers.
pub(crate) fn before_system_calls() {
    if may_be_filtered() {
        sandbox::try_out();
    }
    quiet::enable();
}

/// For those that only write to standard error, and so need no call that a filter could object to.
pub(crate) fn before_writing() {
    if !may_be_filtered() {
        quiet::enable();
    }
}

/// Whether the process has a filter, or can't tell. This takes only calls that the loader made.
#[inline(never)]
fn may_be_filtered() -> bool {
    const NONE: &[u8] = b"\nSeccomp:\t0\n";
    let mut status = [0; 4096];
    !sandbox::allows(&[])
        || file::read_start(c"/proc/self/status", &mut status).is_err()
        || !status.windows(NONE.len()).any(|text| text == NONE)
}
