//! Inspection: statistics, the trace, the profile and leaks.

mod config;
#[expect(unsafe_code, reason = "rewrites the bindings that the loader made")]
pub(crate) mod interpose;
pub mod leaks;
#[expect(unsafe_code, reason = "makes the system calls of diagnostics")]
pub(crate) mod os;
pub mod profile;
mod program;
pub(crate) mod report;
mod requests;
#[expect(unsafe_code, reason = "reads the stack and the unwind tables")]
pub(crate) mod stack;
pub(crate) mod startup;
pub mod stats;
pub(crate) mod text;
pub mod trace;

pub use stack::public::Stack;
use trace::recorder;

use crate::heap::{DEFAULT, Observer};

pub(crate) static OBSERVER: Observer = Observer {
    started,
    event: recorder::record,
    before_fork,
    after_fork,
    exiting,
    waiting_work: || requests::answer(None),
};

fn started() {
    os::signal::follow_installers();
    requests::started();
    profile::hooks::started();
    recorder::remember_file();
    // Now, so that the file exists even if no call follows, and before any sandbox closes.
    if DEFAULT.mode().trace() {
        recorder::start();
    }
}

fn before_fork() {
    recorder::before_fork();
    profile::hooks::before_fork();
}

fn after_fork(in_child: bool) {
    recorder::after_fork(in_child);
    profile::hooks::after_fork(in_child);
    if in_child {
        leaks::after_fork_in_child();
        requests::after_fork_in_child();
    }
}

fn exiting(stack: usize) {
    recorder::finish();
    profile::hooks::exiting();
    stats::hooks::exiting();
    leaks::report::at_exit(stack);
}
