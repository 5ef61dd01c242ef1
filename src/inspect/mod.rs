//! Inspection: statistics, the trace and leaks.

pub mod stats;

use crate::heap::Observer;

pub(crate) static OBSERVER: Observer = Observer {
    started: stats::hooks::started,
    event: |_| {},
    before_fork: || {},
    after_fork: |_| {},
    exiting: stats::hooks::exiting,
    waiting_work: stats::hooks::answer_signal,
};
