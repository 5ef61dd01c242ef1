//! The reports that a signal asks for.
//!
//! A handler may have interrupted the allocator while it held a lock. Then the request
//! waits for the next call that leaves a slow path.

use super::trace::recorder;
use super::{leaks, profile, stats, view};
use crate::os::context::Context;
use crate::os::signal;
use crate::startup;
use crate::sync::{AtomicU32, Relaxed, SeqCst};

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
    answer(context);
}

/// Whether this thread may wait for any lock, from code that a signal handler has entered.
pub(super) fn holds_no_lock() -> bool {
    !view::holds_lock() && !holds_own_lock()
}

/// Whether a signal interrupted this thread inside a lock of the diagnostics.
pub(super) fn holds_own_lock() -> bool {
    !recorder::holds_no_lock() || !profile::hooks::this_thread_holds_no_lock()
}

#[inline(always)]
pub(super) fn answer_if_waiting() {
    if PENDING.load(Relaxed) != 0 {
        answer(None);
    }
}

/// Writes what signals have asked for, if that is safe now and no other thread has.
#[cold]
fn answer(context: Option<Context>) {
    if holds_no_lock() {
        let pending = PENDING.swap(0, SeqCst);
        if pending & STATS != 0 {
            stats::hooks::on_request();
        }
        if pending & LEAKS != 0 {
            leaks::report::on_request(context);
        }
    }
}
