//! What the unit tests share.

use core::ops::Range;
use core::ptr::NonNull;
use std::borrow::ToOwned;
use std::process::Command;
use std::string::String;

use crate::mode::Mode;
use crate::options::{Options, Preset};
use crate::sys::{self, Held, Large, Mapping, Random};

pub(crate) fn seeded(seed: u8) -> Random {
    Random::from_seed([seed; 32])
}

/// The mode of the default options.
pub(crate) fn usual_mode() -> Mode {
    Mode::new(&Options::new().with_preset(Preset::Default), false, sys::roots::has_aes())
}

/// Runs the body of the calling test in a process of its own, because it counts or changes
/// something that all threads share.
pub(crate) fn alone(body: impl FnOnce()) {
    const MARK: &str = "SLIMGUARD_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    // An emulator doesn't follow `exec`, so it has to be named again.
    let runner = std::env::var("SLIMGUARD_TEST_RUNNER").unwrap_or_default();
    let mut command = Command::new("env");
    command.args(runner.split_whitespace()).arg(std::env::current_exe().unwrap());
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(MARK, "1");
    let output = command.output().unwrap();
    let [text, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    std::eprint!("{errors}");
    assert!(output.status.success() && text.contains(" 1 passed"), "{}\n{text}", output.status);
}

/// Says why a test checks nothing here, in the line that `.ci/run` looks for.
pub(crate) fn skip(reason: &str) {
    use std::io::Write;
    let test = std::thread::current();
    writeln!(std::io::stderr(), "skipped {}: {reason}", test.name().unwrap()).unwrap();
}

/// Whether pages have 4 KiB, which a test that counts slabs assumes. If not, says that the test is skipped.
pub(crate) fn has_small_pages() -> bool {
    if sys::page_size() != 4096 {
        skip("needs pages of 4 KiB");
    }
    sys::page_size() == 4096
}

/// A large block's mapping, with `len` bytes of data.
pub(crate) fn mapping(len: usize) -> Mapping {
    let unguarded = Mapping::map(len + 2 * sys::page_size(), sys::Purpose::Any).unwrap();
    let start = unguarded.start() + sys::page_size();
    unguarded.enclose(start..start + len).unwrap()
}

/// A large block of `len` bytes that was freed, and its addresses.
pub(crate) fn held(len: usize) -> (Held, Range<usize>) {
    // This makes the index, if it is the first call.
    Random::new().unwrap();
    let mapping = mapping(len);
    let range = mapping.range();
    let block =
        Large::make_block(mapping, (0, len), crate::sys::large::Kind::Plain, (0, usual_mode()))
            .unwrap();
    (block.release(false, usize::MAX).0, range)
}

/// For tests in `heap`, which can't be unsafe. They use no block after they have given it back.
pub(crate) fn untrusted(address: usize) -> sys::Untrusted {
    // SAFETY: as above.
    unsafe { sys::Untrusted::new(address as *mut u8) }
}

/// Writes to a block or to its canary.
pub(crate) fn write_byte(address: usize, byte: u8) {
    // SAFETY: the test owns the slot.
    unsafe { (address as *mut u8).write_volatile(byte) }
}

pub(crate) fn read_byte(address: usize) -> u8 {
    // SAFETY: a test reads only what it has been given.
    unsafe { (address as *const u8).read_volatile() }
}

/// Whether anything is mapped at `page`, accessible or not.
pub(crate) fn is_mapped(page: usize) -> bool {
    // SAFETY: this only looks the page up.
    unsafe { libc::msync(page as *mut _, 1, libc::MS_ASYNC) == 0 }
}

/// Whether the page at `page` is in memory.
pub(crate) fn is_resident(page: usize) -> bool {
    let mut state = 0;
    // SAFETY: this looks one page up, and writes one byte.
    unsafe { libc::mincore(page as *mut _, 1, &mut state) == 0 && state & 1 == 1 }
}

/// Whole pages between two inaccessible ones, so that even a read beyond them ends the test.
pub(crate) struct GuardedPages {
    start: NonNull<u8>,
    pub(crate) len: usize,
}

impl GuardedPages {
    pub(crate) fn new(least: usize) -> Self {
        let len = least.next_multiple_of(sys::page_size());
        Self { start: sys::map_metadata(len).unwrap(), len }
    }

    pub(crate) fn start(&self) -> usize {
        self.start.as_ptr() as usize
    }

    /// The bytes at an address within it.
    pub(crate) fn at(&mut self, address: usize, len: usize) -> &mut [u8] {
        let offset = address - self.start();
        // SAFETY: the pages are mapped, and borrowed with `self`.
        let all = unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) };
        &mut all[offset..offset + len]
    }

    /// The addresses at which `len` bytes touch the first guard page, and the second.
    pub(crate) fn ends(&self, len: usize) -> [usize; 2] {
        [self.start(), self.start() + self.len - len]
    }
}

impl Drop for GuardedPages {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it, and no borrow outlives `self`.
        unsafe { sys::unmap_metadata(self.start, self.len) }
    }
}
