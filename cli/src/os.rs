//! Starting and reaping a program, relaying signals to it, and asking the loader.

use std::ffi::{CStr, c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, io, mem, ptr, thread};

use anyhow::{Context, Result, bail};

/// How a process ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// Ends this process in the same way.
    pub fn leave(self) -> ! {
        match self {
            Self::Code(code) => std::process::exit(code),
            Self::Signal(signal) => {
                // SAFETY: none of these takes a pointer. Our core must not replace the program's.
                unsafe {
                    libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
                std::process::exit(128 + signal)
            }
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}

#[derive(Debug)]
pub struct CannotStart(String, io::Error);

impl CannotStart {
    /// The status that a shell would give.
    pub fn status(&self) -> i32 {
        if self.1.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for CannotStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", self.0, self.1)
    }
}

impl std::error::Error for CannotStart {}

/// Signals that we must not ignore, or that `std` ignores for us. The program gets each as we did.
static IGNORED_AT_START: [(c_int, AtomicBool); 2] =
    [(libc::SIGPIPE, AtomicBool::new(false)), (libc::SIGCHLD, AtomicBool::new(false))];

/// Runs before `std` changes what the program should inherit.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_STD: extern "C" fn() = {
    extern "C" fn before_std() {
        // SAFETY: the path is terminated, and zeros are a valid `sigaction`.
        unsafe {
            // `std` would fill a closed standard stream with a /dev/null that outlasts `exec`.
            for stream in 0..3 {
                if libc::fcntl(stream, libc::F_GETFD) < 0 {
                    libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
                }
            }
            for (signal, is_ignored) in &IGNORED_AT_START {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(*signal, ptr::null(), &mut action);
                is_ignored.store(action.sa_sigaction == libc::SIG_IGN, SeqCst);
            }
        }
    }
    before_std
};

/// The pid that signals are relayed to, or 0.
static CHILD: AtomicI32 = AtomicI32::new(0);
/// A bit for each signal that is yet to be relayed. The program can run before its pid is known.
static PENDING: AtomicU64 = AtomicU64::new(0);
/// The last signal that arrived, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

extern "C" fn relay(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    RECEIVED.store(signal, SeqCst);
    let child = CHILD.load(SeqCst);
    // SAFETY: the kernel passes a valid `info` under SA_SIGINFO, and `kill` is async-signal-safe.
    unsafe {
        let errno = *libc::__errno_location();
        // The terminal signals the whole group, so the program has those already, except for the
        // hang-up that only a session's leader gets. Nor is its own signal sent back to it.
        let from_terminal = (*info).si_code == libc::SI_KERNEL
            && signal != libc::SIGALRM
            && !(signal == libc::SIGHUP && libc::getsid(0) == libc::getpid());
        if !from_terminal && (child == 0 || (*info).si_pid() != child) {
            PENDING.fetch_or(1 << (signal - 1), SeqCst);
            relay_pending();
        }
        *libc::__errno_location() = errno;
    }
}

fn relay_pending() {
    let child @ 1.. = CHILD.load(SeqCst) else { return };
    let pending = PENDING.swap(0, SeqCst);
    for signal in (1..=64).filter(|signal| pending >> (signal - 1) & 1 != 0) {
        // SAFETY: no pointers; the pid is our child's, which is not yet reaped.
        unsafe { libc::kill(child, signal) };
    }
}

/// Catches signals from now on. Ignored ones stay ignored, so that the program inherits that.
pub fn catch_signals() {
    use libc::{SIGABRT, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    let standard = [SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];
    let rare = [libc::SIGPWR, libc::SIGURG].into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    for signal in rare.chain(standard) {
        // SAFETY: zeros are a valid `sigaction`, and `relay` has the signature SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = relay as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
    // SAFETY: no pointers. An inherited SIG_IGN would make the kernel discard exit statuses.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// The signal that asked us to stop, if the last one did.
pub fn interrupted() -> Option<i32> {
    let signal = RECEIVED.load(SeqCst);
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].contains(&signal).then_some(signal)
}

/// What a finished program used, with the descendants that it waited for.
pub struct Usage {
    pub exit: Exit,
    pub wall: Duration,
    pub cpu: Duration,
    /// The largest resident size of any one process, in bytes.
    pub peak: u64,
}

/// A running program. There is one at a time.
pub struct Child {
    pub pid: i32,
    pub started: Instant,
    done: Receiver<io::Result<Usage>>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        PENDING.store(0, SeqCst);
        catch_signals();
        // A hook also makes std use `fork`. After `vfork` the kernel would count our own resident
        // size towards the program's peak.
        // SAFETY: the hook makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                for (signal, _) in IGNORED_AT_START.iter().filter(|(_, was)| was.load(SeqCst)) {
                    libc::signal(*signal, libc::SIG_IGN);
                }
                Ok(())
            })
        };
        let started = Instant::now();
        let name = command.get_program().to_string_lossy().into_owned();
        let pid = command.spawn().map_err(|error| CannotStart(name, error))?.id() as i32;
        PENDING.fetch_or(interrupted().map_or(0, |signal| 1 << (signal - 1)), SeqCst);
        CHILD.store(pid, SeqCst);
        relay_pending();
        let (sender, done) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(reap(pid, started)))?;
        Ok(Self { pid, started, done })
    }

    /// Waits for the end, calling `tick` after each `interval`.
    pub fn wait(&self, interval: Duration, mut tick: impl FnMut()) -> Result<Usage> {
        loop {
            match self.done.recv_timeout(interval) {
                Ok(usage) => return usage.context("cannot wait for the program"),
                Err(RecvTimeoutError::Timeout) => tick(),
                Err(RecvTimeoutError::Disconnected) => bail!("lost track of the program"),
            }
        }
    }
}

