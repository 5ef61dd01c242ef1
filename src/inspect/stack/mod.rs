//! Call stacks: capturing them, and storing each one once.
//!
//! Nothing here allocates, and with glibc 2.35 or later nothing takes a lock, so all of it works
//! inside `malloc`, in a signal handler and after a fork. The unwinder is our own because libgcc's
//! would add a library to every process, allocates under a lock in programs with a JIT, and
//! crashes on the damaged stacks that a fault report has to expect.

mod depot;
pub(crate) mod exit;
mod frame;
mod known;
mod location;
mod spare;
#[cfg(test)]
mod tests;

#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
mod unwind;

/// Without an unwinder, a stack is the caller that the entry point passed, if any.
#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
mod unwind {
    pub(crate) fn stack_pointer() -> usize {
        0
    }

    pub(super) fn walk(_visit: impl FnMut(super::frame::Frame) -> bool) {}

    pub(super) fn walk_from(_: super::Registers, _visit: impl FnMut(super::frame::Frame) -> bool) {}

    /// # Safety
    /// Nothing is needed, since this stays on the caller's stack.
    pub(crate) unsafe fn call_on_stack<T>(_: usize, function: extern "C" fn(&mut T), data: &mut T) {
        function(data);
    }

    pub(crate) fn saved_registers() -> [usize; 1] {
        [0]
    }
}

pub(crate) use depot::{StackId, frames, locations, mark};
pub(crate) use frame::MAX_DEPTH;
pub(crate) use known::{KnownModule, ModuleSet, start};
pub(crate) use location::Location;
pub(crate) use spare::on_spare_stack;

use crate::call::{BOUNDARY, is_return_address};
use crate::os::context::Registers;
pub(crate) use crate::sys::process::boundary;

/// The most frames that can lie between `capture` and the program's own.
const MAX_OWN_FRAMES: usize = 64;

/// Fills `out` with return addresses, innermost first, and returns how many there are.
///
/// `caller` says where to start: at this return address or interrupted instruction, outside a
/// [`boundary`], or if it is zero, at the caller of this function.
#[inline(never)]
pub(crate) fn capture(caller: usize, out: &mut [usize]) -> usize {
    let Some(first) = out.first_mut() else { return 0 };
    let known = is_return_address(caller);
    if known {
        *first = caller;
        if out.len() == 1 {
            return 1;
        }
    }
    let outside = if caller == 0 { unwind::stack_pointer() } else { caller & !BOUNDARY };
    let (mut len, mut skipped) = (0, 0);
    unwind::walk(|frame| {
        if len == 0 && known {
            len = usize::from(frame.return_address.wrapping_sub(caller) <= 1);
        } else if len > 0 || frame.stack_pointer > outside {
            let Some(next) = out.get_mut(len) else { return false };
            *next = frame.return_address;
            len += 1;
        }
        skipped += usize::from(len == 0);
        len < out.len() && skipped < MAX_OWN_FRAMES
    });
    len.max(usize::from(known))
}

/// As [`capture`], for a thread that a signal interrupted with these registers.
pub(crate) fn capture_interrupted(registers: Registers, out: &mut [usize]) -> usize {
    let Some(first) = out.first_mut().filter(|_| registers.pc != 0) else { return 0 };
    // Frames are shown one byte back, but this one is no return address.
    *first = registers.pc.wrapping_add(1);
    let mut len = 1;
    unwind::walk_from(registers, |frame| {
        let Some(next) = out.get_mut(len) else { return false };
        *next = frame.return_address;
        len += 1;
        true
    });
    len
}

/// The id of the current stack, cut to `depth` frames but at least one. `caller` is as in
/// [`capture`]. When the depot runs low, new stacks keep one frame, and in the end none.
#[inline]
pub(crate) fn intern(caller: usize, depth: u8) -> StackId {
    if depth <= 1 && is_return_address(caller) {
        depot::store(&[caller])
    } else {
        intern_by_unwinding(caller, depth)
    }
}

#[inline(never)]
fn intern_by_unwinding(caller: usize, depth: u8) -> StackId {
    let caller = if caller == 0 { boundary() } else { caller };
    let mut frames = [0; MAX_DEPTH];
    let len = capture(caller, &mut frames[..usize::from(depth).clamp(1, MAX_DEPTH)]);
    match depot::store(frames.get(..len).unwrap_or_default()) {
        StackId::NONE if len > 1 => depot::store(&frames[..1]),
        id => id,
    }
}

/// Saves the registers, and gives `work` the address from which the stack is the program's. Our
/// own frames stay below it, because their gaps hold addresses from earlier calls.
#[inline(never)]
pub(crate) fn below_the_program<T>(work: impl FnOnce(usize) -> T) -> T {
    #[inline(never)]
    fn apart<T>(work: impl FnOnce(usize) -> T, stack: usize) -> T {
        work(stack)
    }
    let registers = unwind::saved_registers();
    let result = apart(work, core::hint::black_box(&registers).as_ptr().addr());
    core::hint::black_box(&registers);
    result
}
