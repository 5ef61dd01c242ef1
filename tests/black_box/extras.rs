//! glibc's own additions to the malloc family.

use crate::support::*;

cases!("extras.c" with crate::LEAN =>
    mallinfo_follows_the_heap,
    malloc_trim_returns_memory,
    mallopt_is_accepted,
);

/// Whether a number in `text` could be the 20,000,000 bytes that the fixture holds.
fn mentions_the_live_bytes(text: &str) -> bool {
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok());
    numbers.into_iter().any(|number: u64| (20_000_000..24_000_000).contains(&number))
}

#[test]
fn malloc_stats_describes_this_heap() {
    let outcome = preloaded(fixture("extras.c")).arg("malloc_stats_prints").run();
    if !outcome.skipped() {
        outcome.succeeded().check(mentions_the_live_bytes(&outcome.stderr), "the bytes in use");
    }
}

#[test]
fn malloc_info_describes_this_heap() {
    let outcome = preloaded(fixture("extras.c")).arg("malloc_info_prints").run();
    if !outcome.skipped() {
        let xml = outcome.clean().stdout.trim();
        outcome.check(xml.starts_with("<malloc version=") && xml.ends_with("</malloc>"), "XML");
        outcome.check(mentions_the_live_bytes(xml), "the bytes in use");
    }
}
