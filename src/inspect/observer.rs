//! What diagnostics do with each thing that the allocator tells them.

use super::report::segv;
use super::trace::recorder;
use super::{leaks, profile, remote, report, requests, stack, stats, view};
use crate::call::Call;
use crate::fault::{Fault, StackId};
use crate::heap::observer::{Event, Handle, Inspector, Observer};
use crate::options::{OnFault, Options};
use crate::startup;

impl Observer for Inspector {
    fn starting() {
        stack::start();
    }

    fn started() {
        if startup::process().is_some_and(Options::explains_segv) {
            report::install_segv_handler(false);
        }
        requests::started();
        profile::hooks::started();
        remote::started();
        recorder::remember_file();
        // Now, so that the file exists even if no call follows, and before any sandbox closes.
        if view::options(0).is_some_and(|options| options.trace) {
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
        segv::look_for_new_handler(call);
        requests::answer_if_waiting();
    }

    fn second_passed() {
        remote::answer();
    }

    fn fault(fault: &Fault, call: Call, heap_name: &str, on_fault: OnFault, stack_depth: u8) {
        report::write(fault, call, heap_name, on_fault, stack_depth);
    }

    #[inline]
    fn stack(call: Call, depth: u8) -> StackId {
        stack::intern(call.caller, depth)
    }

    fn innermost_frame(id: StackId) -> Option<usize> {
        stack::frames(id).first().copied()
    }

    fn event(event: &Event) {
        recorder::record(event);
    }

    fn next_interval(mean: usize, random: u64) -> usize {
        profile::next_interval(mean, random)
    }

    fn sampled(event: &Event, mean: usize, is_own: bool) {
        if is_own {
            profile::sampled(event, mean);
        }
        profile::stream::sampled(event, mean);
    }

    fn sample_released(address: usize) {
        profile::released(address);
    }

    fn heap_cleared(heap: Handle) {
        profile::heap_cleared(heap);
    }

    fn holds_lock() -> bool {
        requests::holds_own_lock()
    }

    fn before_fork() {
        recorder::before_fork();
        profile::hooks::before_fork();
    }

    fn after_fork(in_child: bool) {
        if in_child {
            report::after_fork_in_child();
        }
        recorder::after_fork(in_child);
        profile::hooks::after_fork(in_child);
        if in_child {
            leaks::after_fork_in_child();
            requests::after_fork_in_child();
            remote::after_fork_in_child();
        }
    }

    #[inline(always)]
    fn exiting(may_wait: bool, checks: impl FnOnce()) {
        stack::below_the_program(move |stack| {
            checks();
            recorder::finish();
            profile::hooks::exiting();
            stats::hooks::exiting(may_wait);
            leaks::report::at_exit(stack, may_wait);
        });
    }

    fn unloading() {
        report::before_unload();
        remote::before_unload();
    }
}
