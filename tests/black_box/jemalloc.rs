//! A program that links jemalloc, and calls its extensions.

use crate::support::*;

fn case(name: &str) -> Run {
    let jemalloc = fixture_with("jemalloc.c", &["-shared", "-DLIBRARY"]);
    preloaded(fixture("jemalloc.c")).preload(jemalloc).arg(name)
}

#[test]
fn they_share_the_heap_with_malloc() {
    for options in PRESETS.into_iter().chain(["preset=debug"]) {
        case("share_the_heap").options(options).run().clean();
    }
}

#[test]
fn their_blocks_are_checked() {
    case("overflow").arg(0).run().clean();
    case("overflow").arg(1).run().aborted_with("overflow");
}

#[test]
fn they_work_behind_a_wrapper_of_malloc() {
    if !musl() {
        let wrapped = program(fixture("jemalloc.c")).preload(crate::loader::module("-DWRAPPER"));
        wrapped.preload(library()).arg("share_the_heap").run().clean();
    }
}
