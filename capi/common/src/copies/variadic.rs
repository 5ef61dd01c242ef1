//! `sprintf` and the other variadic forms.

use super::call::Call;
use super::format::{Form, Print};
use super::registers::{Outcome, Registers};
use crate::wrapped::next::next;

#[unsafe(naked)]
pub unsafe extern "C" fn print<const ID: usize, F: Form>() {
    crate::with_registers!(print_from::<ID, F>)
}

unsafe extern "C" fn print_from<const ID: usize, F: Form>(
    registers: &Registers,
    stack: *const u8,
    caller: usize,
) -> Outcome {
    let print = Print::new::<F>(&registers.general, registers.list(F::NAMED, stack));
    // SAFETY: the arguments are the caller's.
    unsafe {
        match print.run(Call { id: ID, caller }) {
            Some(result) => Outcome { result: result as isize, next: 0 },
            None => Outcome { result: 0, next: next(ID) },
        }
    }
}
