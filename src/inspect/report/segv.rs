//! The handler of `SIGSEGV`, which stays in front of whatever handlers the program installs.
//!
//! Each action that we displace gets a handler of its own, which passes the signal on to it. So a
//! program that saves one of ours, to call or to restore it later, gets what it would have had.
//!
//! The shared library exports the functions that install a handler, and so sees each new one. An executable
//! that has this code in it looks for one after calls of the allocator.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::call::Call;
use crate::loader::{link_map, lookup};
use crate::os::context::Context;
use crate::os::sandbox;
use crate::os::signal::{Handler, chain};
use crate::sys::{SetOnce, keeping_errno};

/// Well above the number of allocator calls that Rust's `std` makes before `main`.
const START_UP_CHECKS: u32 = 32;
const FOR_EVER: u32 = u32::MAX;

/// Is given the address of a segmentation fault, and the state of the code that made it. It returns whether
/// the access can now be made.
type Watcher = fn(usize, Context) -> bool;

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

macro_rules! handlers {
    ($($index:literal)*) => { [$(on_segv::<$index>),*] };
}
const HANDLERS: [Handler; 12] = handlers!(0 1 2 3 4 5 6 7 8 9 10 11);
static DISPLACED: [SetOnce<libc::sigaction>; HANDLERS.len()] =
    [const { SetOnce::new() }; HANDLERS.len()];
/// With libc's own `sigaction`, which ours would come back from.
static WATCHER: SetOnce<(Watcher, Sigaction)> = SetOnce::new();
static CHECKS_LEFT: AtomicU32 = AtomicU32::new(0);

/// Rust's `std` reports a stack overflow only if it finds no handler before `main`. It allocates just after
/// it has looked, so ours waits for the first call that is Rust's and not our own.
static HELD_BACK: AtomicU8 = AtomicU8::new(0);
const FOR_ANY_CALL: u8 = 1;
const FOR_RUST: u8 = 2;

/// Sets the action if one is given, and returns the one before.
fn swap_action(new: Option<&libc::sigaction>) -> libc::sigaction {
    let new = new.map_or(core::ptr::null(), core::ptr::from_ref);
    // SAFETY: zeros are the default action, and a new one is ours or was in force before.
    keeping_errno(|| unsafe {
        let mut old = core::mem::zeroed();
        WATCHER.get().map(|(_, sigaction)| sigaction(libc::SIGSEGV, new, &mut old));
        old
    })
}

/// If `handler` is one of ours, the action that it stands for.
pub fn displaced_by(handler: usize) -> Option<&'static libc::sigaction> {
    DISPLACED.get(HANDLERS.iter().position(|&ours| ours as usize == handler)?)?.get()
}

fn are_same(a: &libc::sigaction, b: &libc::sigaction) -> bool {
    // SAFETY: a set of signals starts with a word, which is all that the kernel fills in.
    let mask = |action: &libc::sigaction| unsafe { *(&raw const action.sa_mask).cast::<u64>() };
    (a.sa_sigaction, a.sa_flags, mask(a)) == (b.sa_sigaction, b.sa_flags, mask(b))
}

/// Displaces the current action if the signal is watched, unless it is ours or we have run out of handlers.
pub fn install_in_front() {
    if !is_watched() || HELD_BACK.load(Relaxed) != 0 {
        return;
    }
    let mut action = swap_action(None);
    let takes = |place: &SetOnce<_>| {
        place.set(action) || place.get().is_some_and(|known| are_same(known, &action))
    };
    // An ignored signal stays so over `exec`, which a handler would change.
    if action.sa_sigaction != libc::SIG_IGN
        && displaced_by(action.sa_sigaction).is_none()
        && let Some((_, handler)) = DISPLACED.iter().zip(HANDLERS).find(|(place, _)| takes(place))
    {
        // The program's handler is called from ours, so it keeps its mask, flags and stack.
        let has_handler = action.sa_sigaction > libc::SIG_IGN;
        action.sa_flags |= libc::SA_SIGINFO | if has_handler { 0 } else { libc::SA_ONSTACK };
        action.sa_sigaction = handler as usize;
        swap_action(Some(&action));
        if has_handler && CHECKS_LEFT.load(Relaxed) != FOR_EVER {
            CHECKS_LEFT.store(0, Relaxed);
        }
    }
}

