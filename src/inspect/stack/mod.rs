//! Call stacks: capturing them, and storing each one once.
//!
//! Nothing here allocates, and with glibc 2.35 or later nothing takes a lock, so all of it works
//! inside `malloc`, in a signal handler and after a fork. The unwinder is our own because libgcc's
//! would add a library to every process, allocates under a lock in programs with a JIT, and
//! crashes on the damaged stacks that a fault report has to expect.

mod depot;
pub(crate) mod exit;
mod known;
pub(crate) mod loader;
pub(crate) mod module;
pub(super) mod public;
mod spare;
pub(crate) mod symbol;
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

    pub(super) fn walk(_visit: impl FnMut(super::Frame) -> bool) {}

    pub(super) fn walk_from(_: super::Registers, _visit: impl FnMut(super::Frame) -> bool) {}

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
pub(crate) use known::{KnownModule, ModuleSet, start};
pub(crate) use spare::on_spare_stack;

use crate::inspect::os::context::Registers;

use crate::sys::process::BOUNDARY;
pub(crate) use crate::sys::process::boundary;

/// The most frames that a stack can have.
pub(crate) const MAX_DEPTH: usize = 64;

/// The most frames that can lie between `capture` and the program's own.
const MAX_OWN_FRAMES: usize = 64;

/// 2^64 over the golden ratio, which spreads addresses over the top bits of a product.
const GOLDEN: usize = 0x9e37_79b9_7f4a_7c15;

/// A function that has not returned yet.
#[derive(Clone, Copy)]
struct Frame {
    /// Where it goes on. For a function that a signal interrupted, that address plus one, so that
    /// "less one" is inside the right instruction for every frame.
    return_address: usize,
    stack_pointer: usize,
}

/// A frame as it is shown.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    /// The return address less one, which is inside the call.
    pub(crate) instruction: usize,
    /// It has the path and the build id, and may have been unloaded since.
    pub(crate) module: Option<&'static KnownModule>,
}

impl Location {
    /// The location of a return address that is on a stack now.
    pub(crate) fn of(return_address: usize) -> Self {
        let instruction = return_address.wrapping_sub(1);
        Self { instruction, module: KnownModule::around(instruction) }
    }

    /// The address in the module's file, as `addr2line` takes it, or with no module, in memory.
    pub(crate) fn offset(self) -> usize {
        self.instruction.wrapping_sub(self.module.map_or(0, |module| module.bias))
    }

    /// Shows `visit` the exported function around the instruction, and how far into that it is.
    /// An unloaded module has none.
    pub(crate) fn with_symbol<T>(self, mut visit: impl FnMut(&[u8], usize) -> T) -> Option<T> {
        self.module?.while_loaded(|module| {
            let (name, into) = symbol::Dynamic::of(module).function_at(self.instruction)?;
            Some(visit(name, into))
        })
    }
}

pub(crate) fn is_return_address(caller: usize) -> bool {
    caller != 0 && caller & BOUNDARY == 0
}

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
