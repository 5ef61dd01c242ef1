//! What `libslimguard-check.so` adds to the shared library: checks of libc's functions that only read, and notes
//! of the programs that a process starts.
//!
//! Exporting a name costs each call a jump, even if nothing is checked, and programs call these most of all.
//! So they are in a library of their own, for finding bugs.
#![allow(clippy::missing_safety_doc, reason = "each has the contract of libc's")]

pub mod children;
pub mod list;
pub mod next;
pub mod reads;

/// Defines the symbols.
#[macro_export]
macro_rules! export_checking {
    () => {
        $crate::checking_functions!($crate::checking_stubs);

        #[used]
        #[unsafe(link_section = ".init_array.00101")]
        static START_CHECKING: extern "C" fn() = $crate::checking::at_start;
    };
}

/// Reads the list, and defines a stub for each name, which gives its place in the list to [`entry`].
#[macro_export]
macro_rules! checking_stubs {
    ($($(#[$only:meta])? [$($name:ident)+] => $role:expr;)*) => {
        $($(#[$only])? $crate::checking_stubs!(@ [$($name)+]);)*
    };
    (@ [$($name:ident)+]) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                $crate::allocator::start_of_stub!(),
                $crate::allocator::by_arch!("mov r11d, {}; jmp {}", "mov w9, #{}; b {}"),
                ".cfi_endproc",
                const $crate::checking::list::Id::$name as usize,
                sym $crate::checking::entry,
            )
        }
    )+};
}

use crate::copies::reader::Reader;
use crate::copies::registers::{Outcome, Registers};
use crate::copies::settings::{Level, level};
use list::{FUNCTIONS, Role};

pub extern "C" fn at_start() {
    next::replace_fallbacks();
    children::note_start();
}

#[unsafe(naked)]
pub unsafe extern "C" fn entry() {
    crate::with_registers!(handle)
}

/// A function that reads is entered by a jump, so it finds its arguments and its caller as they were.
unsafe extern "C" fn handle(
    registers: &Registers,
    stack: *const u8,
    caller: usize,
    id: u32,
) -> Outcome {
    let id = id as usize;
    // SAFETY: the arguments are those of a call of that function.
    unsafe {
        match FUNCTIONS.get(id) {
            Some((_, Role::Starts(start))) => {
                if let Some(result) = start.call(id, registers, stack) {
                    return Outcome { result: result as isize, next: 0 };
                }
            }
            Some((function, Role::Reads(reads))) if level() == Level::All => {
                reads.check::<u8>(Reader { function, caller }, registers, stack);
            }
            Some((function, Role::ReadsWide(reads))) if level() == Level::All => {
                reads.check::<libc::wchar_t>(Reader { function, caller }, registers, stack);
            }
            _ => {}
        }
    }
    Outcome { result: 0, next: next::next(id) }
}
