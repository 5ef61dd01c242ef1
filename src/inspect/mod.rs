//! Inspection: statistics, the trace and leaks.

use crate::heap::Observer;

pub(crate) static OBSERVER: Observer = Observer {
    started: || {},
    event: |_| {},
    before_fork: || {},
    after_fork: |_| {},
    exiting: || {},
};