/// Calls `watcher` for each segmentation fault, and then does whatever would have happened without
/// it. Only the first call has an effect.
///
/// Looking for new handlers takes a system call, which a sandbox may not expect. So unless this
/// `is_asked_for`, only that of Rust's `std` is looked for.
pub(crate) fn watch_segv(watcher: Watcher, is_asked_for: bool) {
    if is_watched() || !sandbox::allows(&[libc::SYS_rt_sigaction]) {
        return;
    }
    // SAFETY: it is the address of that function.
    let in_libc = |address| unsafe { core::mem::transmute::<usize, Sigaction>(address) };
    if WATCHER.set((watcher, lookup::libc_definition("sigaction").map_or(libc::sigaction, in_libc)))
    {
        let for_std = if HELD_BACK.load(Relaxed) == 0 { 0 } else { START_UP_CHECKS };
        let checks = if is_asked_for { FOR_EVER } else { for_std };
        CHECKS_LEFT.store(if link_map::is_in_executable() { checks } else { 0 }, Relaxed);
        install_in_front();
    }
}

fn is_watched() -> bool {
    WATCHER.get().is_some()
}

/// Runs calls of our own that come before a Rust program's `main`.
#[allow(dead_code, reason = "the C library has none")]
pub(crate) fn before_main(calls: impl FnOnce()) {
    let hold =
        |until| HELD_BACK.store(if link_map::is_in_executable() { until } else { 0 }, Relaxed);
    hold(FOR_ANY_CALL);
    calls();
    hold(FOR_RUST);
}

/// To be called on slow paths. It notices a handler that the program has installed since.
#[inline(always)]
pub(crate) fn look_for_new_handler(call: Call) {
    if CHECKS_LEFT.load(Relaxed) != 0 {
        check(call);
    }
}

#[cold]
fn check(call: Call) {
    match HELD_BACK.load(Relaxed) {
        FOR_RUST if call.function.is_rusts() => HELD_BACK.store(0, Relaxed),
        0 => {}
        _ => return,
    }
    let count_down = |left: u32| left.checked_sub(1).filter(|_| left <= START_UP_CHECKS);
    let _ = CHECKS_LEFT.fetch_update(Relaxed, Relaxed, count_down);
    if sandbox::allows(&[libc::SYS_rt_sigaction]) {
        install_in_front();
    }
}

pub(super) fn remove() {
    if is_watched()
        && let Some(action) = displaced_by(swap_action(None).sa_sigaction)
    {
        swap_action(Some(action));
    }
}

extern "C" fn on_segv<const INDEX: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: these are the kernel's arguments.
    unsafe { pass_on(&DISPLACED[INDEX], signal, info, context) }
}

/// # Safety
/// As for [`chain`], except that a handler that chains to ours may pass null pointers.
#[inline(never)]
unsafe fn pass_on(
    displaced: &SetOnce<libc::sigaction>,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let Some((displaced, (watcher, _))) = displaced.get().zip(WATCHER.get()) else { return };
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        let fault = info.as_ref().filter(|info| info.si_code > 0);
        if let Some((fault, context)) = fault.zip(Context::new(context))
            && keeping_errno(|| watcher(fault.si_addr() as usize, context))
        {
            return;
        }
        if chain(displaced, signal, info, context) {
            return;
        }
        if fault.is_some() || displaced.sa_sigaction == libc::SIG_DFL {
            // A fault happens again on return, so the core dump shows the faulty instruction.
            CHECKS_LEFT.store(0, Relaxed);
            swap_action(Some(&core::mem::zeroed()));
            if fault.is_none() {
                libc::raise(signal);
            }
        }
    }
}
