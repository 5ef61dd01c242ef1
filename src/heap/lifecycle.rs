//! Fork, and the ends of threads and of the process.

use super::cache::Cache;
use super::general;
use super::observer::{Inspector, Observer};
use super::process::{self, for_each_lock};
use super::thread::{PrivateState, Process, Thread};
use crate::call::{Call, Function};
use crate::loader::redirect::REDIRECTING;
use crate::loader::{link_map, lookup, vdso};
use crate::log;
use crate::os::identity;
use crate::sys::callbacks::{Callbacks, HeapFloor};
use crate::sys::{self, AnyLock, ClockFunction, Random, fork_gate, tls};

impl Callbacks for HeapFloor {
    type Process = Process;
    type Cache = Cache;
    type PrivateState = PrivateState;

    fn libc_function(name: &str) -> Option<usize> {
        lookup::libc_definition(name)
    }

    fn clock_function() -> Option<ClockFunction> {
        vdso::clock_function()
    }

    fn thread_ended(thread: &Thread) {
        thread.end();
    }

    /// Other threads and later destructors may still allocate, so the heap keeps working.
    #[inline(always)]
    fn process_ending() {
        let Some(process) = process::get() else { return };
        let call = Call { function: Function::Check, caller: sys::process::boundary() };
        // A signal handler may be ending the process from inside a lock, which other threads wait for.
        let may_wait = !process::holds_lock() && !Inspector::holds_lock();
        let checks = move || {
            process.heaps.default.large.isolation.at_exit();
            for heap in process::handles().filter(|_| may_wait) {
                let checks_all = process::enter(heap).map(|heap| heap.options().check_at_exit);
                tls::with(|thread| match checks_all {
                    Some(true) => _ = process.check(heap, thread, call),
                    Some(false) => process.check_waiting_slots(heap, thread, call),
                    None => {}
                });
            }
        };
        Inspector::exiting(may_wait, checks);
        if !link_map::is_never_unloaded() && !process::holds_lock() {
            tls::with(process::reclaim);
            tls::stop();
            Inspector::unloading();
            log::close_log();
        }
    }

    fn before_fork() {
        if fork_gate::begin_fork(process::holds_lock() || Inspector::holds_lock()) {
            for_each_lock(|lock| lock.lock_reentrant());
            REDIRECTING.lock_reentrant();
            Inspector::before_fork();
        }
    }

    fn after_fork(in_child: bool) {
        if fork_gate::end_fork(in_child, || release_after_fork(in_child)) {
            general::catch_up();
        }
    }
}

fn release_after_fork(in_child: bool) {
    match in_child {
        true => sys::after_fork_in_child(),
        // A child derives its keys from the next generator. Using that one up gives the next child other keys.
        false => drop(Random::new()),
    }
    for_each_lock(|lock| lock.unlock_reentrant());
    if in_child && let Some(process) = process::get() {
        process.heaps.default.large.isolation.after_fork_in_child();
        tls::with(|thread| {
            process.forget_threads_but(thread);
            thread.inspect(|thread| thread.reset_in_child());
        });
    }
    REDIRECTING.unlock_reentrant();
    if in_child {
        identity::after_fork_in_child();
        log::after_fork_in_child();
    }
    Inspector::after_fork(in_child);
}
