//! Which part of the stack is still the program's during `exit`.
//!
//! The frames of libc and of the destructors lie where the program's finished calls were, and their
//! gaps keep those calls' values.

use super::{KnownModule, unwind};
use crate::inspect::os::threads::{Saved, Thread};

/// `exit` only calls a function that runs the handlers.
const EXIT_BYTES: usize = 48;
/// On x86-64, glibc's function that runs the handlers starts by pushing all six registers that a
/// call preserves. Elsewhere they can be in any later frame.
const PUSHED_BYTES: Option<usize> =
    if cfg!(all(target_arch = "x86_64", target_env = "gnu")) { Some(48) } else { None };
/// The frames that are left once `main` has returned: two of libc's, and `_start`.
const START_UP_FRAMES: usize = 3;

/// This thread as it was when it called `exit`, if it did and that can be told.
#[inline(never)]
pub(crate) fn caller() -> Option<Thread> {
    let exit = libc::exit as *const () as usize;
    let (mut in_exit, mut callers, mut count) = (None, [(0, 0); START_UP_FRAMES + 1], 0);
    unwind::walk(|frame| {
        if in_exit.is_some() {
            callers[count] = (frame.return_address, frame.stack_pointer);
            count += 1;
        } else if frame.return_address.wrapping_sub(exit) <= EXIT_BYTES {
            in_exit = Some(frame.stack_pointer);
        }
        count < callers.len()
    });
    let (&(_, outermost), inner) = callers.get(..count)?.split_last()?;
    let (_, innermost) = callers[0];

    let libc = KnownModule::around(exit).map_or(0..0, |libc| libc.start..libc.end);
    // A static libc can't be told from the program.
    let is_apart = !libc.contains(&(caller as *const () as usize));
    let is_start_up = (2..=START_UP_FRAMES).contains(&count)
        && inner.iter().all(|(address, _)| libc.contains(address));
    let return_address = in_exit? - size_of::<usize>();
    match PUSHED_BYTES {
        _ if is_start_up && is_apart => Some(Thread::this(outermost, Saved::OnStack)),
        Some(len) => Some(Thread::this(innermost, Saved::At(return_address - len, len))),
        None => is_start_up.then(|| Thread::this(innermost, Saved::OnStack)),
    }
}
