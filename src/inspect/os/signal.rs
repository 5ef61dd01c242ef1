//! The optional signal handlers, and the end of the process.

use core::ffi::{c_int, c_void};

use super::context::Context;
use crate::sync::{AtomicU32, Relaxed};
use crate::sys::{SetOnce, keeping_errno, process, syscall};

/// Well above the number of allocator calls that Rust's `std` makes before `main`.
const START_UP_CHECKS: u32 = 32;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Is given the address of a segmentation fault, and the registers of the code that made it.
pub(crate) type Explain = fn(usize, Registers);

/// As much of a function's state as it takes to find its caller.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(dead_code))]
pub(crate) struct Registers {
    pub(crate) pc: usize,
    pub(crate) sp: usize,
    pub(crate) fp: usize,
    /// The link register where there is one and its value is known, or zero.
    pub(crate) link: usize,
}

/// One of our handlers, and the action that it displaced.
struct Hook<F> {
    state: SetOnce<(c_int, F, libc::sigaction)>,
}

static SEGV: Hook<Explain> = Hook { state: SetOnce::new() };
/// Goes in front of a handler that displaced [`SEGV`] at start-up: see [`keep_segv`].
static SEGV_AGAIN: Hook<Explain> = Hook { state: SetOnce::new() };
static CHECKS_LEFT: AtomicU32 = AtomicU32::new(0);
/// One for each option that names a signal. Each has its own handler, so they can share a signal.
static REQUESTS: [Hook<fn(Option<Context>)>; 3] = [const { Hook { state: SetOnce::new() } }; 3];
const REQUEST_HANDLERS: [Handler; 3] = [on_request::<0>, on_request::<1>, on_request::<2>];

fn current_action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are the default action, and the call only writes to it.
    unsafe {
        let mut action = core::mem::zeroed();
        libc::sigaction(signal, core::ptr::null(), &mut action);
        action
    }
}

impl<F: Copy> Hook<F> {
    fn install(&self, signal: c_int, work: F, handler: Handler, flags: c_int) {
        if !super::sandbox::allows(&[libc::SYS_rt_sigaction]) {
            return;
        }
        keeping_errno(|| {
            let previous = current_action(signal);
            if self.state.set((signal, work, previous)) {
                // The displaced handler is called from ours, so it keeps its mask and flags.
                let mut action = previous;
                action.sa_sigaction = handler as usize;
                action.sa_flags |= libc::SA_SIGINFO | flags;
                // SAFETY: the handler has the signature that `SA_SIGINFO` asks for.
                unsafe { libc::sigaction(signal, &action, core::ptr::null_mut()) };
            }
        });
    }

    fn remove(&self, handler: Handler) {
        if let Some((signal, _, previous)) = self.state.get()
            && current_action(*signal).sa_sigaction == handler as usize
        {
            // SAFETY: this action was in force before ours.
            unsafe { libc::sigaction(*signal, previous, core::ptr::null_mut()) };
        }
    }
}

/// Calls the handler of `action`, and returns whether it has one.
///
/// # Safety
/// The other arguments are those that the kernel gave to a handler of the action's signal.
unsafe fn chain(
    action: &libc::sigaction,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) -> bool {
    let address = action.sa_sigaction;
    if address == libc::SIG_DFL || address == libc::SIG_IGN {
        return false;
    }
    // SAFETY: the flag tells which signature the program's handler has.
    unsafe {
        if action.sa_flags & libc::SA_SIGINFO != 0 {
            core::mem::transmute::<usize, Handler>(address)(signal, info, context);
        } else {
            core::mem::transmute::<usize, extern "C" fn(c_int)>(address)(signal);
        }
    }
    true
}

/// Calls `explain` for each segmentation fault, and then does whatever would have happened without
/// it. Only the first call has an effect.
pub(crate) fn watch_segv(explain: Explain) {
    if SEGV.state.get().is_none() && process::is_in_executable() {
        CHECKS_LEFT.store(START_UP_CHECKS, Relaxed);
    }
    SEGV.install(libc::SIGSEGV, explain, on_segv, libc::SA_ONSTACK);
}

/// To be called on slow paths, which all early calls take. Rust's `std` finds `SIGSEGV` unhandled,
/// makes the process's first allocation, and then installs its own handler over ours.
#[inline(always)]
pub(crate) fn keep_segv() {
    if CHECKS_LEFT.load(Relaxed) != 0 {
        check_segv();
    }
}

