//! The reports that a signal asks for.
//!
//! A handler may have interrupted the allocator while it held a lock. So it writes only if it has
//! seen every lock open. Otherwise the request waits for the next call that leaves a slow path.

use super::os::context::Context;
use super::os::signal;
use super::trace::recorder;
use super::{leaks, profile, startup, stats};
use crate::heap::fork;
use crate::heap::watch::WORK_IS_WAITING;
use crate::sync::{AtomicU32, SeqCst};

const STATS: u32 = 1;
const LEAKS: u32 = 2;

static PENDING: AtomicU32 = AtomicU32::new(0);

pub(super) fn started() {
    let Some(options) = startup::process() else { return };
    if options.stats_signal != 0 {
        signal::watch_request(options.stats_signal.into(), |context| ask(STATS, context));
    }
    if options.leaks_signal != 0 {
        signal::watch_request(options.leaks_signal.into(), |context| ask(LEAKS, context));
    }
}

pub(super) fn after_fork_in_child() {
    PENDING.store(0, SeqCst);
}

fn ask(request: u32, context: Option<Context>) {
    PENDING.fetch_or(request, SeqCst);
    WORK_IS_WAITING.store(true, SeqCst);
    answer(context);
}

/// Writes what signals have asked for, if that is safe now and no other thread has.
#[cold]
pub(super) fn answer(context: Option<Context>) {
    let is_safe = fork::this_thread_holds_no_lock()
        && recorder::this_thread_holds_no_lock()
        && profile::hooks::this_thread_holds_no_lock();
    if is_safe && WORK_IS_WAITING.swap(false, SeqCst) {
        let pending = PENDING.swap(0, SeqCst);
        if pending & STATS != 0 {
            stats::hooks::on_request();
        }
        if pending & LEAKS != 0 {
            leaks::report::on_request(context);
        }
    }
}