/// Makes the program's descendants our children when their parents end.
pub fn adopt_orphans() {
    // SAFETY: it takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) };
}

/// Once the program has ended: reaps the orphans that have too, and says whether any still runs.
pub fn has_orphans() -> bool {
    // SAFETY: a null status is allowed.
    let reap_one = || unsafe { libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) };
    std::iter::repeat_with(reap_one).find(|&pid| pid <= 0) == Some(0)
}

/// Waits for `pid`, and meanwhile reaps any orphan that ends.
fn reap(pid: i32, started: Instant) -> io::Result<Usage> {
    let mut status = 0;
    // SAFETY: zeros are valid for both structs, and every pointer is to a live local.
    let usage = unsafe {
        let (mut info, mut usage) =
            (mem::zeroed::<libc::siginfo_t>(), mem::zeroed::<libc::rusage>());
        // Relaying stops while the pid is still a zombie's, before anyone else can be given it.
        loop {
            match libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOWAIT) {
                0 if info.si_pid() != pid => _ = libc::waitpid(info.si_pid(), ptr::null_mut(), 0),
                -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
        CHILD.store(0, SeqCst);
        if libc::wait4(pid, &mut status, 0, &mut usage) < 0 {
            return Err(io::Error::last_os_error());
        }
        usage
    };
    let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
    Ok(Usage {
        exit: if libc::WIFSIGNALED(status) {
            Exit::Signal(libc::WTERMSIG(status))
        } else {
            Exit::Code(libc::WEXITSTATUS(status))
        },
        wall: started.elapsed(),
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        peak: usage.ru_maxrss as u64 * 1024,
    })
}

/// The effective user and group.
pub fn identity() -> (u32, u32) {
    // SAFETY: neither call has a precondition.
    unsafe { (libc::geteuid(), libc::getegid()) }
}

/// The path of the module that this process's `malloc` resolves to.
pub fn malloc_provider() -> Vec<u8> {
    // SAFETY: the name is terminated, and on success `dli_fname` is a string the loader keeps.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let malloc = libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr());
        if libc::dladdr(malloc, &mut info) == 0 || info.dli_fname.is_null() {
            return Vec::new();
        }
        CStr::from_ptr(info.dli_fname).to_bytes().to_vec()
    }
}

/// Whether running the file grants capabilities.
pub fn has_capabilities(path: &std::path::Path) -> bool {
    std::ffi::CString::new(path.as_os_str().as_encoded_bytes()).is_ok_and(|path| {
        let name = c"security.capability";
        // SAFETY: both strings are terminated, and a size of 0 asks only for the length.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), ptr::null_mut(), 0) > 0 }
    })
}
