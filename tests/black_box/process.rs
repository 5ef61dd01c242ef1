//! The process as a whole: trimming, core files, the roots, and `exit` at any moment.

use crate::support::*;

fn case(name: &str) -> Run {
    program(linked_fixture("process.c")).arg(name)
}

#[test]
fn trim_returns_addresses_and_memory() {
    if emulated() {
        return skip("the sizes are the emulator's");
    }
    for options in ["preset=fast", "preset=default"] {
        case("trim_returns_addresses").options(options).run().clean_or_skipped();
        let with_threads = case("trim_works_beside_idle_threads");
        with_threads.options(format!("{options},arenas=2")).run().clean_or_skipped();
    }
}

#[test]
fn without_guard_regions_every_guard_shows_in_the_maps() {
    assert_eq!(case("hidden_guards").options("guard_regions=off").run().number(), 0);
    crate::commit("heartbleed", 1000, "guard_regions=off").killed_by(libc::SIGSEGV);
}

#[test]
fn without_guard_regions_gcore_saves_the_whole_heap() {
    if !native() || !installed("gdb") {
        return;
    }
    let folder = scratch("gcore");
    let gdb = program("gdb").args(["-nx", "-batch", "-ex", "run", "-ex", "gcore core", "--args"]);
    let gdb = gdb.args([linked_fixture("process.c")]).arg("fill_then_trap").folder(&folder);
    if !gdb.options("guard_regions=off").run().stdout.contains("SIGTRAP") {
        return skip("gdb can't run a program here");
    }
    let core = std::fs::read(folder.join("core")).unwrap();
    let blocks = core.split(|&byte| byte != 0xc7).filter(|run| run.len() >= 1000);
    assert_eq!(blocks.count(), 2004);
}

#[test]
fn the_keys_are_read_only() {
    case("the_keys_are_read_only").options("check_copies=off").run().clean();
}

#[test]
fn exit_from_a_signal_handler_never_hangs() {
    let file = scratch("exit-from-a-handler").join("trace.%p");
    for options in ["", "check_at_exit=on", "trace=on"] {
        let run = case("exit_from_a_handler").arg(options);
        run.options(format!("{options},trace_file={file:?}")).run().clean();
    }
}
