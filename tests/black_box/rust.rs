//! The crate as a program's global allocator.

use crate::support::*;

fn run(case: &str, size: usize, bug: u8, options: &str) -> Outcome {
    program(rust_fixture("global")).arg(case).arg(size).arg(bug).options(options).run()
}

#[test]
fn correct_programs_work() {
    for options in PRESETS {
        for case in ["threads", "layouts"] {
            run(case, 0, 0, options).clean();
        }
    }
}

#[test]
fn misuse_is_reported_in_every_preset() {
    for (case, kind) in [
        ("overflow", "overflow"),
        ("overflow_then_grow", "overflow"),
        ("underflow", "underflow"),
        ("double_drop", "double free"),
        ("free_of_static", "invalid free"),
        ("free_of_interior", "invalid free"),
        ("grow_after_free", "invalid realloc"),
        ("wrong_layout", "wrong size"),
        ("grow_with_wrong_layout", "wrong size"),
    ] {
        for options in PRESETS {
            for size in [3, 32, 5000, 200_001] {
                run(case, size, 0, options).clean();
                run(case, size, 1, options).aborted_with(kind);
            }
        }
    }
}

#[test]
fn a_report_names_the_executable() {
    let frame = format!("#0 {}+0x", rust_fixture("global").display());
    run("double_drop", 32, 1, "").aborted_with("double free").says(&frame);
}

#[test]
fn use_after_free_is_stopped() {
    for options in ["preset=fast", "preset=default", "preset=strict"] {
        for size in [3, 32, 5000] {
            run("write_after_free", size, 0, options).clean();
            run("write_after_free", size, 1, options).aborted_with("write after free");
        }
    }
    for options in PRESETS {
        run("write_after_free", 200_001, 0, options).clean();
        run("write_after_free", 200_001, 1, options).killed_by(libc::SIGSEGV);
    }
}

/// `std` installs a handler of its own just after the first allocation.
#[test]
fn explain_segv_works_beside_the_handler_of_std() {
    for (size, options) in
        [(32, "preset=debug"), (200_001, "explain_segv=on"), (200_001, "on_fault=report")]
    {
        run("write_after_free", size, 1, options)
            .killed_by(libc::SIGSEGV)
            .reported("use after free");
    }
    let outcome = run("own_handler", 200_001, 1, "explain_segv=on");
    outcome.reported("use after free").says("`slimguard symbolize`");
    outcome.check(outcome.status.code() == Some(9), "the status of the program's handler");
    if !emulated() {
        for options in ["explain_segv=on", "on_fault=report"] {
            let outcome = run("stack_overflow", 0, 0, options);
            outcome.says("has overflowed its stack").never_says("slimguard:");
        }
    }
}

/// The fixture is built with LTO, where a store just before a free looks dead.
#[test]
fn the_wipe_survives_lto() {
    assert_eq!(run("secret_bytes_left", 100, 0, "").number(), 100);
    assert_eq!(run("secret_bytes_left", 100, 1, "").number(), 0);
}

#[test]
fn a_callback_and_the_count_see_faults() {
    assert_eq!(run("callback", 24, 0, "on_fault=report").clean().stdout, "0 0\n");
    let outcome = run("callback", 24, 1, "on_fault=report");
    assert_eq!(outcome.succeeded().reported("double free").stdout, "1 1\n");
}

/// The fixture sets `on_fault=report` with the `const` builder, and refuses the variable.
#[test]
fn a_no_std_program_works_and_can_refuse_the_variable() {
    let outcome = program(rust_fixture("bare")).options("on_fault=abort,verbose=on").run();
    assert_eq!(outcome.succeeded().reported("double free").stdout, "499500\n");
}

#[test]
fn a_named_heap_that_comes_first_leaves_the_global_options_in_force() {
    let run = program(rust_fixture("bare")).arg("named_heap_first");
    let log = scratch("named-heap-first").join("log");
    let outcome = run.options(format!("on_fault=abort,verbose=on,log={log:?}")).run();
    assert_eq!(outcome.succeeded().reported("double free").stdout, "499500\n");
    outcome.never_says("is in use").check(!log.exists(), "the variable to go unread");
}

#[test]
fn a_library_can_be_loaded_and_unloaded() {
    let plugin = rust_fixture("plugin");
    for host in [program(fixture("life.c")), preloaded(fixture("life.c"))] {
        // An emulator's resident size grows with the code that it has translated.
        let checks_growth = u8::from(!emulated());
        host.arg("load_and_unload").args([&plugin]).arg(checks_growth).run().clean();
    }
}
