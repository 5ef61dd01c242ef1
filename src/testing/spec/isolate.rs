//! A fresh allocator for each case: a child of a process that never uses it. No list of the
//! allocator's statics has to be kept, and a crash or a deadlock is a result like any other.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::io::Write;
use std::string::{String, ToString};
use std::sync::OnceLock;

/// A child that takes this long is taken to be stuck.
const PATIENCE_SECONDS: u32 = 600;
const TEXT: usize = 4000;

/// What a process shares with all its descendants.
#[repr(C)]
pub(super) struct Shared {
    /// The step that is running, or a count of them.
    pub(super) step: AtomicUsize,
    complaint: core::cell::UnsafeCell<[u8; TEXT]>,
}

pub(super) fn shared() -> &'static Shared {
    static ADDRESS: OnceLock<usize> = OnceLock::new();
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, zeroed, long enough, and never unmapped.
    unsafe {
        let map = || libc::mmap(core::ptr::null_mut(), size_of::<Shared>(), access, flags, -1, 0);
        let address = *ADDRESS.get_or_init(|| map() as usize);
        assert_ne!(address, libc::MAP_FAILED as usize);
        &*(address as *const Shared)
    }
}

fn complaint() -> &'static mut [u8] {
    // SAFETY: each process waits while its child runs, and callers keep no slice.
    unsafe { &mut *shared().complaint.get() }
}

/// Adds to the complaint, as far as there is room.
pub(super) fn complain(text: &str) {
    let end = complaint().iter().position(|&byte| byte == 0).unwrap_or(TEXT);
    let _ = writeln!(&mut complaint()[end..], "{text}");
}

pub(super) fn exit(code: i32) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(code) }
}

/// The child's exit code, or 1 with a complaint if a signal ended it.
pub(super) fn wait_for(child: libc::pid_t) -> i32 {
    assert!(child > 0, "fork failed");
    let mut status = 0;
    // SAFETY: `status` is writable.
    while unsafe { libc::waitpid(child, &mut status, 0) } != child {
        assert_eq!(std::io::Error::last_os_error().kind(), std::io::ErrorKind::Interrupted);
    }
    if libc::WIFEXITED(status) {
        return libc::WEXITSTATUS(status);
    }
    complain(&std::format!("the process died of signal {}", libc::WTERMSIG(status)));
    1
}

/// Forks, and has the child die with its parent or when it is stuck. With `is_seen`, the fork
/// handlers run; without, the allocator can't tell, and the process must have one thread.
pub(super) fn fork(is_seen: bool) -> libc::pid_t {
    // SAFETY: no other thread is running code of this crate, and glibc's `fork` keeps `malloc` usable.
    unsafe {
        let clone = || {
            libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0usize, 0usize, 0usize, 0usize)
        };
        let child = if is_seen { libc::fork() } else { clone() as libc::pid_t };
        if child == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize);
            libc::alarm(PATIENCE_SECONDS);
        }
        child
    }
}

/// Runs `work` in a child, and says why if it panics or dies.
pub(super) fn in_child(work: impl FnOnce()) -> Result<(), String> {
    complaint().fill(0);
    shared().step.store(0, Relaxed);
    let child = fork(true);
    if child == 0 {
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGALRM] {
            // SAFETY: this only takes a fuzzer's handlers away.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        std::panic::set_hook(std::boxed::Box::new(|panic| {
            complain(&panic.to_string());
            exit(1);
        }));
        work();
        exit(0);
    }
    if wait_for(child) == 0 {
        return Ok(());
    }
    let (text, step) = (String::from_utf8_lossy(complaint()), shared().step.load(Relaxed));
    Err(std::format!("at step {step}: {}", text.trim_end_matches('\0')))
}

/// A number from the environment, for a longer run.
#[cfg(test)]
pub(super) fn setting(name: &str, default: usize) -> usize {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}
