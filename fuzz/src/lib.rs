//! Runs the specification's scripts under libFuzzer.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;

/// Most scripts are cut short, so that many are tried. An input's hash decides which ones are not:
/// a choice that mutation kept would soon be made by the whole corpus.
const MOST_WORK: usize = 400;
const LONG_ONE_IN: u64 = 128;

unsafe extern "C" {
    /// The linker's bounds of the section that holds the coverage counters.
    static mut __start___sancov_cntrs: u8;
    static mut __stop___sancov_cntrs: u8;
}

/// Runs one input. It runs in a child, which has a fresh allocator, so the child's coverage is
/// copied back through shared memory.
pub fn run_script(input: &[u8], with_misuse: bool) {
    static SHARED: OnceLock<usize> = OnceLock::new();
    let counters = &raw mut __start___sancov_cntrs;
    let len = (&raw mut __stop___sancov_cntrs).addr() - counters.addr();
    let shared = *SHARED.get_or_init(|| {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        // SAFETY: without `MAP_FIXED` the call replaces nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        start as usize
    }) as *mut u8;
    // SAFETY: both ranges are `len` bytes long, and only this thread uses them.
    let copy = |from: *mut u8, to: *mut u8| unsafe { to.copy_from(from, len) };
    let is_long = BuildHasherDefault::<DefaultHasher>::default().hash_one(input) % LONG_ONE_IN == 0;
    let most_work = (!is_long).then_some(MOST_WORK);
    if let Err(complaint) =
        slimguard::spec::run(input, with_misuse, most_work, || copy(counters, shared))
    {
        panic!("{complaint}");
    }
    copy(shared, counters);
}
