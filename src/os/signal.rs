//! The optional signal handlers.

use core::ffi::{c_int, c_void};

use super::context::Context;
use super::quiet;
use crate::sys::{SetOnce, keeping_errno};

type Work = fn(Option<Context>);
pub(crate) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// One of our handlers, and the action that it displaced.
struct Hook {
    state: SetOnce<(c_int, Work, libc::sigaction)>,
}

/// One for each option that names a signal. Each has its own handler, so they can share a signal.
static REQUESTS: [Hook; 3] = [const { Hook { state: SetOnce::new() } }; 3];
const REQUEST_HANDLERS: [Handler; 3] = [on_request::<0>, on_request::<1>, on_request::<2>];

fn current_action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are the default action, and the call only writes to it.
    unsafe {
        let mut action = core::mem::zeroed();
        libc::sigaction(signal, core::ptr::null(), &mut action);
        action
    }
}

impl Hook {
    fn install(&self, signal: c_int, work: Work, handler: Handler) {
        if !super::sandbox::allows(&[libc::SYS_rt_sigaction]) {
            return;
        }
        keeping_errno(|| {
            let previous = current_action(signal);
            if self.state.set((signal, work, previous)) {
                // The displaced handler is called from ours, so it keeps its mask and flags.
                let mut action = previous;
                action.sa_sigaction = handler as usize;
                action.sa_flags |= libc::SA_SIGINFO | libc::SA_RESTART;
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
pub(crate) unsafe fn chain(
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

/// Calls `work` in a handler of `signal`, and then the handler that was there before, if any.
/// Start-up calls this at most once for each of [`REQUESTS`].
pub(crate) fn watch_request(signal: c_int, work: Work) {
    let mut hooks = REQUESTS.iter().zip(REQUEST_HANDLERS);
    if let Some((hook, handler)) = hooks.find(|(hook, _)| hook.state.get().is_none()) {
        hook.install(signal, work, handler);
    }
}

/// Puts back what our handlers displaced, before this code is unloaded.
pub(crate) fn remove_handlers() {
    REQUESTS.iter().zip(REQUEST_HANDLERS).rev().for_each(|(hook, handler)| hook.remove(handler));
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

/// Runs `work` with every signal held back from this thread.
pub(crate) fn with_all_blocked(work: impl FnOnce()) {
    let old = quiet::change_mask(libc::SIG_SETMASK, u64::MAX);
    work();
    let _ = old.and_then(|old| quiet::change_mask(libc::SIG_SETMASK, old));
}

/// For each pending signal that `mask` would let in to a handler, whether that lets a system call restart.
///
/// libc hides its handler for `pthread_cancel`. That acts only on a thread which it finds in the call, or which gets `EINTR`.
#[allow(dead_code, reason = "only some processors have a use for it")]
pub(crate) fn handlers_due(mask: u64) -> impl Iterator<Item = bool> {
    const CANCEL: c_int = if cfg!(target_env = "musl") { 33 } else { 32 };
    let due = quiet::pending() & !mask;
    (1..=64).filter(move |signal| due >> (signal - 1) & 1 != 0).filter_map(|signal| {
        let action = current_action(signal);
        (signal == CANCEL || action.sa_sigaction > libc::SIG_IGN)
            .then_some(action.sa_flags & libc::SA_RESTART != 0)
    })
}
