//! Programs that reach the allocator in less common ways: deep binding, glibc's second names, and
//! fork handlers that come before the first `malloc`.

use crate::support::*;
use std::path::PathBuf;

pub fn module(part: &str) -> PathBuf {
    fixture_with("loader.c", &["-shared", part])
}

fn has_glibc() -> bool {
    if musl() {
        skip("only glibc has this");
    }
    !musl()
}

#[test]
fn a_deeply_bound_module_shares_the_heap_and_keeps_its_other_symbols() {
    if !has_glibc() {
        return;
    }
    let with_archive = fixture_with("loader.c", &[static_library().to_str().unwrap()]);
    for binding in [libc::RTLD_NOW, libc::RTLD_LAZY] {
        let run = |host: Run, bug: u8| {
            host.arg("binds_deeply").args([module("-DPLUGIN")]).arg(binding).arg(bug).run()
        };
        run(preloaded(fixture("loader.c")), 0).clean();
        run(preloaded(fixture("loader.c")), 1).aborted_with("double free");
        run(program(&with_archive), 0).clean();
    }
}

#[test]
fn no_lookup_finds_glibc_s_heap() {
    if has_glibc() {
        for module in ["libc.so.6".into(), module("-DPLUGIN")] {
            preloaded(fixture("loader.c")).arg("uses_a_handle").args([module]).run().clean();
        }
        let host = preloaded(fixture("loader.c")).preload(module("-DPLUGIN"));
        host.arg("frees_through_a_later_library").run().clean();
    }
}

#[test]
fn a_deeply_bound_module_trades_cxx_objects() {
    let plugin = fixture_with("deepbind.cc", &["-shared", "-DPLUGIN"]);
    for options in PRESETS {
        preloaded(fixture("deepbind.cc")).args([&plugin]).options(options).run().clean();
    }
}

#[test]
fn dlopen_still_searches_the_callers_run_path() {
    let plugin = module("-DPLUGIN");
    let host = fixture_with("loader.c", &["-Wl,--enable-new-dtags,-rpath,$ORIGIN"]);
    preloaded(host).arg("opens_by_its_run_path").args(plugin.file_name()).run().clean();
}

#[test]
fn the_second_names_lead_to_the_same_heap() {
    if has_glibc() {
        let run = |bug: u8| preloaded(fixture("loader.c")).arg("uses_second_names").arg(bug).run();
        run(0).clean();
        run(1).aborted_with("double free");
        let wrapped = program(fixture("loader.c")).preload(module("-DWRAPPER")).preload(library());
        assert_eq!(wrapped.arg("is_wrapped").run().clean().stdout, "slimguard\n");
    }
}

#[test]
fn a_program_with_its_own_allocator_keeps_the_functions_that_are_built_on_it() {
    preloaded(fixture("own_malloc.c")).run().clean();
}

#[test]
fn a_program_with_its_own_allocator_is_told_that_it_is_not_served() {
    let outcome = preloaded(fixture("own_malloc.c")).options("verbose=on,leaks=on").run();
    outcome.succeeded().says("is not served").never_says("is in use").never_says("lost:");
    if has_glibc() {
        let wrapped = program(fixture("loader.c")).preload(module("-DWRAPPER")).preload(library());
        wrapped
            .arg("is_wrapped")
            .options("verbose=on")
            .run()
            .says("is in use")
            .never_says("not served");
    }
}

#[test]
fn a_fork_handler_from_before_the_first_malloc_may_wait_for_an_allocation() {
    // Constructors run in the reverse of this order.
    let host = preloaded(fixture("loader.c")).preload(module("-DEARLY"));
    host.arg("forks_under_an_early_handler").run().clean();
}

#[test]
fn such_a_handler_may_wait_in_a_rust_program_too() {
    if !has_glibc() {
        return;
    }
    program(rust_fixture("global")).preload(module("-DEARLY")).arg("early_handler").run().clean();
}

#[test]
fn a_static_program_can_fork_under_an_early_handler_and_open_a_module() {
    if !has_glibc()
        || !succeed(compiler("loader.c").arg("-print-file-name=libc.a")).starts_with('/')
    {
        return skip("there is no static glibc");
    }
    let early = fixture_with("loader.c", &["-c", "-DEARLY"]);
    let parts = [early, static_library()].map(|path| path.display().to_string());
    let host = fixture_with("loader.c", &["-static", &parts[0], &parts[1]]);
    program(&host).arg("forks_under_an_early_handler").run().clean();
    if !emulated() {
        program(&host).arg("opens_by_its_run_path").args([module("-DPLUGIN")]).run().clean();
    }
}
