//! Which part of the stack is still the program's during `exit`.
//!
//! The frames of libc and of the destructors lie where the program's finished calls were, and their
//! gaps keep those calls' values.

use super::frame::Frame;
use super::location::Location;
use super::unwind;
use crate::os::probe;
use crate::os::threads::{Saved, StillThread};

const WORD: usize = size_of::<usize>();
/// `exit` only calls a function that runs the handlers.
const EXIT_BYTES: usize = 48;
/// On x86-64, glibc's function that runs the handlers starts by pushing all six registers that a
/// call preserves. Elsewhere they can be in any later frame.
const KNOWS_FRAMES: bool = cfg!(all(target_arch = "x86_64", target_env = "gnu"));
const PUSHED_BYTES: usize = 6 * WORD;
/// More than lies between `exit` and a destructor.
const HANDLERS_BYTES: usize = 4096;
/// The frames that are left once `main` has returned: two of libc's, and `_start`.
const START_UP_FRAMES: usize = 3;

/// This thread as it was when it called `exit`, if it did and that can be told. The frames of the
/// destructor that runs this end at `stack`.
#[inline(never)]
pub(crate) fn caller(stack: usize) -> Option<StillThread> {
    let (mut exit, mut callers, mut count) = (None::<Frame>, [(0, 0); START_UP_FRAMES + 1], 0);
    unwind::walk(|frame| {
        if exit.is_some() {
            callers[count] = (frame.return_address, frame.stack_pointer);
            count += 1;
        } else if is_in_exit(frame.return_address) || is_named_exit(frame.return_address) {
            exit = Some(frame);
        }
        count < callers.len()
    });
    let Some((exit, (&(_, outermost), inner))) = exit.zip(callers.get(..count)?.split_last())
    else {
        // A static program may have no index of its unwind tables.
        let mut words = (stack..stack + HANDLERS_BYTES).step_by(WORD).filter(|_| KNOWS_FRAMES);
        let at = words.find(|&at| probe::read_word(at).is_some_and(is_in_exit))?;
        return Some(from_pushes(at, at + 2 * WORD));
    };

    let libc = Location::of(exit.return_address).module.map_or(0..0, |libc| libc.start..libc.end);
    // A static libc can't be told from the program.
    let is_apart = !libc.contains(&(caller as *const () as usize));
    let is_start_up = (2..=START_UP_FRAMES).contains(&count)
        && inner.iter().all(|(address, _)| libc.contains(address));
    let (_, innermost) = callers[0];
    if is_start_up && is_apart {
        Some(StillThread::this(outermost, Saved::OnStack))
    } else if KNOWS_FRAMES {
        Some(from_pushes(exit.stack_pointer - WORD, innermost))
    } else {
        is_start_up.then(|| StillThread::this(innermost, Saved::OnStack))
    }
}

/// `at` is where the address is that returns to `exit`, and `outside` is past the frame of `exit`.
fn from_pushes(at: usize, outside: usize) -> StillThread {
    // A libc that keeps frame pointers has its caller's register in the frame of `exit`.
    let has_frame_pointer = probe::read_word(at - WORD) == Some(at + WORD);
    let start = if has_frame_pointer { at + WORD } else { outside };
    StillThread::this(start, Saved::At(at - PUSHED_BYTES, PUSHED_BYTES))
}

fn is_in_exit(return_address: usize) -> bool {
    (1..=EXIT_BYTES).contains(&return_address.wrapping_sub(libc::exit as *const () as usize))
}

/// If a program at a fixed address takes the address of `exit`, that becomes the address of a stub.
fn is_named_exit(return_address: usize) -> bool {
    Location::of(return_address).with_symbol(|name, _| name == b"exit") == Some(true)
}