#[cold]
fn check_segv() {
    let _ = CHECKS_LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    let Some(&(signal, explain, _)) = SEGV.state.get() else { return };
    if keeping_errno(|| current_action(signal)).sa_sigaction != on_segv as Handler as usize {
        CHECKS_LEFT.store(0, Relaxed);
        SEGV_AGAIN.install(signal, explain, on_segv_again, libc::SA_ONSTACK);
    }
}

/// Calls `work` in a handler of `signal`, and then the handler that was there before, if any.
/// Start-up calls this at most once for each of [`REQUESTS`].
pub(crate) fn watch_request(signal: c_int, work: fn(Option<Context>)) {
    let mut hooks = REQUESTS.iter().zip(REQUEST_HANDLERS);
    if let Some((hook, handler)) = hooks.find(|(hook, _)| hook.state.get().is_none()) {
        hook.install(signal, work, handler, libc::SA_RESTART);
    }
}

/// Puts back what our handlers displaced, before this code is unloaded.
pub(crate) fn remove_handlers() {
    SEGV.remove(on_segv);
    REQUESTS.iter().zip(REQUEST_HANDLERS).rev().for_each(|(hook, handler)| hook.remove(handler));
}

extern "C" fn on_segv(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some((_, explain, previous)) = SEGV.state.get() else { return };
    // The displacing handler may chain to this one, after the other has explained the fault.
    let explain = SEGV_AGAIN.state.get().is_none().then_some(*explain);
    // SAFETY: these are the kernel's arguments.
    unsafe { pass_on_segv(explain, previous, signal, info, context) }
}

extern "C" fn on_segv_again(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some((_, explain, previous)) = SEGV_AGAIN.state.get() else { return };
    // SAFETY: these are the kernel's arguments.
    unsafe { pass_on_segv(Some(*explain), previous, signal, info, context) }
}

/// # Safety
/// As for [`chain`], except that a handler that chains to ours may pass null pointers.
unsafe fn pass_on_segv(
    explain: Option<Explain>,
    previous: &libc::sigaction,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        let fault = info.as_ref().filter(|info| info.si_code > 0);
        if let Some((fault, explain)) = fault.zip(explain) {
            keeping_errno(|| explain(fault.si_addr() as usize, interrupted(context)));
        }
        if chain(previous, signal, info, context) {
            return;
        }
        if fault.is_some() || previous.sa_sigaction == libc::SIG_DFL {
            // A fault happens again on return, so the core dump shows the faulty instruction.
            libc::signal(signal, libc::SIG_DFL);
            if fault.is_none() {
                libc::raise(signal);
            }
        }
    }
}

extern "C" fn on_request<const HOOK: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let Some((_, work, previous)) = REQUESTS[HOOK].state.get() else { return };
    // SAFETY: `work` is done with the context before this handler returns.
    keeping_errno(|| work(unsafe { Context::new(context) }));
    // SAFETY: these are the kernel's arguments.
    unsafe { chain(previous, signal, info, context) };
}

/// The registers of the interrupted code, or zeros if they are not known.
///
/// # Safety
/// `context` is null or a handler's third argument.
unsafe fn interrupted(context: *mut c_void) -> Registers {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the caller vouches for it.
    if let Some(context) = unsafe { context.cast::<libc::ucontext_t>().as_ref() } {
        let saved = &context.uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        let [pc, sp, fp, link] = {
            let get = |register: c_int| saved.gregs[register as usize] as usize;
            [get(libc::REG_RIP), get(libc::REG_RSP), get(libc::REG_RBP), 0]
        };
        #[cfg(target_arch = "aarch64")]
        let [pc, sp, fp, link] =
            [saved.pc, saved.sp, saved.regs[29], saved.regs[30]].map(|value| value as usize);
        return Registers { pc, sp, fp, link };
    }
    let _ = context;
    Registers::default()
}

/// Runs `work` with every signal held back from this thread.
pub(crate) fn with_all_blocked(work: impl FnOnce()) {
    let set_mask = |mask: u64| {
        let mut old = 0u64;
        let (to, from) = (&raw const mask as usize, &raw mut old as usize);
        let arguments = [libc::SIG_SETMASK as usize, to, from, size_of::<u64>(), 0, 0];
        // SAFETY: both masks are as long as the call is told.
        unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) }.map(|_| old)
    };
    let old = set_mask(u64::MAX);
    work();
    let _ = old.and_then(set_mask);
}

/// Ends the process with `SIGABRT`, even if the signal is blocked, ignored or handled.
pub(crate) fn abort() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}
