//! Inspection: statistics, the trace and leaks.

pub mod leaks;
mod stack;
pub mod stats;
pub mod trace;

pub use stack::Stack;
use trace::recorder;

use crate::heap::{DEFAULT, Observer};

pub(crate) static OBSERVER: Observer = Observer {
    started,
    event: recorder::record,
    before_fork: recorder::before_fork,
    after_fork,
    exiting,
    waiting_work: stats::hooks::answer_signal,
};

fn started() {
    stats::hooks::started();
    recorder::remember_file();
    // Now, so that the file exists even if no call follows, and before any sandbox closes.
    if DEFAULT.mode().trace() {
        recorder::start();
    }
}

fn after_fork(in_child: bool) {
    recorder::after_fork(in_child);
    if in_child {
        leaks::after_fork_in_child();
    }
}

fn exiting(stack: usize) {
    recorder::finish();
    stats::hooks::exiting();
    leaks::report_at_exit(stack);
}
