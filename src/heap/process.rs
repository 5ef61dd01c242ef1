//! The start and the end of the process.
//!
//! `malloc` is called before any constructor runs, so the first call starts everything.

use super::thread::{self, Roster, Thread};
use super::{DEFAULT, Name, fork, general, registry, watch};
use crate::call::{Call, Function};
use crate::canary;
use crate::inspect::report;
use crate::inspect::stack;
use crate::inspect::startup;
use crate::options::Options;
use crate::random::Random;
use crate::sync::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{self, Lock, tls};

/// Held to start the process or a thread, and to end a thread.
pub(super) static START: Lock<Roster> = Lock::new(Roster::new());
/// The thread that is starting something. libc may allocate meanwhile.
static STARTER: AtomicUsize = AtomicUsize::new(0);
/// The CPUs that the process could use when it started, or zero until then.
static CPUS: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn has_started() -> bool {
    cpus() != 0
}

pub(super) fn cpus() -> usize {
    CPUS.load(Acquire)
}

/// Gives this thread its state, after starting the process if need be.
#[cold]
pub(super) fn enter(options: &Options) -> Option<&'static Thread> {
    let me = sys::process::current_thread();
    if STARTER.load(Relaxed) == me {
        return None;
    }
    let mut roster = START.lock();
    STARTER.store(me, Relaxed);
    let is_first = !has_started();
    if is_first {
        start(options);
    }
    let thread = roster.enrol();
    STARTER.store(0, Relaxed);
    drop(roster);
    if is_first {
        (watch::observer().started)();
    }
    thread
}

#[inline(never)]
fn start(options: &Options) {
    let (options, cpus) = (startup::for_process(*options), sys::process::usable_cpus());
    canary::choose_key(&mut Random::new());
    if let Some(name) = Name::new("default") {
        DEFAULT.open(name, &options, cpus);
    }
    tls::start(thread::on_exit);
    CPUS.store(cpus, Release);
    // The heap works from here on, which registering may need.
    fork::register();
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_END: extern "C" fn() = at_end;

/// Runs when the process exits, or when a library that has this code in it is unloaded. Other
/// threads and later destructors may still allocate, so the heap keeps working.
extern "C" fn at_end() {
    if has_started() {
        let call = Call { function: Function::Check, caller: stack::boundary() };
        stack::below_the_program(move |stack| finish(call, stack));
    }
}

fn finish(call: Call, stack: usize) {
    registry::for_each(|handle| {
        if registry::enter(handle, None).is_some_and(|heap| heap.options().check_at_exit) {
            super::check::check_heap(handle, call);
        }
    });
    (watch::observer().exiting)(stack);
    // A replacement for `malloc`, like an executable, is never unloaded.
    if !cfg!(feature = "initial-exec") && !sys::process::is_in_executable() {
        general::reclaim(thread::existing());
        tls::stop();
        report::before_unload();
    }
}
