//! Runs the specification's scripts under libFuzzer.
//!
//! Each script needs a fresh allocator, and so a new process. Forking libFuzzer with its tables
//! takes about as long as a script does, so a server that is forked before it has any does that.
//! The scripts' coverage comes back through shared memory.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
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

/// The way to the server, and the address of the shared copy of the counters.
static SERVER: OnceLock<(UnixStream, usize)> = OnceLock::new();

fn counters() -> (*mut u8, usize) {
    let start = &raw mut __start___sancov_cntrs;
    (start, (&raw mut __stop___sancov_cntrs).addr() - start.addr())
}

fn send(mut stream: &UnixStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&message.len().to_ne_bytes(), message].concat())
}

fn receive(mut stream: &UnixStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 8];
    stream.read_exact(&mut len)?;
    let mut message = vec![0; usize::from_ne_bytes(len)];
    stream.read_exact(&mut message).map(|()| message)
}

/// Starts the server. The process must have one thread.
pub fn start(with_misuse: bool) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: without `MAP_FIXED` the call replaces nothing.
    let shared = unsafe { libc::mmap(std::ptr::null_mut(), counters().1, access, flags, -1, 0) };
    assert_ne!(shared, libc::MAP_FAILED);
    // SAFETY: there is no other thread.
    match unsafe { libc::fork() } {
        -1 => panic!("fork failed"),
        0 => {
            drop(ours);
            let _ = serve(&theirs, shared.cast(), with_misuse);
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(0) }
        }
        _ => SERVER.set((ours, shared as usize)).unwrap(),
    }
}

/// Answers each input with a complaint, which is empty if all is well, until the fuzzer has gone.
fn serve(fuzzer: &UnixStream, shared: *mut u8, with_misuse: bool) -> io::Result<()> {
    let (own, len) = counters();
    loop {
        let input = receive(fuzzer)?;
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&input);
        let most_work = (hash % LONG_ONE_IN != 0).then_some(MOST_WORK);
        // SAFETY: the counters are `len` bytes long, and only this thread uses them.
        unsafe { own.write_bytes(0, len) };
        // SAFETY: so is the copy, and the other processes are waiting.
        let share = || unsafe { shared.copy_from(own, len) };
        let outcome = slimguard::testing::spec::run(&input, with_misuse, most_work, share);
        send(fuzzer, outcome.err().unwrap_or_default().as_bytes())?;
    }
}

/// Runs one input.
pub fn run_script(input: &[u8]) {
    let ((server, shared), (own, len)) = (SERVER.get().unwrap(), counters());
    send(server, input).unwrap();
    let complaint = receive(server).unwrap();
    assert!(complaint.is_empty(), "{}", String::from_utf8_lossy(&complaint));
    // SAFETY: both ranges are `len` bytes long, and the server is waiting.
    unsafe { own.copy_from(*shared as *const u8, len) };
}
