//! What diagnostics do with each thing that the allocator tells them.

use super::interpose::redirect::REDIRECTING;
use super::interpose::{lookup, operators};
use super::trace::recorder;
use super::{leaks, os, profile, report, requests, stack, startup, stats};
use crate::call::Call;
use crate::fault::{Fault, StackId};
use crate::heap::observer::{Inspector, Observer, Site};
use crate::heap::{Event, Handle, process};
use crate::options::{OnFault, Options};
use crate::sys::AnyLock;

impl Observer for Inspector {
    fn settle(base: &Options) -> Options {
        startup::for_process(*base)
    }

    fn started() {
        if startup::process().is_some_and(Options::explains_segv) {
            report::install_segv_handler(false);
        }
        requests::started();
        profile::hooks::started();
        recorder::remember_file();
        // Now, so that the file exists even if no call follows, and before any sandbox closes.
        if process::state(0).is_some_and(|heap| heap.mode().trace()) {
            recorder::start();
        }
    }

    fn configured(options: &Options) {
        if options.explain_segv {
            report::install_segv_handler(true);
        }
    }

    #[inline(always)]
    fn call_ended(call: Call) {
        os::signal::keep_segv(call);
        requests::answer_if_waiting();
    }

    fn fault(fault: &Fault, call: Call, heap_name: &str, on_fault: OnFault, stack_depth: u8) {
        report::raise(fault, call, heap_name, on_fault, stack_depth);
    }

    #[inline]
    fn stack(call: Call, depth: u8) -> StackId {
        stack::intern(call.caller, depth)
    }

    fn event(event: &Event) {
        recorder::record(event);
    }

    fn next_interval(mean: usize, random: u64) -> usize {
        profile::next_interval(mean, random)
    }

    fn sampled(event: &Event, mean: usize) {
        profile::sampled(event, mean);
    }

    fn sample_released(address: usize) {
        profile::released(address);
    }

    fn heap_cleared(heap: Handle) {
        profile::heap_cleared(heap);
    }

    fn libc_function(name: &str) -> Option<usize> {
        lookup::libc_definition(name)
    }

    fn may_be_private_operator(site: Site, is_array: bool) -> bool {
        let site = match site {
            Site::Now(call) => Some(call.caller).filter(|&caller| stack::is_return_address(caller)),
            Site::Recorded(id) => stack::frames(id).first().copied(),
        };
        operators::may_be_private(site, is_array)
    }

    fn holds_lock() -> bool {
        requests::holds_own_lock()
    }

    fn before_fork() {
        REDIRECTING.park();
        recorder::before_fork();
        profile::hooks::before_fork();
    }

    fn after_fork(in_child: bool) {
        REDIRECTING.unpark();
        if in_child {
            report::after_fork_in_child();
        }
        recorder::after_fork(in_child);
        profile::hooks::after_fork(in_child);
        if in_child {
            leaks::after_fork_in_child();
            requests::after_fork_in_child();
        }
    }

    #[inline(always)]
    fn exiting(checks: impl FnOnce(bool)) {
        stack::below_the_program(move |stack| {
            // Other threads may wait for a lock of ours while they hold one of a heap's.
            let may_wait = requests::holds_no_lock();
            checks(may_wait);
            recorder::finish();
            profile::hooks::exiting();
            stats::hooks::exiting(may_wait);
            leaks::report::at_exit(stack, may_wait);
        });
    }

    fn unloading() {
        report::before_unload();
    }
}
